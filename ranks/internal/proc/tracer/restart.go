package tracer

import (
	"slices"

	"golang.org/x/sys/unix"
)

// restartable lists the calls that fail with EINTR after a mere stop, and that have done nothing
// when they do. The kernel restarts the other blocking calls by itself.
var restartable = append([]int{
	unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP,
	unix.SYS_IO_GETEVENTS, unix.SYS_IO_URING_ENTER, unix.SYS_ACCEPT, unix.SYS_ACCEPT4, unix.SYS_CONNECT,
	unix.SYS_READ, unix.SYS_READV, unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG,
	unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG,
	unix.SYS_SENDFILE, unix.SYS_SPLICE,
}, olderRestartable...)

func isRestartable(syscall int) bool { return slices.Contains(restartable, syscall) }

// hideInterruption has a system call that our stop cut short made again.
func (t *tracee) hideInterruption() {
	if regs, err := readRegisters(t.TID); err == nil && regs.restart(t.before) {
		_ = regs.write(t.TID)
	}
}

func (s *session) wake(r request) error {
	t, err := s.stopOne(r.Thread, r.Call)
	if err != nil {
		return err
	}
	regs, err := readRegisters(t.TID)
	if err != nil {
		return err
	}
	if !regs.interruptedIn(r.Call) {
		return ErrNotInCall
	}
	for _, span := range r.Clear {
		zeros := make([]byte, span.End-span.Begin)
		local := []unix.Iovec{{Base: &zeros[0], Len: uint64(len(zeros))}}
		if _, err := unix.ProcessVMWritev(t.TID, local, []unix.RemoteIovec{{Base: uintptr(span.Begin), Len: len(zeros)}}, 0); err != nil {
			return err
		}
	}
	regs.returnZero(r.Call)
	return regs.write(t.TID)
}

type registers struct{ unix.PtraceRegs }

func readRegisters(tid int) (*registers, error) {
	var regs registers
	return &regs, unix.PtraceGetRegs(tid, &regs.PtraceRegs)
}

func (r *registers) write(tid int) error { return unix.PtraceSetRegs(tid, &r.PtraceRegs) }

func hasInstruction(tid int, address uint64, instruction string) bool {
	code := make([]byte, len(instruction))
	n, _ := unix.PtracePeekText(tid, uintptr(address), code)
	return string(code[:n]) == instruction
}
