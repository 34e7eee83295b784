package sampler

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/proc/task"
)

// survey is what the kernel tells of a process without taking its address-space lock.
type survey struct {
	started uint64
	mark    layoutMark
	threads []surveyed // the main thread first
}

type surveyed struct {
	inspect.Thread
	id        task.ID
	rest      task.Rest
	restErr   error
	kernelErr error
}

func (t *target) takeSurvey(ctx context.Context, pid int) (*survey, error) {
	found, err := deadline.Guarded(ctx, &t.surveying, func() (*survey, error) {
		found, err := readSurvey(pid)
		if err == nil && found.state() == inspect.Traced && !t.held.Load() {
			// Another mpistuck's sample, which is over at once, must not pass for a stopped rank.
			time.Sleep(5 * time.Millisecond)
			return readSurvey(pid)
		}
		return found, err
	})
	if err != nil {
		return nil, err
	}
	if last := t.survey.Swap(found); last != nil && last.started != found.started {
		t.layout.Store(nil)
		t.sleepers.Clear()
		t.held.Store(false)
	}
	return found, nil
}

func readSurvey(pid int) (*survey, error) {
	ids, err := task.List(pid)
	if err != nil {
		return nil, err
	}
	found := &survey{threads: make([]surveyed, 0, len(ids))}
	for _, id := range ids {
		stat, err := id.Stat()
		switch {
		case err != nil && id.TID == pid:
			return nil, err
		case err != nil, stat.State.Dead() && id.TID != pid:
			continue
		case id.TID == pid:
			found.started = stat.Started
		}
		found.mark = layoutMark{stat.Size, stat.StackStart, found.mark.faults + stat.Faults}
		found.threads = append(found.threads, surveyThread(id, stat))
	}
	return found, nil
}

func surveyThread(id task.ID, stat task.Stat) surveyed {
	t := surveyed{id: id, Thread: inspect.Thread{TID: id.TID, Name: stat.Name, State: stat.State}}
	t.CPU, t.Switches = id.Usage(stat.CPU)
	if t.State.Dead() {
		t.restErr = ErrGone
		return t
	}
	t.rest, t.restErr = id.Rest()
	t.restErr = explain(id, t.restErr)
	switch {
	case errors.Is(t.restErr, task.ErrRunning):
		t.State = inspect.Running
		return t
	case t.restErr == nil && t.State == inspect.Running:
		// It has gone to sleep since.
		if stat, err := id.Stat(); err == nil {
			t.State = stat.State
		}
	}
	t.Wchan = id.Wchan()
	if t.State == inspect.Uninterruptible {
		t.KernelStack, t.kernelErr = id.KernelStack()
	}
	return t
}

// explain turns the kernel's refusals into reasons.
func explain(id task.ID, err error) error {
	switch {
	case task.IsGone(err):
		return ErrGone
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		// The files of a thread that is exiting pass to root.
		if stat, err := id.Stat(); err != nil || stat.Size == 0 {
			return ErrGone
		}
		return id.ExplainDenial()
	}
	return err
}

// state is the most telling of the threads' states. A process lives while any thread does.
func (s *survey) state() inspect.State {
	for _, state := range []inspect.State{inspect.Stopped, inspect.Traced, inspect.Uninterruptible, inspect.Running} {
		if s.has(state) {
			return state
		}
	}
	if slices.ContainsFunc(s.threads, func(t surveyed) bool { return !t.State.Dead() }) {
		return inspect.Sleeping
	}
	return inspect.Zombie
}

func (s *survey) has(state inspect.State) bool {
	return slices.ContainsFunc(s.threads, func(t surveyed) bool { return t.State == state })
}

// living is a thread through which the address space can be read. The main one may have exited.
func (s *survey) living() task.ID {
	return s.threads[max(0, slices.IndexFunc(s.threads, func(t surveyed) bool { return !t.State.Dead() }))].id
}

func (s *survey) ids() []task.ID {
	ids := make([]task.ID, len(s.threads))
	for i, t := range s.threads {
		ids[i] = t.id
	}
	return ids
}
