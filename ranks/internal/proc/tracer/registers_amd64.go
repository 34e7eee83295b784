package tracer

import (
	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/proc/cpu"
	"mpistuck/ranks/internal/proc/task"
)

var olderRestartable = []int{unix.SYS_EPOLL_WAIT}

// The kernel's private results for a call that it will make again.
const (
	restartFirst         = 512
	restartUnlessHandled = 514
	restartWithBlock     = 516
)

func (r *registers) sp() uint64 { return r.Rsp }

// The call's number outlasts the move to a signal's handler. The syscall instruction leaves the address after it in rcx.
func (r *registers) inSyscall() bool { return int64(r.Orig_rax) >= 0 && r.Rcx == r.Rip }

func (r *registers) failedWith(errno int64) bool { return r.inSyscall() && int64(r.Rax) == -errno }

// atSyscall reports whether the next thing that the thread does is to enter the kernel.
func (r *registers) atSyscall(tid int) bool {
	restarts := r.inSyscall() && -int64(r.Rax) >= restartFirst && -int64(r.Rax) <= restartWithBlock
	return restarts || hasInstruction(tid, r.Rip, "\x0f\x05")
}

func (r *registers) forUnwinding() cpu.Registers {
	regs := cpu.Registers{PC: r.Rip}
	for number, value := range []uint64{
		r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15,
	} {
		regs.Set(uint64(number), value)
	}
	return regs
}

// restart reports whether it changed anything. If a handler is about to run, the program still gets
// the EINTR that is its due.
func (r *registers) restart(task.Rest) bool {
	if !r.failedWith(int64(unix.EINTR)) || !isRestartable(int(r.Orig_rax)) {
		return false
	}
	result := int64(-restartUnlessHandled)
	r.Rax = uint64(result)
	return true
}

func (r *registers) interruptedIn(call task.Rest) bool {
	return r.Rip == call.PC && r.Rsp == call.SP &&
		call.Args == [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9} &&
		(int(r.Orig_rax) == call.Syscall || r.Orig_rax == unix.SYS_RESTART_SYSCALL) &&
		(r.failedWith(restartUnlessHandled) || r.failedWith(restartWithBlock))
}

func (r *registers) returnZero(task.Rest) { r.Rax, r.Orig_rax = 0, ^uint64(0) }

// The offsets of two debug registers in struct user.
const (
	debugAddress = 848
	debugControl = debugAddress + 7*8
)

func setBreakpoint(tid int, address uint64) error {
	const onExecution = 1
	if err := ptrace(unix.PTRACE_POKEUSR, tid, debugAddress, uintptr(address)); err != nil {
		return err
	}
	return ptrace(unix.PTRACE_POKEUSR, tid, debugControl, onExecution)
}

func clearBreakpoint(tid int) { _ = ptrace(unix.PTRACE_POKEUSR, tid, debugControl, 0) }

// clearStepFlags clears the trap flag, of which the kernel loses track at a popf, and the resume
// flag, which would hide the next breakpoint.
func clearStepFlags(tid int) {
	const trapAndResume = 1<<8 | 1<<16
	if regs, err := readRegisters(tid); err == nil && regs.Eflags&trapAndResume != 0 {
		regs.Eflags &^= trapAndResume
		_ = regs.write(tid)
	}
}
