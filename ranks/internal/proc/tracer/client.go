// Package tracer makes every ptrace call, from a helper process. A tracer that is killed at a bad
// moment takes its tracee with it, so mpistuck itself is never one. When mpistuck ends, in whatever
// way, the helper's input closes, and it puts everything back and lets go.
package tracer

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"mpistuck/ranks/internal/proc/task"
)

// Tracer starts the helper when it is first needed, and again if it dies. The zero value is ready,
// and safe for concurrent use. Every method returns when its context ends.
type Tracer struct {
	mutex   sync.Mutex
	link    *link
	closed  bool
	numbers atomic.Uint64
}

// link is one run of the helper.
type link struct {
	input   io.Closer
	outbox  chan request
	waiting sync.Map // request number → chan response
	ended   chan struct{}
}

var errHelperEnded = errors.New("mpistuck's tracing process has ended")

// Capture stops a thread just long enough to copy its registers and stack. A held thread stays held.
// One that no longer runs is left alone, with ErrSleeping.
func (t *Tracer) Capture(ctx context.Context, thread task.ID) (Capture, error) {
	return t.call(ctx, request{Op: opCapture, Thread: thread})
}

// Hold stops every thread of a process that is not yet stopped. If it fails, none is held.
func (t *Tracer) Hold(ctx context.Context, pid int) error {
	_, err := t.call(ctx, request{Op: opHold, Thread: task.ID{PID: pid, TID: pid}})
	return err
}

// Release lets a held process go, and cancels its step. It does so even if ctx has ended.
func (t *Tracer) Release(ctx context.Context, pid int) error {
	_, err := t.call(ctx, request{Op: opRelease, Thread: task.ID{PID: pid, TID: pid}})
	return err
}

// Park keeps a held process where it stands without tracing it, so that a debugger can. It lasts
// until the next Hold or Release.
func (t *Tracer) Park(ctx context.Context, pid int) error {
	_, err := t.call(ctx, request{Op: opPark, Thread: task.ID{PID: pid, TID: pid}})
	return err
}

// Loosen lets all threads of a held process run but one, until the next Hold.
func (t *Tracer) Loosen(ctx context.Context, kept task.ID) error {
	_, err := t.call(ctx, request{Op: opLoosen, Thread: kept})
	return err
}

// Step runs one instruction of a held thread, and more for as long as it stays within a span.
func (t *Tracer) Step(ctx context.Context, thread task.ID, within Span) (Capture, error) {
	return t.call(ctx, request{Op: opStep, Thread: thread, Within: within})
}

// RunTo runs a held thread until it reaches an address with its stack pointer at floor or above,
// which passes over deeper recursions.
func (t *Tracer) RunTo(ctx context.Context, thread task.ID, address, floor uint64) (Capture, error) {
	return t.call(ctx, request{Op: opRunTo, Thread: thread, Address: address, Floor: floor})
}

// Wake makes a system call return 0 if the thread is still blocked in it, and zeroes its results.
func (t *Tracer) Wake(ctx context.Context, thread task.ID, call task.Rest, results []Span) error {
	_, err := t.call(ctx, request{Op: opWake, Thread: thread, Call: call, Clear: results})
	return err
}

// Close releases every process.
func (t *Tracer) Close() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.closed = true
	if t.link == nil {
		return
	}
	_ = t.link.input.Close()
	select {
	case <-t.link.ended:
	case <-time.After(time.Second): // it lingers for a stepped thread that cannot stop yet
	}
}

func (t *Tracer) call(ctx context.Context, r request) (Capture, error) {
	if err := ctx.Err(); err != nil && r.Op != opRelease {
		return Capture{}, err
	}
	l, err := t.connect()
	if err != nil {
		return Capture{}, err
	}
	r.Number = t.numbers.Add(1)
	answer := make(chan response, 1)
	l.waiting.Store(r.Number, answer)
	defer l.waiting.Delete(r.Number)
	if !l.post(r) {
		return Capture{}, errors.New("mpistuck's tracing process does not answer")
	}
	select {
	case got := <-answer:
		return got.Capture, got.err()
	case <-l.ended:
		return Capture{}, errHelperEnded
	case <-ctx.Done():
		l.post(request{Number: r.Number, Op: opCancel})
		return Capture{}, ctx.Err()
	}
}

func (l *link) post(r request) bool {
	select {
	case l.outbox <- r:
		return true
	default:
		return false
	}
}

func (t *Tracer) connect() (*link, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.closed {
		return nil, errHelperEnded
	}
	if t.link != nil {
		select {
		case <-t.link.ended:
		default:
			return t.link, nil
		}
	}
	l, err := startHelper()
	if err != nil {
		return nil, fmt.Errorf("cannot start mpistuck's tracing process: %w", err)
	}
	t.link = l
	return l, nil
}

func startHelper() (*link, error) {
	if !canServe.Load() {
		return nil, errors.New("this program does not call ServeIfHelper")
	}
	command := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{helperName}, Env: []string{}, Dir: "/",
		// In a session of its own, it is spared the signals that go to our process group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	input, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	const backlog = 4096
	l := &link{input: input, outbox: make(chan request, backlog), ended: make(chan struct{})}
	go l.send(gob.NewEncoder(input))
	go func() {
		l.receive(gob.NewDecoder(bufio.NewReaderSize(output, 2*StackCopySize)))
		_ = input.Close()
		_ = command.Wait()
		close(l.ended)
	}()
	return l, nil
}

func (l *link) send(encoder *gob.Encoder) {
	for {
		select {
		case r := <-l.outbox:
			_ = encoder.Encode(r) // receive notices that the helper has gone
		case <-l.ended:
			return
		}
	}
}

func (l *link) receive(decoder *gob.Decoder) {
	for {
		var r response
		if decoder.Decode(&r) != nil {
			return
		}
		if answer, ok := l.waiting.LoadAndDelete(r.Number); ok {
			answer.(chan response) <- r
		}
	}
}
