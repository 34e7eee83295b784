package sampler

import (
	"context"
	"errors"
	"fmt"

	"mpistuck/ranks/internal/proc/syscalls"
	"mpistuck/ranks/internal/proc/task"
	"mpistuck/ranks/internal/proc/tracer"
)

// The ways in which an action can find the process in the wrong state.
var (
	ErrNotHeld    = tracer.ErrNotHeld
	ErrNotPolling = tracer.ErrNotInCall
)

// Hold stops every thread of a process until Release, Close, or the end of this program. If it
// fails, the process runs on.
func (s *Sampler) Hold(ctx context.Context, pid int) error {
	t := s.target(pid)
	if t.stepping.Load() {
		return fmt.Errorf("holding pid %d: %w", pid, tracer.ErrStepping)
	}
	if err := s.stopAll(ctx, pid); err != nil {
		return fmt.Errorf("holding pid %d: %w", pid, err)
	}
	t.held.Store(true)
	return nil
}

func (s *Sampler) stopAll(ctx context.Context, pid int) error {
	err := s.tracer.Hold(ctx, pid)
	if err != nil {
		// The hold may have come about just as ctx ended.
		_ = s.Release(ctx, pid)
	}
	return err
}

// Release lets a process go, and cancels its step. It does nothing to one that is not held. If ctx
// ends first, the release still takes place.
func (s *Sampler) Release(ctx context.Context, pid int) error {
	s.target(pid).held.Store(false)
	if err := s.tracer.Release(ctx, pid); err != nil {
		return fmt.Errorf("releasing pid %d: %w", pid, err)
	}
	return nil
}

// Park keeps a held process where it stands, but lets a debugger attach to it. The next Hold or
// Release ends that, as does the end of this program.
func (s *Sampler) Park(ctx context.Context, pid int) error {
	if err := s.tracer.Park(ctx, pid); err != nil {
		return fmt.Errorf("handing over pid %d: %w", pid, err)
	}
	return nil
}

// WakePoll makes the poll, select or epoll_wait that a thread is blocked in return 0, as if its time
// were up. It fails with ErrNotPolling, and changes nothing, if the thread is anywhere else.
func (s *Sampler) WakePoll(ctx context.Context, pid, tid int) error {
	if err := s.wakePoll(ctx, task.ID{PID: pid, TID: tid}); err != nil {
		return fmt.Errorf("waking thread %d of pid %d: %w", tid, pid, err)
	}
	return nil
}

func (s *Sampler) wakePoll(ctx context.Context, id task.ID) error {
	found, err := s.target(id.PID).takeSurvey(ctx, id.PID)
	if err != nil {
		return explain(id, err)
	}
	for _, t := range found.threads {
		switch {
		case t.id != id:
			continue
		case errors.Is(t.restErr, task.ErrRunning):
			return ErrNotPolling
		case t.restErr != nil:
			return t.restErr
		}
		call := syscalls.Identify(id, t.rest, nil, t.Wchan)
		if !call.IsPoll() {
			return ErrNotPolling
		}
		// After a time-out, select leaves its sets empty. The kernel has already seen to poll's array.
		var results []tracer.Span
		sets, size := call.Sets()
		for _, set := range sets {
			results = append(results, tracer.Span{Begin: set, End: set + size})
		}
		return s.tracer.Wake(ctx, id, t.rest, results)
	}
	return ErrGone
}
