package callsite

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/regnum"
	"golang.org/x/arch/x86/x86asm"

	"mpistuck/ranks/internal/code/unwind"
)

// Received returns what was passed in registers to the function at entry, as far as it or the functions
// that it has called still keep that. frames are the call's own, innermost first. An optimising compiler
// moves an argument to a preserved register or a stack slot, and seldom overwrites it there.
func (c Caller) Received(entry uint64, frames []unwind.Frame) Arguments {
	found, arch := Arguments{memory: c.Memory}, unwind.Native()
	// passed gives, for each register that the current function was entered with, the argument in it.
	passed := map[uint64]uint64{}
	for _, register := range arch.Arguments {
		passed[register] = register
	}
	for i := len(frames) - 1; i >= 0 && len(passed) > 0 && frames[i].Lookup != frames[i].PC; i-- {
		c.Frame = &frames[i]
		var at *holdings
		if at, passed = c.holdingsAtCall(entry, passed, 0); at == nil {
			break
		}
		regs := arch.AtCall(c.Frame)
		for number, held := range at.registers {
			if n, known := regs.Get(uint64(number)); known {
				found.note(passed, held, n)
			}
		}
		for offset, held := range at.slots {
			var word [8]byte
			if c.Frame.CFA != 0 && c.Memory.Read(c.Frame.CFA+uint64(offset), word[:held.size]) {
				found.note(passed, held, binary.LittleEndian.Uint64(word[:]))
			}
		}
		if entry, passed = arch.Callee(c.Memory, c.Frame.PC), at.passOn(passed); entry == 0 {
			code, begin := c.function()
			_, entry = replay(code, begin, c.Frame.PC, regs, c.Memory)
		}
	}
	return found
}

// note prefers a copy of all 8 bytes to one of the lower 4.
func (a *Arguments) note(passed map[uint64]uint64, held holding, n uint64) {
	if register, is := passed[uint64(held.n)]; is && held.kind == argument {
		if _, known := a.registers.Get(register); !known || held.size == 8 {
			a.registers.Set(register, value{n: n}.cut(int(held.size)).n)
		}
	}
}

// holdingsAtCall follows the jumps by which the function at entry may have handed over to the frame's.
func (c Caller) holdingsAtCall(entry uint64, passed map[uint64]uint64, jumps int) (*holdings, map[uint64]uint64) {
	const mostJumps = 4
	code, begin := c.functionAt(entry)
	if code == nil || begin != entry {
		return nil, nil
	}
	if own, _ := unwind.Function(c.Space, c.Frame.Lookup); own == entry {
		return code.flow()[c.Frame.PC-begin], passed
	}
	var found *holdings
	var through map[uint64]uint64
	for _, inst := range code.function {
		target, direct := inst.jump()
		if at := code.flow()[inst.end]; direct && at != nil && jumps < mostJumps {
			next, onward := c.holdingsAtCall(unwind.Native().ThroughStub(c.Memory, begin+target), at.passOn(passed), jumps+1)
			if next != nil && found != nil { // it may have come either way
				maps.DeleteFunc(through, func(register, was uint64) bool { now, has := onward[register]; return !has || now != was })
			} else if next != nil {
				found, through = next, onward
			}
		}
	}
	return found, through
}

// holding is what a register or stack slot is known to hold.
type holding struct {
	kind uint8
	size uint8 // the low bytes that are an argument's
	n    int32
}

const (
	argument    = 1 + iota // what the register n had at the function's entry
	stackOffset            // the caller's stack pointer, plus n
)

// holdings is what holds at one instruction, whichever way leads there.
type holdings struct {
	registers [16]holding
	slots     map[int32]holding // by stack offset; shared, and copied before a change
}

func (h *holdings) passOn(passed map[uint64]uint64) map[uint64]uint64 {
	onward := map[uint64]uint64{}
	for _, register := range unwind.Native().Arguments {
		if first, is := passed[uint64(h.registers[register].n)]; is && h.registers[register].kind == argument {
			onward[register] = first
		}
	}
	return onward
}

