package callsite

import (
	"github.com/go-delve/delve/pkg/dwarf/regnum"
	"golang.org/x/arch/x86/x86asm"
)

// comparison is what the flags were last set from.
type comparison struct {
	a, b int64
	// exact is set after CMP and TEST. After arithmetic only zero and sign are known.
	known, exact bool
}

// holds evaluates a condition by its name in an instruction, where "MP" is that of JMP.
func (c comparison) holds(condition string) value {
	ua, ub := uint64(c.a), uint64(c.b)
	result, listed := map[string]bool{"E": c.a == c.b, "NE": c.a != c.b}[condition]
	if sign, is := map[string]bool{"S": c.a < 0, "NS": c.a >= 0}[condition]; is && c.b == 0 {
		result, listed = sign, true
	}
	if !listed && c.exact {
		result, listed = map[string]bool{
			"L": c.a < c.b, "LE": c.a <= c.b, "G": c.a > c.b, "GE": c.a >= c.b, "B": ua < ub, "BE": ua <= ub, "A": ua > ub, "AE": ua >= ub,
		}[condition]
	}
	if condition == "MP" || result {
		return value{1, condition == "MP" || c.known && listed}
	}
	return value{0, c.known && listed}
}

var arithmetic = map[x86asm.Op]func(a, b int64, bits int) int64{
	x86asm.ADD:  func(a, b int64, _ int) int64 { return a + b },
	x86asm.SUB:  func(a, b int64, _ int) int64 { return a - b },
	x86asm.AND:  func(a, b int64, _ int) int64 { return a & b },
	x86asm.OR:   func(a, b int64, _ int) int64 { return a | b },
	x86asm.XOR:  func(a, b int64, _ int) int64 { return a ^ b },
	x86asm.IMUL: func(a, b int64, _ int) int64 { return a * b },
	x86asm.SHL:  func(a, b int64, bits int) int64 { return a << (b & int64(max(bits, 32)-1)) },
	x86asm.SAR:  func(a, b int64, bits int) int64 { return a >> (b & int64(max(bits, 32)-1)) },
	x86asm.SHR: func(a, b int64, bits int) int64 {
		return int64(uint64(a) << (64 - bits) >> (64 - bits) >> (b & int64(max(bits, 32)-1)))
	},
	x86asm.INC: func(a, _ int64, _ int) int64 { return a + 1 },
	x86asm.DEC: func(a, _ int64, _ int) int64 { return a - 1 },
	x86asm.NEG: func(a, _ int64, _ int) int64 { return -a },
	x86asm.NOT: func(a, _ int64, _ int) int64 { return ^a },
}

func (m *machine) execute(inst *instruction) {
	to, from := inst.Args[0], inst.Args[1]
	switch inst.Op {
	case x86asm.NOP, x86asm.PUSH:
	case x86asm.MOV, x86asm.MOVZX:
		m.write(to, m.read(from))
	case x86asm.MOVSX, x86asm.MOVSXD:
		m.extend(to, from)
	case x86asm.CDQE:
		m.extend(x86asm.RAX, x86asm.EAX)
	case x86asm.CDQ:
		low := m.read(x86asm.EAX)
		m.write(x86asm.EDX, value{uint64(low.signed(4) >> 32), low.known})
	case x86asm.LEA:
		place, _ := from.(x86asm.Mem)
		m.write(to, m.address(place))
	case x86asm.CMP:
		a, b := m.read(to), m.read(from)
		m.flags = comparison{a.signed(m.size(to)), b.signed(m.size(to)), a.known && b.known, true}
	case x86asm.TEST:
		a, b := m.read(to), m.read(from)
		m.flags = comparison{value{n: a.n & b.n}.signed(m.size(to)), 0, a.known && b.known, true}
	case x86asm.IDIV:
		m.divide(to)
	default:
		m.executeOther(inst)
	}
}

func (m *machine) executeOther(inst *instruction) {
	to, from := inst.Args[0], inst.Args[1]
	if condition, is := inst.condition("SET"); is {
		m.write(to, m.flags.holds(condition))
	} else if condition, is := inst.condition("CMOV"); is {
		taken := m.flags.holds(condition)
		chosen := m.read([]x86asm.Arg{to, from}[taken.n])
		m.write(to, value{chosen.n, chosen.known && taken.known})
	} else if size := m.size(to); arithmetic[inst.Op] != nil && size > 0 && size <= 8 && (inst.Op != x86asm.IMUL || from != nil) {
		m.calculate(inst, size)
	} else {
		m.spoil(inst)
	}
}

func (m *machine) extend(to, from x86asm.Arg) {
	v := m.read(from)
	m.write(to, value{uint64(v.signed(m.size(from))), v.known})
}

func (m *machine) calculate(inst *instruction, size int) {
	to, a, b := inst.Args[0], value{0, true}, value{0, true}
	switch {
	case inst.Args[2] != nil:
		a, b = m.read(inst.Args[1]), m.read(inst.Args[2])
	case inst.Args[1] == nil:
		a = m.read(to)
	case inst.Op != x86asm.XOR || to != inst.Args[1]: // which clears a register, whatever it held
		a, b = m.read(to), m.read(inst.Args[1])
	}
	result := value{uint64(arithmetic[inst.Op](a.signed(size), b.signed(size), 8*size)), a.known && b.known}
	m.write(to, result)
	m.flags = comparison{a: result.signed(size), known: result.known && inst.Op != x86asm.NOT && inst.Op != x86asm.IMUL}
}

// divide knows only 32 bits after CDQ, which is what (rank + 1) % size comes to.
func (m *machine) divide(by x86asm.Arg) {
	low, high, divisor := m.read(x86asm.EAX), m.read(x86asm.EDX), m.read(by)
	a, b := low.signed(4), divisor.signed(4)
	known := m.size(by) == 4 && low.known && high.known && divisor.known && b != 0 && high.signed(4) == a>>32
	if !known {
		b = 1
	}
	m.write(x86asm.EAX, value{uint64(a / b), known})
	m.write(x86asm.EDX, value{uint64(a % b), known})
	m.flags = comparison{}
}

// spoil forgets all that an instruction may have changed. One that names a vector register changes
// only its first operand, and others may use registers that they do not name.
func (m *machine) spoil(inst *instruction) {
	m.write(inst.Args[0], value{})
	m.flags = comparison{}
	for _, arg := range inst.Args {
		if r, is := arg.(x86asm.Reg); is && r > x86asm.RIP {
			return
		}
	}
	m.write(inst.Args[1], value{})
	for _, number := range []uint64{regnum.AMD64_Rax, regnum.AMD64_Rdx, regnum.AMD64_Rcx, regnum.AMD64_Rsi, regnum.AMD64_Rdi} {
		m.setRegister(number, value{})
	}
	m.failed = m.failed || inst.Op == x86asm.JMP
}
