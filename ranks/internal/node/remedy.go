package node

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/sampler"
	"mpistuck/ranks/internal/task"
	"mpistuck/verbs"
)

// apply carries out those of the plans that are for this rank.
func (s subject) apply(ctx context.Context, all []inspect.Plan) (string, error) {
	var done []string
	for _, plan := range all {
		if plan.Rank != s.rank {
			continue
		}
		// One look serves all the plans, since the first may set the rank going.
		if len(done) == 0 {
			if err := s.unchanged(ctx, plan); err != nil {
				return "", err
			}
		}
		did, err := s.act(ctx, plan.Remedy)
		if did != "" {
			done = append(done, did)
		}
		if err != nil {
			return strings.Join(done, "; "), err
		}
	}
	return strings.Join(done, "; "), nil
}

// ready returns the probe's tables, if there are any, provided that a remedy may be applied now.
func (s subject) ready() (*probe.Segment, error) {
	s.grip.Lock()
	defer s.grip.Unlock()
	if err := s.free(); err != nil {
		return nil, err
	}
	if s.holding() {
		return nil, errors.New("it is held; resume it first")
	}
	return s.probeTables(), nil
}

func movedOn(format string, args ...any) error {
	return fmt.Errorf("%s, so nothing was done; look at the job again", fmt.Sprintf(format, args...))
}

// unchanged makes sure that the rank is the process that the plan was made for, in the same state.
func (s subject) unchanged(ctx context.Context, plan inspect.Plan) error {
	if plan.PID != s.pid || plan.Started != s.started {
		return movedOn("it is another process by now")
	}
	if plan.Action == inspect.Abort {
		_ = s.resume(ctx)
	}
	if _, err := s.ready(); err != nil {
		return err
	}
	now := s.glance(ctx).rank
	if plan.Action == inspect.Continue && now.State != inspect.Stopped {
		return movedOn("it is no longer stopped by a signal")
	}
	for _, t := range now.Threads {
		if sequence, planned := plan.Sequences[t.TID]; planned && sequence != t.Sequence {
			return movedOn("thread %d has entered or left an MPI call since the plan was made", t.TID)
		}
		if call, planned := plan.Sleepers[t.TID]; planned && (t.Syscall == nil || t.Syscall.Name != call) {
			return movedOn("thread %d has woken from %s since the plan was made", t.TID, call)
		}
	}
	return nil
}

func (s subject) act(ctx context.Context, remedy inspect.Remedy) (string, error) {
	tables, err := s.ready()
	if err != nil {
		return "", err
	}
	var did string
	switch remedy.Action {
	case inspect.WakePoll:
		did, err = "made its wait return as if its time were up", s.node.sampler.WakePoll(ctx, s.pid, int(remedy.Object))
		if errors.Is(err, sampler.ErrNotPolling) {
			err = movedOn("thread %d is not asleep in poll, select or epoll_wait", remedy.Object)
		}
	case inspect.Continue:
		did, err = "sent it SIGCONT", s.signal(unix.SIGCONT)
	case inspect.Signal:
		did, err = "sent it "+SignalName(remedy.Object), s.signal(unix.Signal(remedy.Object))
	case inspect.Abort:
		// A stopped process takes no signal until it is continued.
		did, err = "sent it SIGABRT", s.signal(unix.SIGABRT)
		_ = s.signal(unix.SIGCONT)
	default:
		return verbs.Apply(ctx, s.pid, tables, remedy)
	}
	if err != nil {
		return "", err
	}
	return did, nil
}

// SignalName is such as "SIGTERM", or "signal 40" for one that has no name.
func SignalName(number uint64) string {
	if name := unix.SignalName(unix.Signal(number)); name != "" {
		return name
	}
	return fmt.Sprint("signal ", number)
}

// signal goes through a pidfd, which cannot come to mean another process after the check.
func (s subject) signal(signal unix.Signal) error {
	send := func() error { return unix.Kill(s.pid, signal) } // before Linux 5.3
	if handle, err := unix.PidfdOpen(s.pid, 0); err == nil {
		defer func() { _ = unix.Close(handle) }()
		send = func() error { return unix.PidfdSendSignal(handle, signal, nil, 0) }
	}
	if err := s.alive(); err != nil {
		return err
	}
	switch err := send(); {
	case task.IsGone(err):
		return sampler.ErrGone
	case err != nil:
		return fmt.Errorf("sending %s: %w", SignalName(uint64(signal)), err)
	}
	return nil
}

// kill spares a rank that is writing its core file.
func (s subject) kill() error {
	if status, _ := (task.ID{PID: s.pid, TID: s.pid}).Status(); status.Number("CoreDumping") == 1 {
		return nil
	}
	return s.signal(unix.SIGKILL)
}
