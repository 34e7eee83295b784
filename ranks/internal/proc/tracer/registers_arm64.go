package tracer

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/proc/cpu"
	"mpistuck/ranks/internal/proc/task"
)

var olderRestartable []int

const instructionSize = 4

func (r *registers) sp() uint64 { return r.Sp }

// inSyscall is always false: before the stop, the kernel forgets the call, and winds the program
// counter back if it means to make it again.
func (r *registers) inSyscall() bool { return false }

// atSyscall reports whether the next instruction is svc.
func (r *registers) atSyscall(tid int) bool { return hasInstruction(tid, r.Pc, "\x01\x00\x00\xd4") }

func (r *registers) forUnwinding() cpu.Registers {
	const dwarfSP = 31
	regs := cpu.Registers{PC: r.Pc}
	for number, value := range r.Regs {
		regs.Set(uint64(number), value)
	}
	regs.Set(dwarfSP, r.Sp)
	return regs
}

// restart reports whether it changed anything. The result has overwritten the first argument, so it
// works only for a call that was seen in /proc before the stop.
func (r *registers) restart(call task.Rest) bool {
	if int64(r.Regs[0]) != -int64(unix.EINTR) || r.Pc != call.PC || !r.hasArguments(call) || !isRestartable(call.Syscall) {
		return false
	}
	r.Regs[0] = call.Args[0]
	r.Pc -= instructionSize
	return true
}

func (r *registers) hasArguments(call task.Rest) bool {
	return r.Sp == call.SP && [5]uint64(r.Regs[1:6]) == [5]uint64(call.Args[1:])
}

func (r *registers) interruptedIn(call task.Rest) bool {
	return r.Pc == call.PC-instructionSize && r.Regs[0] == call.Args[0] && r.hasArguments(call)
}

func (r *registers) returnZero(call task.Rest) { r.Regs[0], r.Pc = 0, call.PC }

// writeBreakpoint writes the first slot of struct user_hwdebug_state.
func writeBreakpoint(tid int, address uint64, control uint32) error {
	const hardwareBreakpoints = 0x402 // NT_ARM_HW_BREAK
	state := struct {
		_, address uint64
		control, _ uint32
	}{address: address, control: control}
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&state)), Len: uint64(unsafe.Sizeof(state))}
	return ptraceData(unix.PTRACE_SETREGSET, tid, hardwareBreakpoints, unsafe.Pointer(&vector))
}

func setBreakpoint(tid int, address uint64) error {
	const allFourBytes, userMode, enabled = 0xf << 5, 2 << 1, 1
	return writeBreakpoint(tid, address, allFourBytes|userMode|enabled)
}

func clearBreakpoint(tid int) { _ = writeBreakpoint(tid, 0, 0) }

// clearStepFlags has nothing to do, since detaching ends single-stepping.
func clearStepFlags(int) {}
