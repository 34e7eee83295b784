package tracer

import (
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/proc/task"
)

// tracee is a thread that we are attached to.
type tracee struct {
	task.ID
	running   bool
	suspended bool      // its latest stop was for job control
	trapped   bool      // a trap of ours is set, and may have fired
	unblocked bool      // we have taken SIGTRAP out of its signal mask
	before    task.Rest // the system call that it slept in before we stopped it; else zero
}

const trapBit = 1 << (unix.SIGTRAP - 1)

func ptrace(request, tid int, address, value uintptr) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), address, value, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func ptraceData(request, tid int, address uintptr, data unsafe.Pointer) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), address, uintptr(data), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func isEventStop(status unix.WaitStatus) bool { return status>>16 == unix.PTRACE_EVENT_STOP }

func isSyscallStop(status unix.WaitStatus) bool { return status.StopSignal() == unix.SIGTRAP|0x80 }

// stopped undoes, at any kind of stop, what the program must not see.
func (t *tracee) stopped(status unix.WaitStatus) {
	t.running, t.suspended = false, isEventStop(status) && status.StopSignal() != unix.SIGTRAP
	t.hideInterruption()
	if t.unblocked && !t.overtookTrap(status) {
		t.blockTrap(true)
		t.unblocked = false
	}
}

// overtookTrap reports whether our request to stop got ahead of our own trap, which would kill the
// process once we have left.
func (t *tracee) overtookTrap(status unix.WaitStatus) bool {
	return isEventStop(status) && t.trapped && t.trapPending()
}

// settle brings a thread that has stopped into a state from which it can simply be detached.
func (t *tracee) settle(status unix.WaitStatus) {
	switch {
	case t.overtookTrap(status):
		t.resume(unix.PTRACE_CONT, 0)
	case isSyscallStop(status):
		_ = unix.PtraceInterrupt(t.TID)
		t.resume(unix.PTRACE_CONT, 0)
	case !isEventStop(status) && !t.isOurTrap(status):
		// The program's signal came first. It is delivered, and the thread stops right after.
		_ = unix.PtraceInterrupt(t.TID)
		t.resume(unix.PTRACE_CONT, status.StopSignal())
	}
}

func (t *tracee) resume(how int, signal unix.Signal) {
	t.running = true
	_ = ptrace(how, t.TID, 0, uintptr(signal)) // if it has died, wait4 says so
}

func (t *tracee) trapPending() bool {
	status, _ := t.Status()
	hasTrap := func(field string) bool {
		words := append(status.Field(field), "0")
		mask, _ := strconv.ParseUint(words[0], 16, 64)
		return mask&trapBit != 0
	}
	return hasTrap("SigPnd") && !hasTrap("SigBlk")
}

// isOurTrap tells a step or a debug register from a SIGTRAP that the program raised or was sent.
func (t *tracee) isOurTrap(status unix.WaitStatus) bool {
	if !t.trapped || isEventStop(status) || status.StopSignal() != unix.SIGTRAP {
		return false
	}
	const afterStep, atDebugRegister = 2, 4
	var info unix.Siginfo
	_ = ptraceData(unix.PTRACE_GETSIGINFO, t.TID, 0, unsafe.Pointer(&info))
	return info.Code == afterStep || info.Code == atDebugRegister
}
