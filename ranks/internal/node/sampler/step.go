package sampler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/task"
	"mpistuck/ranks/internal/proc/tracer"
)

// ErrNoLines means that a thread has no frame of the program's own code with source lines.
var ErrNoLines = errors.New("no frame of the program has source lines: it was built without -g, or has returned from main; step by instruction")

// reholdLimit bounds the stopping of all threads after a step, whose own context may have ended.
const reholdLimit = 15 * time.Second

// StepInstruction runs one instruction of a thread of a held process, and returns its new stack.
//
// The other threads run during any step. A step that cannot finish lasts until ctx ends, and then
// fails with the context's error. Either way the process is held again afterwards.
func (s *Sampler) StepInstruction(ctx context.Context, pid, tid int) (inspect.Stack, error) {
	return s.step(ctx, task.ID{PID: pid, TID: tid}, func(st *stepper) error {
		return st.arrive(s.tracer.Step(ctx, st.thread, tracer.Span{}))
	})
}

// StepLine runs a thread of a held process to the next source line of the program, over calls. own
// says which frames are the program's. From inside a library, it finishes the line that called it.
func (s *Sampler) StepLine(ctx context.Context, pid, tid int, own func(inspect.Frame) bool) (inspect.Stack, error) {
	return s.step(ctx, task.ID{PID: pid, TID: tid}, func(st *stepper) error { return st.line(own) })
}

func (s *Sampler) step(ctx context.Context, thread task.ID, move func(*stepper) error) (inspect.Stack, error) {
	stack, err := s.loosened(ctx, thread, move)
	if err != nil {
		return stack, fmt.Errorf("stepping thread %d of pid %d: %w", thread.TID, thread.PID, err)
	}
	return stack, nil
}

func (s *Sampler) loosened(ctx context.Context, thread task.ID, move func(*stepper) error) (inspect.Stack, error) {
	t := s.target(thread.PID)
	if !t.held.Load() {
		return inspect.Stack{}, ErrNotHeld
	}
	if !t.stepping.CompareAndSwap(false, true) {
		return inspect.Stack{}, tracer.ErrStepping
	}
	defer t.stepping.Store(false)
	st := &stepper{ctx: ctx, sampler: s, thread: thread}
	stack, err := deadline.Guarded(ctx, &t.moving, func() (inspect.Stack, error) { return st.run(move) })
	return stack, cmp.Or(s.holdAgain(ctx, t, thread.PID), err)
}

func (s *Sampler) holdAgain(ctx context.Context, t *target, pid int) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reholdLimit)
	defer cancel()
	// The helper must have heard that the step is cancelled before it is asked to hold.
	_, _ = deadline.Guarded(ctx, &t.moving, func() (struct{}, error) { return struct{}{}, nil })
	if !t.held.Load() {
		return ErrNotHeld
	}
	err := s.stopAll(ctx, pid)
	if err == nil && !t.held.Load() { // a release came in between
		return cmp.Or(s.Release(ctx, pid), ErrNotHeld)
	}
	return err
}

// stepper follows one thread through a step.
type stepper struct {
	ctx       context.Context
	sampler   *Sampler
	thread    task.ID
	layout    *layout
	frames    []unwind.Frame
	truncated error
	unentered int // inlined calls that start where the step ended, and are left off its stack
}

func (st *stepper) run(move func(*stepper) error) (inspect.Stack, error) {
	if err := st.arrive(st.sampler.tracer.Capture(st.ctx, st.thread)); err != nil {
		return inspect.Stack{}, err
	}
	if err := st.sampler.tracer.Loosen(st.ctx, st.thread); err != nil {
		return inspect.Stack{}, err
	}
	if err := move(st); err != nil {
		return inspect.Stack{}, err
	}
	stack := st.layout.Stack(st.frames, st.truncated)
	stack.Frames = stack.Frames[st.unentered:]
	return stack, nil
}