// meet keeps what another way also gives, and reports whether anything was lost.
func (h *holdings) meet(other *holdings) (changed bool) {
	common := func(a, b holding) holding {
		if a.kind != b.kind || a.n != b.n {
			return holding{}
		}
		return holding{a.kind, min(a.size, b.size), a.n}
	}
	for i, held := range h.registers {
		h.registers[i] = common(held, other.registers[i])
		changed = changed || h.registers[i] != held
	}
	for offset, held := range h.slots {
		if left := common(held, other.slots[offset]); left != held {
			h.store(offset, int32(held.size), left)
			changed = true
		}
	}
	return changed
}

func (h *holdings) store(offset, size int32, held holding) {
	overlaps := func(at int32, old holding) bool { return at < offset+size && offset < at+int32(old.size) }
	touched := held.kind == argument
	for at, old := range h.slots {
		touched = touched || overlaps(at, old)
	}
	if touched {
		h.slots = maps.Clone(h.slots)
		if maps.DeleteFunc(h.slots, overlaps); held.kind == argument {
			h.slots[offset] = held
		}
	}
}

// trace returns the holdings at each call, and at each jump out of the function, by the instruction's end.
func (f function) trace() map[uint64]*holdings {
	before := make([]*holdings, len(f))
	before[0] = &holdings{slots: map[int32]holding{}}
	before[0].registers[regnum.AMD64_Rsp] = holding{kind: stackOffset, n: -8}
	for _, register := range unwind.Native().Arguments {
		before[0].registers[register] = holding{argument, 8, int32(register)}
	}
	escaped, cases := map[int32]bool{}, f.cases()
	for work := []int{0}; len(work) > 0; work = work[1:] {
		at := work[0]
		after := *before[at]
		after.execute(&f[at], escaped)
		ways := f.successors(at)
		if _, direct := f[at].jump(); f[at].Op == x86asm.JMP && !direct {
			ways = cases
		}
		for _, next := range ways {
			switch known := before[next]; {
			case known == nil:
				before[next], work = new(after), append(work, next)
			case f[at].Op == x86asm.CALL && known.registers[regnum.AMD64_Rsp] != after.registers[regnum.AMD64_Rsp]: // that call never returns
			case known.meet(&after):
				work = append(work, next)
			}
		}
	}
	kept := map[uint64]*holdings{}
	for i, h := range before {
		target, jumps := f[i].jump()
		if h != nil && (f[i].Op == x86asm.CALL || jumps && target >= f[len(f)-1].end && h.registers[regnum.AMD64_Rsp].n == -8) {
			for offset := range escaped {
				h.store(offset, 1, holding{})
			}
			kept[f[i].end] = h
		}
	}
	return kept
}

// cases returns the blocks that nothing leads to, but a jump through a table.
func (f function) cases() (cases []int) {
	targets := map[uint64]bool{}
	for i := range f {
		if target, direct := f[i].jump(); direct {
			targets[target] = true
		}
	}
	apart := false
	for i, inst := range f {
		if apart = apart && !targets[inst.begin()]; apart && inst.Op != x86asm.NOP {
			cases, apart = append(cases, i), false
		}
		apart = apart || inst.Op == x86asm.JMP || inst.Op == x86asm.RET
	}
	return cases
}

// slot returns the stack offset that an operand names.
func (h *holdings) slot(operand x86asm.Arg) (int32, bool) {
	m, isMemory := operand.(x86asm.Mem)
	base, size := locate(m.Base)
	return h.registers[base].n + int32(m.Disp), isMemory && size == 8 && m.Index == 0 && m.Segment == 0 && h.registers[base].kind == stackOffset
}

func (h *holdings) read(operand x86asm.Arg, size int) (held holding) {
	if r, isRegister := operand.(x86asm.Reg); isRegister {
		var number uint64
		number, size = locate(r)
		held = h.registers[number]
	} else if offset, onStack := h.slot(operand); onStack {
		held = h.slots[offset]
	}
	if size < 4 || size < 8 && held.kind == stackOffset {
		return holding{}
	}
	held.size = min(held.size, uint8(size))
	return held
}

