package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/process"
	"mpistuck/ranks/internal/sampler"
	"mpistuck/ranks/internal/task"
)

// control is the grip that mpistuck has on one rank. A rank is held in one of two ways: all its
// threads are stopped by the tracer, or those that communicate stand at the probe's gate.
type control struct {
	onLoan atomic.Bool
	gated  atomic.Bool
	step   atomic.Pointer[step] // the latest

	// grip guards the rest. It is not the member's mutex, which a sample may keep for seconds.
	grip    sync.Mutex
	closed  bool
	tables  *probe.Segment // opened apart from the member's, for the same reason
	gate    *probe.Gate
	stopper *sampler.Sampler // set while the threads are stopped
	thread  int              // where the latest step ended
}

// subject is a rank that an order is about.
type subject struct {
	node *Node
	*member
	*control
}

var (
	errLent     = errors.New("it has been handed to a debugger; quit that first")
	errStepping = errors.New("it is in the middle of a step; cancel that first")
)

func (c *control) lent() bool { return c.onLoan.Load() }

// inUse reports whether the user has a grip on the process, which must then stay the rank's.
func (c *control) inUse() bool {
	if !c.grip.TryLock() {
		return true
	}
	defer c.grip.Unlock()
	return c.lent() || c.holding() || c.step.Load().running()
}

// markHeld also sees another mpistuck's gate, which must not pass for a hang.
func (m *member) markHeld(r *reading) {
	r.Held = r.Held || m.control.gated.Load() || m.segment != nil && m.segment.Gated()
	if at := slices.IndexFunc(r.Threads, func(t inspect.Thread) bool { return t.State == inspect.Traced }); at >= 0 && !r.Held {
		r.Tracer = process.Tracer(task.ID{PID: m.pid, TID: r.Threads[at].TID})
	}
}

func (m *member) letGo() {
	c := &m.control
	// A thread that cannot stop must not keep mpistuck from ending. The tracer sees to it later.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c.abandonStep()
	c.grip.Lock()
	defer c.grip.Unlock()
	c.closed = true
	c.openGate()
	_ = c.unstop(ctx, m.pid)
	if c.tables != nil {
		c.tables.Close()
		c.tables = nil
	}
}

// alive fails if the rank has ended, even where another process has its id by now.
func (s subject) alive() error {
	ids, _ := task.List(s.pid)
	for _, id := range ids {
		stat, err := id.Stat()
		if id.TID == s.pid && (err != nil || stat.Started != s.started) {
			break
		}
		if err == nil && !stat.State.Dead() {
			return nil
		}
	}
	return sampler.ErrGone
}

// free fails unless the rank can be given something new to do. The caller has the grip.
func (s subject) free() error {
	switch {
	case s.closed:
		return errors.New("mpistuck has let go of the job")
	case s.lent():
		return errLent
	case s.step.Load().running():
		return errStepping
	}
	return s.alive()
}

// probeTables returns nil for a rank without the probe. The caller has the grip.
func (s subject) probeTables() *probe.Segment {
	if s.tables == nil && !s.closed {
		s.tables, _ = probe.Open(s.pid)
	}
	return s.tables
}

func (c *control) holding() bool { return c.stopper != nil || c.gate != nil }

func (s subject) hold(ctx context.Context) error {
	s.grip.Lock()
	defer s.grip.Unlock()
	if err := s.free(); err != nil {
		return err
	}
	return s.stop(ctx)
}

func (s subject) stop(ctx context.Context) error {
	if err := s.node.sampler.Hold(ctx, s.pid); err != nil {
		s.stopper = nil // a hold that fails lets go
		return err
	}
	s.stopper = s.node.sampler
	// Only now can the id no longer pass to another process.
	if err := s.alive(); err != nil {
		return errors.Join(err, s.unstop(ctx, s.pid))
	}
	return nil
}

func (c *control) unstop(ctx context.Context, pid int) error {
	stopper := c.stopper
	if c.stopper = nil; stopper == nil {
		return nil
	}
	return stopper.Release(ctx, pid)
}

func (c *control) openGate() {
	if c.gate != nil {
		c.gate.Open()
	}
	c.gate = nil
	c.gated.Store(false)
}

func (s subject) resume(ctx context.Context) error {
	s.abandonStep()
	s.grip.Lock()
	s.openGate()
	err := s.unstop(ctx, s.pid)
	s.grip.Unlock()
	s.step.Load().wait(ctx)
	return err
}

// lend takes mpistuck's hands off the rank, since a process can have only one tracer.
func (s subject) lend(ctx context.Context) error {
	// While it is lent, samples repeat the latest one.
	s.mutex.Lock()
	sampled := s.last.PID != 0
	s.mutex.Unlock()
	if !sampled {
		s.node.read(ctx, s.member, Request{})
	}
	// With the member's mutex, no sample is under way that may have a thread stopped.
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.grip.Lock()
	defer s.grip.Unlock()
	if err := s.free(); err != nil {
		return err
	}
	if s.holding() {
		if err := s.stop(ctx); err != nil {
			return err
		}
		s.openGate()
		if err := s.stopper.Park(ctx, s.pid); err != nil {
			return err
		}
	}
	s.onLoan.Store(true)
	s.last.Held, s.last.State = false, inspect.Traced
	return nil
}

// reclaim holds a rank again that was held when it was lent.
func (s subject) reclaim(ctx context.Context) error {
	s.grip.Lock()
	defer s.grip.Unlock()
	if !s.onLoan.Swap(false) || s.stopper == nil {
		return nil
	}
	if err := s.alive(); err != nil {
		return errors.Join(err, s.unstop(ctx, s.pid))
	}
	return s.stop(ctx)
}
