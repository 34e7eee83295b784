package tracer

import (
	"context"
	"errors"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/proc/task"
)

var errSuspended = errors.New("the process is stopped by a signal; resume it, and continue it with SIGCONT")

// advance runs a held thread as a step or a run-to request says. However that ends, the thread is
// stopped again, with no trap left set or pending.
func (s *session) advance(j job, t *tracee) error {
	// To restart a thread from a group-stop would override the signal.
	if t.suspended {
		return errSuspended
	}
	if err := unix.PtraceSetOptions(t.TID, unix.PTRACE_O_TRACESYSGOOD); err != nil {
		return err
	}
	t.trapped, t.before = true, task.Rest{}
	defer s.disarm()
	for {
		// The first move is always a single step, since the thread may stand on the address.
		if err := s.runUntilTrap(j.ctx, t, true); err != nil {
			return err
		}
		if done, err := t.arrived(j.request); done || err != nil {
			return err
		}
		if j.Op != opRunTo || setBreakpoint(t.TID, j.Address) != nil {
			continue
		}
		if err := s.runUntilTrap(j.ctx, t, false); err != nil {
			return err
		}
		clearBreakpoint(t.TID)
		if done, err := t.arrived(j.request); done || err != nil {
			return err
		}
	}
}

func (t *tracee) arrived(r request) (bool, error) {
	regs, err := readRegisters(t.TID)
	if r.Op == opRunTo {
		return regs.PC() == r.Address && regs.sp() >= r.Floor, err
	}
	return regs.PC() < r.Within.Begin || regs.PC() >= r.Within.End, err
}

// runUntilTrap runs one instruction if single is set, and otherwise up to the breakpoint. It passes
// the program's own signals on meanwhile.
//
// A trap that finds SIGTRAP blocked makes the kernel drop the program's handler for it. So the signal
// is unblocked while instructions run, and system calls, which can see and change the mask, are
// followed from entry to exit with the true one.
func (s *session) runUntilTrap(ctx context.Context, t *tracee, single bool) error {
	for inKernel := false; ; {
		if !t.running {
			if err := ctx.Err(); err != nil && !inKernel {
				return err
			}
			t.proceed(single, inKernel)
		}
		status, err := s.awaitEvent(ctx, t)
		switch {
		case err != nil:
			return err
		case t.isOurTrap(status):
			return nil
		case isSyscallStop(status) && single && inKernel:
			t.settle(status)
			return s.awaitStops(math.MaxInt64)
		case isSyscallStop(status):
			inKernel = !inKernel
		case !isEventStop(status):
			t.settle(status)
		case status.StopSignal() != unix.SIGTRAP:
			return errSuspended
		}
	}
}

func (t *tracee) proceed(single, inKernel bool) {
	how := unix.PTRACE_SYSCALL
	if !inKernel {
		if t.blockTrap(false) {
			t.unblocked = true
		}
		if regs, err := readRegisters(t.TID); single && err == nil && !regs.atSyscall(t.TID) {
			how = unix.PTRACE_SINGLESTEP
		}
	}
	t.resume(how, 0)
}

// blockTrap blocks or unblocks SIGTRAP, and reports whether that was a change.
func (t *tracee) blockTrap(block bool) bool {
	var mask uint64
	err := ptraceData(unix.PTRACE_GETSIGMASK, t.TID, unsafe.Sizeof(mask), unsafe.Pointer(&mask))
	if err != nil || (mask&trapBit != 0) == block {
		return false
	}
	mask ^= trapBit
	return ptraceData(unix.PTRACE_SETSIGMASK, t.TID, unsafe.Sizeof(mask), unsafe.Pointer(&mask)) == nil
}

func (s *session) awaitEvent(ctx context.Context, t *tracee) (unix.WaitStatus, error) {
	for {
		stopped, status, err := s.wait(0)
		switch {
		case stopped == t:
			return status, nil
		case stopped != nil:
			stopped.settle(status)
			return 0, errors.New("the process has started another program")
		case s.threads[t.TID] == nil:
			return 0, ErrGone
		case err != nil && ctx.Err() != nil:
			return 0, ctx.Err()
		}
	}
}

// disarm waits for as long as it takes, because to leave with a trap set would kill the process.
func (s *session) disarm() {
	for _, t := range s.threads {
		if t.running {
			_ = unix.PtraceInterrupt(t.TID)
		} else if t.trapped && t.trapPending() {
			t.resume(unix.PTRACE_CONT, 0)
		}
	}
	for s.awaitStops(math.MaxInt64) != nil && !s.onlyDeadLeft() {
		continue
	}
	for _, t := range s.threads {
		if t.trapped {
			clearBreakpoint(t.TID)
			clearStepFlags(t.TID)
			t.trapped = false
		}
	}
}

// onlyDeadLeft covers a main thread that has exited, which wait4 reports only after all the others.
func (s *session) onlyDeadLeft() bool {
	for _, t := range s.threads {
		if stat, err := t.Stat(); t.running && err == nil && !stat.State.Dead() {
			return false
		}
	}
	return true
}