func (h *holdings) write(operand x86asm.Arg, size int, held holding) {
	const widest = 64
	if r, isRegister := operand.(x86asm.Reg); isRegister {
		if number, size := locate(r); size != 0 {
			h.registers[number] = held
		}
	} else if offset, onStack := h.slot(operand); onStack && size > 0 {
		h.store(offset, int32(size), held)
	} else if onStack {
		h.store(offset, widest, held)
	}
}

// changesOnlyFirst has the common instructions that write no register but their first operand.
var changesOnlyFirst = []x86asm.Op{x86asm.MOVZX, x86asm.MOVSX, x86asm.BSR, x86asm.BSF, x86asm.ROL, x86asm.ROR, x86asm.ADC, x86asm.SBB, x86asm.BT}

func (h *holdings) execute(inst *instruction, escaped map[int32]bool) {
	to, from, sp := inst.Args[0], inst.Args[1], &h.registers[regnum.AMD64_Rsp]
	amount, isImmediate := from.(x86asm.Imm)
	_, isJump := inst.condition("J")
	_, isSet := inst.condition("SET")
	_, isMove := inst.condition("CMOV")
	vector := slices.ContainsFunc(inst.Args[:], func(a x86asm.Arg) bool { r, is := a.(x86asm.Reg); return is && r > x86asm.RIP })
	switch op := inst.Op; {
	case isJump || op == x86asm.NOP || op == x86asm.CMP || op == x86asm.TEST || op == x86asm.RET || op == x86asm.PAUSE:
	case op == x86asm.MOV || op == x86asm.MOVSXD:
		h.write(to, inst.MemBytes, h.read(from, inst.MemBytes))
	case op == x86asm.LEA:
		offset, onStack := h.slot(from)
		if h.write(to, 0, holding{}); onStack {
			if h.write(to, 0, holding{kind: stackOffset, n: offset}); to != x86asm.RSP && to != x86asm.RBP {
				escaped[offset] = true
			}
		}
	case op == x86asm.PUSH:
		held := h.read(to, 8)
		sp.n -= 8
		h.write(x86asm.Mem{Base: x86asm.RSP}, 8, held)
	case op == x86asm.POP:
		held := h.read(x86asm.Mem{Base: x86asm.RSP}, 8)
		sp.n += 8
		h.write(to, 8, held)
	case to == x86asm.RSP && isImmediate && op == x86asm.SUB:
		sp.n -= int32(amount)
	case to == x86asm.RSP && isImmediate && op == x86asm.ADD:
		sp.n += int32(amount)
	case op == x86asm.LEAVE:
		*sp, h.registers[regnum.AMD64_Rbp] = h.registers[regnum.AMD64_Rbp], holding{}
		sp.n += 8
	case op == x86asm.CDQE || op == x86asm.CDQ:
		h.write(map[bool]x86asm.Reg{true: x86asm.RAX, false: x86asm.RDX}[op == x86asm.CDQE], 0, holding{})
	case isSet || isMove || vector || slices.Contains(changesOnlyFirst, op) || arithmetic[op] != nil && (op != x86asm.IMUL || from != nil):
		h.write(to, inst.MemBytes, holding{})
	default: // a call, or something that may use registers that it does not name
		if op != x86asm.CALL {
			h.write(to, inst.MemBytes, holding{})
			h.write(from, inst.MemBytes, holding{})
		}
		for number := range h.registers {
			if unwind.Native().Preserved>>number&1 == 0 && number != regnum.AMD64_Rsp || op == x86asm.CPUID && number == regnum.AMD64_Rbx {
				h.registers[number] = holding{}
			}
		}
	}
	// A slot whose address is passed on may be changed from anywhere.
	if inst.Op == x86asm.MOV && from == x86asm.RSP && to != x86asm.RBP {
		escaped[sp.n] = true
	}
}
