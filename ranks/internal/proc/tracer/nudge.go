package tracer

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Blocking in wait4 is the quickest way to learn of a stop, but wait4 has no time limit. So a
// signal interrupts the waiting thread at intervals, and it then looks whether to give up.
const (
	nudgeSignal   = unix.SIGUSR1
	nudgeInterval = 10 * time.Millisecond
)

// allowNudges keeps Go's handler for the signal, which does nothing, but stops it restarting calls.
func allowNudges() error {
	const restart, maskSize = 0x10000000, 8
	var action struct{ handler, flags, restorer, mask uint64 }
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(nudgeSignal), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0); errno != 0 {
		return errno
	}
	action.flags &^= restart
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(nudgeSignal), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// nudge interrupts the calling thread at intervals, until the function that it returns is called.
func nudge() (stop func()) {
	pid, tid, stopped := unix.Getpid(), unix.Gettid(), make(chan struct{})
	// Most waits are over before the first interval, and then no goroutine is ever started.
	first := time.AfterFunc(nudgeInterval, func() {
		for {
			_ = unix.Tgkill(pid, tid, nudgeSignal)
			select {
			case <-stopped:
				return
			case <-time.After(nudgeInterval):
			}
		}
	})
	return func() {
		first.Stop()
		close(stopped)
	}
}
