// Package control holds, steps and frees one rank.
package control

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/node/order"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/task"
)

const (
	// Deadline is for one order. It lies beyond the limits of the tracer and of the probe's commands.
	Deadline     = 12 * time.Second
	viewDeadline = 3 * time.Second
)

// Rank is mpistuck's control of one rank. A rank is held in one of two ways: all its threads are
// stopped by the tracer, or those that communicate stand at the probe's gate.
type Rank struct {
	sampler   *sampler.Sampler
	rank, pid int
	started   uint64

	onLoan atomic.Bool
	gated  atomic.Bool
	step   atomic.Pointer[step] // the latest

	// mutex guards the rest. No sample takes it, as that may last for seconds.
	mutex   sync.Mutex
	closed  bool
	tables  *probe.Segment // opened apart from the samples', for the same reason
	gate    *probe.Gate
	stopped bool // its threads are
	thread  int  // where the latest step ended
}

// New returns the control of a process, which is left as it is until an order comes.
func New(s *sampler.Sampler, rank, pid int, started uint64) *Rank {
	return &Rank{sampler: s, rank: rank, pid: pid, started: started}
}

// Do carries out an order on the rank.
func (c *Rank) Do(ctx context.Context, o order.Order, result *order.Result) (err error) {
	switch o.Task {
	case order.Hold:
		return c.hold(ctx)
	case order.Resume:
		return c.resume(ctx)
	case order.StartStep:
		return c.startStep(o.Unit)
	case order.PollStep:
		result.Stop, err = c.pollStep(ctx)
	case order.ExplainStep:
		result.Text = c.explainStep(ctx)
	case order.CancelStep:
		c.cancelStep()
	case order.Apply:
		result.Text, err = c.apply(ctx, o.Plans)
	case order.Kill:
		return c.kill()
	case order.Reclaim:
		return c.reclaim(ctx)
	default:
		return fmt.Errorf("the node's mpistuck knows no order %q; use one version everywhere", o.Task)
	}
	return err
}

var (
	errLent     = errors.New("it has been handed to a debugger; quit that first")
	errStepping = errors.New("it is in the middle of a step; cancel that first")
)

// Lent reports whether a debugger has it.
func (c *Rank) Lent() bool { return c.onLoan.Load() }

// InUse reports whether the user holds the process, which must then stay the rank's.
func (c *Rank) InUse() bool {
	if !c.mutex.TryLock() {
		return true
	}
	defer c.mutex.Unlock()
	return c.Lent() || c.holding() || c.step.Load().running()
}

// Gated reports whether this mpistuck holds it at the gate.
func (c *Rank) Gated() bool { return c.gated.Load() }

// Close lets go of it.
func (c *Rank) Close() {
	// A thread that cannot stop must not keep mpistuck from ending. The tracer sees to it later.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c.abandonStep()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.closed = true
	c.openGate()
	_ = c.unstop(ctx)
	if c.tables != nil {
		c.tables.Close()
		c.tables = nil
	}
}

// alive fails if the rank has ended, even where another process has its id by now.
func (c *Rank) alive() error {
	ids, _ := task.List(c.pid)
	for _, id := range ids {
		stat, err := id.Stat()
		if id.TID == c.pid && (err != nil || stat.Started != c.started) {
			break
		}
		if err == nil && !stat.State.Dead() {
			return nil
		}
	}
	return sampler.ErrGone
}

// free fails unless the rank can be given something new to do. The caller has the mutex.
func (c *Rank) free() error {
	switch {
	case c.closed:
		return errors.New("mpistuck has let go of the job")
	case c.Lent():
		return errLent
	case c.step.Load().running():
		return errStepping
	}
	return c.alive()
}

// probeTables returns nil for a rank without the probe. The caller has the mutex.
func (c *Rank) probeTables() *probe.Segment {
	if c.tables == nil && !c.closed {
		c.tables, _ = probe.Open(c.pid)
	}
	return c.tables
}

func (c *Rank) holding() bool { return c.stopped || c.gate != nil }

func (c *Rank) hold(ctx context.Context) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.free(); err != nil {
		return err
	}
	return c.stop(ctx)
}

func (c *Rank) stop(ctx context.Context) error {
	if err := c.sampler.Hold(ctx, c.pid); err != nil {
		c.stopped = false // a hold that fails lets go
		return err
	}
	c.stopped = true
	// Only now can the id no longer pass to another process.
	if err := c.alive(); err != nil {
		return errors.Join(err, c.unstop(ctx))
	}
	return nil
}

func (c *Rank) unstop(ctx context.Context) error {
	if !c.stopped {
		return nil
	}
	c.stopped = false
	return c.sampler.Release(ctx, c.pid)
}

func (c *Rank) openGate() {
	if c.gate != nil {
		c.gate.Open()
	}
	c.gate = nil
	c.gated.Store(false)
}

func (c *Rank) resume(ctx context.Context) error {
	c.abandonStep()
	c.mutex.Lock()
	c.openGate()
	err := c.unstop(ctx)
	c.mutex.Unlock()
	c.step.Load().wait(ctx)
	return err
}

// Lend takes mpistuck's hands off the rank, since a process can have only one tracer.
func (c *Rank) Lend(ctx context.Context) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.free(); err != nil {
		return err
	}
	if c.holding() {
		if err := c.stop(ctx); err != nil {
			return err
		}
		c.openGate()
		if err := c.sampler.Park(ctx, c.pid); err != nil {
			return err
		}
	}
	c.onLoan.Store(true)
	return nil
}

// reclaim holds a rank again that was held when it was lent.
func (c *Rank) reclaim(ctx context.Context) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.onLoan.Swap(false) || !c.stopped {
		return nil
	}
	if err := c.alive(); err != nil {
		return errors.Join(err, c.unstop(ctx))
	}
	return c.stop(ctx)
}
