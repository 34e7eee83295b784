package tracer

import (
	"errors"

	"mpistuck/ranks/internal/proc/cpu"
	"mpistuck/ranks/internal/proc/task"
)

type operation int

const (
	opCancel operation = iota
	opCapture
	opHold
	opRelease
	opLoosen
	opStep
	opRunTo
	opWake
	opPark
)

// request goes from mpistuck to the helper. A cancellation carries the number of what it cancels.
type request struct {
	Number  uint64
	Op      operation
	Thread  task.ID
	Within  Span   // opStep
	Address uint64 // opRunTo
	Floor   uint64 // opRunTo
	Call    task.Rest
	Clear   []Span // opWake
}

type response struct {
	Number  uint64
	Capture Capture
	Error   string
	Denial  *task.Denial
}

// Span is a range of addresses, without its end.
type Span struct{ Begin, End uint64 }

// Capture is the registers of a thread and the top of its stack, taken at one moment.
type Capture struct {
	Registers cpu.Registers
	InSyscall bool
	Stack     []byte // from the stack pointer on
}

// StackCopySize is how much of a stack is copied at once. It covers nearly every stack, in
// microseconds. Frames beyond it are read afterwards: they are the outer ones, which change least.
const StackCopySize = 32 << 10

// Errors that keep their identity on the way from the helper.
var (
	ErrGone      = errors.New("the process or thread has ended")
	ErrNotHeld   = errors.New("the process is not held")
	ErrWontStop  = errors.New("a thread did not stop, as happens in uninterruptible sleep")
	ErrNotInCall = errors.New("the thread is not blocked in poll, select or epoll_wait")
	ErrSleeping  = errors.New("the thread has gone to sleep")
	ErrStepping  = errors.New("the thread is being stepped")
)

func respond(number uint64, capture Capture, err error) response {
	r := response{Number: number, Capture: capture}
	if task.IsGone(err) {
		err = ErrGone
	}
	if err != nil && !errors.As(err, &r.Denial) {
		r.Error = err.Error()
	}
	return r
}

func (r response) err() error {
	if r.Denial != nil {
		return r.Denial
	}
	if r.Error == "" {
		return nil
	}
	for _, known := range []error{ErrGone, ErrNotHeld, ErrWontStop, ErrNotInCall, ErrSleeping, ErrStepping} {
		if r.Error == known.Error() {
			return known
		}
	}
	return errors.New(r.Error)
}
