package sampler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/proc/syscalls"
	"mpistuck/ranks/internal/proc/task"
)

// Process is one sample. Its stacks and libraries are shared with other samples, and must not be changed.
type Process struct {
	State      inspect.State // the most telling of its threads' states; empty if it has never answered
	Started    uint64        // 0 if the process has never answered
	Held       bool          // by this Sampler
	Threads    []inspect.Thread
	Stacks     map[inspect.StackID]inspect.Stack
	Libraries  []string // the paths of the program and its shared objects
	Unobserved []inspect.Unobserved

	target *target
	layout *layout
	thread task.ID // a living one
	trails map[int]*space.Trail
	locked bool // its address space did not answer
}

// Locator returns a function that gives the frames of the call that returns to an address, the
// innermost inlined one first. They are nil for address 0, and must not be changed. Once ctx has
// ended, an address that is new gets a frame with no name.
func (p *Process) Locator(ctx context.Context) func(returnAddress uint64) []inspect.Frame {
	return func(returnAddress uint64) []inspect.Frame {
		call := returnAddress - 1
		switch {
		case returnAddress == 0:
			return nil
		case p.layout == nil:
			return []inspect.Frame{{Offset: call}}
		}
		if frames, ok := p.layout.located.Load(call); ok {
			return frames.([]inspect.Frame)
		}
		frames, err := deadline.Guarded(ctx, &p.target.locating, func() ([]inspect.Frame, error) { return p.layout.Frames(call), nil })
		if err != nil {
			return []inspect.Frame{p.layout.Unnamed(call)}
		}
		p.layout.located.Store(call, frames)
		return frames
	}
}

// Modified is when one of its Libraries was built, if a stack has needed that file.
func (p *Process) Modified(library string) (time.Time, bool) {
	if p.layout == nil {
		return time.Time{}, false
	}
	return p.layout.Modified(library)
}

func (t *target) newProcess(found *survey) *Process {
	p := &Process{Stacks: map[inspect.StackID]inspect.Stack{}, target: t, layout: t.layout.Load()}
	if found != nil {
		p.State, p.Started = found.state(), found.started
		p.Held = t.held.Load() && (found.has(inspect.Traced) || t.stepping.Load())
	}
	if p.layout != nil {
		p.Libraries = p.layout.libraries
	}
	return p
}

// unanswered is the sample of a process of which not even the state could be read.
func (t *target) unanswered(err error) *Process {
	p := t.newProcess(t.survey.Load())
	p.note("threads", err)
	return p
}

// process puts together what has been seen so far. failure is why the rest has not.
func (l *look) process(failure error) *Process {
	p := l.target.newProcess(l.survey)
	p.thread, p.trails, p.locked = l.survey.living(), map[int]*space.Trail{}, failure != nil
	for i, t := range l.survey.threads {
		seen := l.samples[i].Load()
		if seen == nil {
			seen = &threadSample{thread: t, err: failure}
		}
		if seen.err != nil && !t.State.Dead() {
			p.note("stacks", seen.err)
			seen = l.fallback(p.layout, seen)
		}
		p.add(seen)
	}
	if p.layout != nil && p.layout.NoLines() != nil {
		p.Unobserved = append(p.Unobserved, inspect.Unobserved{What: "source lines", Why: p.layout.NoLines().Error(), Fix: "raise the memory limit, or set TMPDIR to a folder with room"})
	}
	return p
}

// fallback says what can be said of a thread without reading its memory.
func (l *look) fallback(cached *layout, failed *threadSample) *threadSample {
	t := failed.thread
	if last := l.target.remembered(t); last != nil {
		return &threadSample{thread: t, stack: last.stack, stackID: last.stackID, syscall: last.syscall}
	}
	seen := &threadSample{thread: t}
	if t.restErr != nil {
		return seen
	}
	if t.rest.InSyscall() {
		seen.syscall = syscalls.Identify(t.id, t.rest, nil, t.Wchan).Outline()
	}
	if cached != nil {
		seen.stack = inspect.Stack{Frames: []inspect.Frame{cached.Unnamed(t.rest.PC)}, Truncated: "the stack could not be read"}
		seen.stackID = seen.stack.ID()
	}
	return seen
}

func (p *Process) add(seen *threadSample) {
	thread := seen.thread.Thread
	thread.Stack, thread.Syscall = seen.stackID, seen.syscall
	// The thread may have woken or gone to sleep between the survey and the capture.
	switch running := errors.Is(seen.thread.restErr, task.ErrRunning); {
	case running:
		thread.State, thread.Wchan = inspect.Running, ""
	case seen.thread.restErr == nil && thread.State == inspect.Running:
		thread.State = inspect.Sleeping
	}
	p.Threads = append(p.Threads, thread)
	if seen.stackID != 0 {
		p.Stacks[seen.stackID] = seen.stack
	}
	if seen.trail != nil {
		p.trails[thread.TID] = seen.trail
	}
	if seen.syscall != nil && seen.syscall.Omitted > 0 {
		p.Unobserved = append(p.Unobserved, inspect.Unobserved{
			What: fmt.Sprintf("%d of the descriptors that thread %d waits on", seen.syscall.Omitted, thread.TID),
			Why:  fmt.Sprintf("only the first %d are listed", len(seen.syscall.Descriptors)),
		})
	}
	if err := seen.thread.kernelErr; err != nil && !task.IsGone(err) {
		missing := inspect.Unobserved{What: "kernel stack", Why: "only root may read it", Fix: "as root, run: cat " + seen.thread.id.Path("stack")}
		p.Unobserved = append(p.Unobserved, missing)
	}
}

// note records, once, why something was not seen. A thread that has ended leaves nothing to see.
func (p *Process) note(what string, err error) {
	missing := inspect.Unobserved{What: what, Why: err.Error()}
	var denial *task.Denial
	switch {
	case errors.Is(err, ErrGone):
		return
	case errors.As(err, &denial):
		missing.Why, missing.Fix = denial.Why, denial.Fix
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		missing.Why, missing.Fix = "the process, or a file that it maps, did not answer in time", "look again"
	}
	if !slices.Contains(p.Unobserved, missing) {
		p.Unobserved = append(p.Unobserved, missing)
	}
}
