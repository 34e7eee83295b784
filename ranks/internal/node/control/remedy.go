package control

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/node/order"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/task"
	"mpistuck/verbs"
)

// apply carries out those of the plans that are for this rank.
func (c *Rank) apply(ctx context.Context, all []inspect.Plan) (string, error) {
	var done []string
	for _, plan := range all {
		if plan.Rank != c.rank {
			continue
		}
		// One look serves all the plans, since the first may set the rank going.
		if len(done) == 0 {
			if err := c.unchanged(ctx, plan); err != nil {
				return "", err
			}
		}
		did, err := c.act(ctx, plan.Remedy)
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
func (c *Rank) ready() (*probe.Segment, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.free(); err != nil {
		return nil, err
	}
	if c.holding() {
		return nil, errors.New("it is held; resume it first")
	}
	return c.probeTables(), nil
}

func movedOn(format string, args ...any) error {
	return fmt.Errorf("%s, so nothing was done; look at the job again", fmt.Sprintf(format, args...))
}

// unchanged makes sure that the rank is the process that the plan was made for, in the same state.
func (c *Rank) unchanged(ctx context.Context, plan inspect.Plan) error {
	if plan.PID != c.pid || plan.Started != c.started {
		return movedOn("it is another process by now")
	}
	if plan.Action == inspect.Abort {
		_ = c.resume(ctx)
	}
	if _, err := c.ready(); err != nil {
		return err
	}
	now := c.view(ctx).rank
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

func (c *Rank) act(ctx context.Context, remedy inspect.Remedy) (string, error) {
	tables, err := c.ready()
	if err != nil {
		return "", err
	}
	var did string
	switch remedy.Action {
	case inspect.WakePoll:
		did, err = "made its wait return as if its time were up", c.sampler.WakePoll(ctx, c.pid, int(remedy.Object))
		if errors.Is(err, sampler.ErrNotPolling) {
			err = movedOn("thread %d is not asleep in poll, select or epoll_wait", remedy.Object)
		}
	case inspect.Continue:
		did, err = "sent it SIGCONT", c.signal(unix.SIGCONT)
	case inspect.Signal:
		did, err = "sent it "+order.SignalName(remedy.Object), c.signal(unix.Signal(remedy.Object))
	case inspect.Abort:
		// A stopped process takes no signal until it is continued.
		did, err = "sent it SIGABRT", c.signal(unix.SIGABRT)
		_ = c.signal(unix.SIGCONT)
	default:
		return verbs.Apply(ctx, c.pid, tables, remedy)
	}
	if err != nil {
		return "", err
	}
	return did, nil
}

// signal goes through a pidfd, which cannot come to mean another process after the check.
func (c *Rank) signal(signal unix.Signal) error {
	send := func() error { return unix.Kill(c.pid, signal) } // before Linux 5.3
	if handle, err := unix.PidfdOpen(c.pid, 0); err == nil {
		defer func() { _ = unix.Close(handle) }()
		send = func() error { return unix.PidfdSendSignal(handle, signal, nil, 0) }
	}
	if err := c.alive(); err != nil {
		return err
	}
	switch err := send(); {
	case task.IsGone(err):
		return sampler.ErrGone
	case err != nil:
		return fmt.Errorf("sending %s: %w", order.SignalName(uint64(signal)), err)
	}
	return nil
}

// kill spares a rank that is writing its core file.
func (c *Rank) kill() error {
	if status, _ := (task.ID{PID: c.pid, TID: c.pid}).Status(); status.Number("CoreDumping") == 1 {
		return nil
	}
	return c.signal(unix.SIGKILL)
}
