package unwind

import (
	"runtime"

	"mpistuck/ranks/internal/proc/cpu"
)

// Arch is what unwinding must know of an architecture. It is a value and not a build tag, so that
// the arm64 logic can be tested on any machine.
type Arch struct {
	SP, FP uint64
	// Preserved has a bit for each register that a function must restore before it returns.
	Preserved uint32
	// Arguments are the registers in which a call passes its first integers and pointers.
	Arguments   []uint64
	link        uint64 // the column of the return address
	hasLink     bool   // a call leaves its return address in a register
	addressMask uint64 // removes a pointer's signature
	syscallArgs [6]uint64

	// callBefore decodes the call that returns to an address. The target is 0 if it is indirect.
	callBefore func(m cpu.Memory, returnAddress uint64) (target uint64, isCall bool)
	// ThroughStub follows a PLT entry, and returns any other address unchanged.
	ThroughStub func(m cpu.Memory, address uint64) uint64
	// jumps lists where code at an address may jump to.
	jumps func(code []byte, address uint64) []uint64
	// frameSize is the least distance from the stack pointer up to the frame pointer in a function
	// with that code, and whether the distance is the same on every call.
	frameSize func(code []byte) (size uint64, fixed bool)
	// signalContext returns the interrupted registers if pc is in a trampoline that has no CFI.
	signalContext func(m cpu.Memory, pc, sp uint64) (cpu.Registers, bool)
}

// Native is the architecture of this machine.
func Native() *Arch {
	if runtime.GOARCH == "arm64" {
		return arm64
	}
	return amd64
}

// AtCall returns what is known of the registers of a frame that has made a call.
func (a *Arch) AtCall(f *Frame) cpu.Registers {
	regs := f.Registers
	regs.Known &= a.Preserved
	return regs
}

// Callee returns the function that the call before a return address leads to, or 0.
func (a *Arch) Callee(m cpu.Memory, returnAddress uint64) uint64 {
	if target, _ := a.callBefore(m, returnAddress); target != 0 {
		return a.ThroughStub(m, target)
	}
	return 0
}

// Resting returns the registers that /proc gives away for a thread that does not run. args is nil
// outside a system call. They matter because vfork keeps its return address in one of them.
func (a *Arch) Resting(pc, sp uint64, args []uint64) cpu.Registers {
	regs := cpu.Registers{PC: pc}
	regs.Set(a.SP, sp)
	for i, arg := range args {
		regs.Set(a.syscallArgs[i], arg)
	}
	return regs
}
