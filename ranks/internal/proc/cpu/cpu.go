// Package cpu is the state of a thread that the unwinder and the tracer share: its registers, and memory.
package cpu

// RegisterCount covers the general registers of both architectures, by their DWARF numbers.
const RegisterCount = 32

// Registers is what is known of a frame's registers.
type Registers struct {
	PC     uint64
	Values [RegisterCount]uint64
	Known  uint32 // one bit for each of Values
}

// Set records the value of the register with that DWARF number.
func (r *Registers) Set(number, value uint64) {
	if number < RegisterCount {
		r.Values[number] = value
		r.Known |= 1 << number
	}
}

// Get returns a register's value, if it is known.
func (r *Registers) Get(number uint64) (uint64, bool) {
	if number >= RegisterCount || r.Known&(1<<number) == 0 {
		return 0, false
	}
	return r.Values[number], true
}

// Memory is the address space of a process.
type Memory interface {
	// Read fills all of buf, or returns false.
	Read(address uint64, buf []byte) bool
}
