package callsite

import (
	"encoding/binary"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/regnum"
	"golang.org/x/arch/x86/x86asm"

	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/cpu"
)

// longestReplay is in instructions. A dozen arguments take about 40 without optimisation.
const longestReplay = 64

// replay returns the registers as they were at a call, and where one through a pointer led, or 0. The frame has stood still since, so its
// variables and preserved registers are what the instructions before the call left. A stretch of
// those is replayed only if it must have been run from its start, and overwrote nothing that it read.
func replay(code function, begin, returnAddress uint64, atCall cpu.Registers, memory cpu.Memory) (_ cpu.Registers, callee uint64) {
	call, found := code.ending(returnAddress - begin)
	if !found || code[call].Op != x86asm.CALL {
		return cpu.Registers{}, 0
	}
	for _, start := range code.entries(call) {
		m := machine{code: code[start:call], begin: begin, atCall: atCall, memory: memory}
		if m.run() {
			m.code = code[start : call+1]
			if target := m.read(code[call].Args[0]); target.known {
				callee = target.n
			}
			return m.registers, callee
		}
	}
	return cpu.Registers{}, 0
}

// entries returns the instructions through which every way to a call passes, the farthest first.
func (f function) entries(call int) []int {
	first := call
	for first > 0 && call-first < longestReplay && f[first-1].Op != x86asm.CALL && f[first-1].Op != x86asm.RET {
		first--
	}
	type edge struct{ from, to int }
	var edges []edge
	for from := range f {
		if target, jumps := f[from].jump(); jumps && target > f[first].begin() && target <= f[call].begin() {
			before, _ := f.ending(target)
			edges = append(edges, edge{from, before + 1})
		}
	}
	var entries []int
	for start := first; start < call; start++ {
		if !slices.ContainsFunc(edges, func(e edge) bool { return e.to > start && (e.from < start || e.from >= e.to) }) {
			entries = append(entries, start)
		}
	}
	return entries
}

// machine runs a stretch of instructions on values that may be unknown.
type machine struct {
	code   function
	begin  uint64 // of the function, in the process
	atCall cpu.Registers
	memory cpu.Memory

	at        int // the instruction being run
	registers cpu.Registers
	flags     comparison
	loaded    []uint64
	failed    bool
}

// value is a number, or unknown.
type value struct {
	n     uint64
	known bool
}

func (m *machine) run() bool {
	for m.at = 0; m.at < len(m.code) && !m.failed; m.at++ {
		inst := &m.code[m.at]
		target, jumps := inst.jump()
		if !jumps {
			m.execute(inst)
			continue
		}
		condition, _ := inst.condition("J")
		if taken := m.flags.holds(condition); !taken.known {
			return false
		} else if taken.n == 0 {
			continue
		}
		before, inside := m.code.ending(target)
		if !inside || before < m.at {
			return false
		}
		m.at = before
	}
	for _, register := range unwind.Native().Arguments {
		m.setRegister(register, m.register(register))
	}
	return !m.failed
}