// arrive unwinds the thread where a move has left it.
func (st *stepper) arrive(capture tracer.Capture, err error) error {
	if err != nil {
		return err
	}
	if st.layout != nil {
		if st.frames, _, st.truncated = st.layout.walk(st.thread, capture); st.truncated == nil {
			return nil
		}
	}
	// The move may have loaded a library.
	fresh, err := space.Read(&st.sampler.files, st.thread)
	if err != nil {
		return explain(st.thread, err)
	}
	st.layout = &layout{Space: fresh}
	st.frames, _, st.truncated = st.layout.walk(st.thread, capture)
	return nil
}

// place is a source line in one activation.
type place struct {
	cfa   uint64
	calls []inspect.Frame // outermost first, down to the innermost inlined one that is the program's
}

// placeOf returns where a frame is in the program's source. It has no calls if it is not there.
func (st *stepper) placeOf(f unwind.Frame, own func(inspect.Frame) bool) place {
	calls := slices.Clone(st.layout.Frames(f.Lookup))
	for len(calls) > 0 && (calls[0].Line == 0 || !own(calls[0])) {
		calls = calls[1:]
	}
	slices.Reverse(calls)
	if f.Lookup == f.PC {
		// On the first instruction of an inlined call, that call is still to be made.
		before := slices.Clone(st.layout.Frames(f.PC - 1))
		slices.Reverse(before)
		for len(calls) > 1 && (len(before) < len(calls) || !slices.Equal(before[:len(calls)-1], calls[:len(calls)-1])) {
			calls = calls[:len(calls)-1]
		}
	}
	return place{f.CFA, calls}
}

// within reports whether p is on the line of origin, or in a call that was inlined there.
func (p place) within(origin place) bool {
	return p.cfa == origin.cfa && len(p.calls) >= len(origin.calls) && slices.Equal(p.calls[:len(origin.calls)], origin.calls)
}

func (st *stepper) line(own func(inspect.Frame) bool) error {
	isOwn := func(f unwind.Frame) bool { return len(st.placeOf(f, own).calls) > 0 }
	first := slices.IndexFunc(st.frames, isOwn)
	if first < 0 {
		return ErrNoLines
	}
	origin := st.placeOf(st.frames[first], own)
	for {
		top := st.frames[0]
		// Inside the frame where the step began lie calls to pass over. Once that frame is gone,
		// the step goes on in the nearest one of the program.
		next := slices.IndexFunc(st.frames, func(f unwind.Frame) bool { return f.CFA == origin.cfa })
		if next >= 0 && st.wasReplaced(st.frames[next], origin) {
			next++
		} else if next < 0 && st.truncated == nil {
			if next = slices.IndexFunc(st.frames, isOwn); next < 0 {
				return nil // the program's outermost function has returned
			}
			caller := st.frames[next]
			if caller.Lookup = caller.PC - 1; isOwn(caller) {
				origin = st.placeOf(caller, own)
			}
		}
		line := st.layout.Line(top.PC)
		here := st.placeOf(top, own)
		var err error
		switch {
		case next > 0 && next < len(st.frames):
			err = st.arrive(st.sampler.tracer.RunTo(st.ctx, st.thread, st.frames[next].PC, st.frames[next].SP))
		case next == 0 && line.Statement && len(here.calls) > 0 && !here.within(origin):
			st.unentered = len(st.layout.Frames(top.Lookup)) - len(here.calls)
			return nil
		default:
			err = st.arrive(st.sampler.tracer.Step(st.ctx, st.thread, tracer.Span{Begin: line.Begin, End: line.End}))
		}
		if err != nil {
			return err
		}
	}
}

// wasReplaced reports whether a tail call has put another function in the place of origin's.
func (st *stepper) wasReplaced(f unwind.Frame, origin place) bool {
	calls := st.layout.Frames(f.Lookup)
	outer := calls[len(calls)-1]
	return outer.Function != origin.calls[0].Function || outer.Library != origin.calls[0].Library
}