// dwarfNumbers are in the order in which the processor numbers its registers.
var dwarfNumbers = [16]uint64{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

// locate gives a general register's number and its size in bytes, which is 0 for any other.
func locate(r x86asm.Reg) (number uint64, size int) {
	switch {
	case r >= x86asm.AL && r <= x86asm.BL:
		return dwarfNumbers[r-x86asm.AL], 1
	case r >= x86asm.AH && r <= x86asm.BH: // never known, but writing one spoils the whole
		return dwarfNumbers[r-x86asm.AH], -1
	case r >= x86asm.SPB && r <= x86asm.R15B:
		return dwarfNumbers[r-x86asm.SPB+4], 1
	case r >= x86asm.AX && r <= x86asm.R15:
		return dwarfNumbers[(r-x86asm.AX)%16], 2 << ((r - x86asm.AX) / 16)
	}
	return 0, 0
}

func (m *machine) register(number uint64) value {
	if n, known := m.registers.Get(number); known {
		return value{n, true}
	}
	n, known := m.atCall.Get(number)
	for i := m.at; known && i < len(m.code); i++ {
		inst := &m.code[i]
		immediate, isImmediate := inst.Args[1].(x86asm.Imm)
		_, jumps := inst.jump()
		switch {
		case number != regnum.AMD64_Rsp:
			known = !inst.writes(number)
		case inst.Op == x86asm.PUSH:
			n += 8
		case inst.Op == x86asm.SUB && inst.Args[0] == x86asm.RSP && isImmediate:
			n += uint64(immediate)
		default:
			known = !jumps && inst.Op != x86asm.POP && !inst.writes(number)
		}
	}
	return value{n, known}
}

func (i *instruction) writes(number uint64) bool {
	names := func(arg x86asm.Arg) bool {
		r, _ := arg.(x86asm.Reg)
		found, size := locate(r)
		return size != 0 && found == number
	}
	switch i.Op {
	case x86asm.CMP, x86asm.TEST, x86asm.PUSH:
		return false
	case x86asm.XCHG, x86asm.XADD:
		return names(i.Args[0]) || names(i.Args[1])
	}
	return names(i.Args[0])
}

func (m *machine) setRegister(number uint64, v value) {
	if m.registers.Known &^= 1 << number; v.known && number != regnum.AMD64_Rsp {
		m.registers.Set(number, v.n)
	}
}

func (m *machine) address(operand x86asm.Mem) value {
	sum := value{uint64(int32(operand.Disp)), operand.Segment == 0}
	add := func(r x86asm.Reg, scale uint64) {
		if r != 0 {
			term := m.read(r)
			sum = value{sum.n + term.n*scale, sum.known && term.known}
		}
	}
	add(operand.Base, 1)
	add(operand.Index, uint64(operand.Scale))
	return sum
}

func (m *machine) size(operand x86asm.Arg) int {
	if r, isRegister := operand.(x86asm.Reg); isRegister {
		_, size := locate(r)
		return size
	}
	return m.code[m.at].MemBytes
}

func (m *machine) read(operand x86asm.Arg) value {
	switch operand := operand.(type) {
	case x86asm.Imm:
		return value{uint64(operand), true}
	case x86asm.Reg:
		if operand == x86asm.RIP {
			return value{m.begin + m.code[m.at].end, true}
		}
		if number, size := locate(operand); size > 0 {
			return m.register(number).cut(size)
		}
	case x86asm.Mem:
		var word [8]byte
		if at, size := m.address(operand), m.size(operand); at.known && size > 0 && size <= 8 && m.memory.Read(at.n, word[:size]) {
			m.loaded = append(m.loaded, at.n)
			return value{binary.LittleEndian.Uint64(word[:]), true}
		}
	}
	return value{}
}

func (m *machine) write(operand x86asm.Arg, v value) {
	switch operand := operand.(type) {
	case x86asm.Reg:
		switch number, size := locate(operand); {
		case size >= 4:
			m.setRegister(number, v.cut(size))
		case size != 0: // the upper bytes stay, and are not used in what compilers write
			m.setRegister(number, value{v.cut(max(size, 1)).n, v.known && size > 0})
		}
	case x86asm.Mem:
		// Memory holds what was stored last, so an earlier load from there got the wrong value.
		const widest = 64
		at, size := m.address(operand), uint64(m.size(operand))
		if size == 0 {
			size = widest
		}
		m.failed = m.failed || slices.ContainsFunc(m.loaded, func(from uint64) bool { return !at.known || from+8 > at.n && from < at.n+size })
	}
}

func (v value) cut(size int) value { return value{v.n << (64 - 8*size) >> (64 - 8*size), v.known} }

func (v value) signed(size int) int64 {
	unused := 64 - 8*min(max(size, 1), 8)
	return int64(v.n) << unused >> unused
}
