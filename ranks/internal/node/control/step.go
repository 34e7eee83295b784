package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/node/changes"
	"mpistuck/ranks/internal/node/sampler"
)

// step is one rank's step, which goes on between orders.
type step struct {
	unit      inspect.StepUnit
	cancel    context.CancelFunc
	abandoned atomic.Bool // the rank is being let go, so it must not be held at the end
	began     atomic.Pointer[view]
	done      chan struct{}
	// Set before done is closed.
	stop inspect.Stop
	err  error
}

var gateKinds = map[inspect.StepUnit]probe.GateKind{
	inspect.ByCall: probe.Calls, inspect.ByProgress: probe.Turns, inspect.ByVerb: probe.Verb,
}

func (st *step) running() bool {
	if st == nil {
		return false
	}
	select {
	case <-st.done:
		return false
	default:
		return true
	}
}

func (st *step) wait(ctx context.Context) {
	if st != nil {
		select {
		case <-st.done:
		case <-ctx.Done():
		}
	}
}

func (c *Rank) cancelStep() {
	if st := c.step.Load(); st != nil {
		st.cancel()
	}
}

func (c *Rank) abandonStep() {
	if st := c.step.Load(); st != nil {
		st.abandoned.Store(true)
		st.cancel()
	}
}

func (c *Rank) startStep(unit inspect.StepUnit) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.free(); err != nil {
		return err
	}
	if err := canStep(unit, c.probeTables()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	st := &step{unit: unit, cancel: cancel, done: make(chan struct{})}
	c.step.Store(st)
	go func() {
		defer close(st.done)
		defer cancel()
		st.stop, st.err = c.takeStep(ctx, st)
	}()
	return nil
}

func canStep(unit inspect.StepUnit, tables *probe.Segment) error {
	switch {
	case unit == inspect.ByLine, unit == inspect.ByInstruction:
	case gateKinds[unit] == 0:
		return fmt.Errorf("there is no step by %q", unit)
	case tables == nil:
		return fmt.Errorf(`a step by %s needs the probe, which is not active there; start the job with "mpistuck run", or step by line or instruction`, unit)
	case unit == inspect.ByVerb && !tables.Uses(probe.Verbs):
		return errors.New("it has not used verbs, so a step by verb would never end; step by call or progress")
	case unit != inspect.ByVerb && !tables.Uses(probe.MPI):
		return fmt.Errorf("it has not called MPI_Init, so a step by %s would never end; step by verb or line", unit)
	}
	return nil
}

func (c *Rank) pollStep(ctx context.Context) (*inspect.Stop, error) {
	st := c.step.Load()
	if st == nil {
		return nil, errors.New("no step was started")
	}
	if st.wait(ctx); st.running() {
		return nil, nil
	}
	return &st.stop, st.err
}

func (c *Rank) explainStep(ctx context.Context) string {
	st := c.step.Load()
	if !st.running() {
		return ""
	}
	now := c.view(ctx)
	// A thread that the tracer is running cannot be stopped for its stack.
	if began := st.began.Load(); began != nil && now.Position(now.rank).Site == (inspect.Frame{}) {
		now = began
	}
	return now.obstacle(st.unit)
}

func (c *Rank) takeStep(ctx context.Context, st *step) (inspect.Stop, error) {
	move := c.stepToGate
	if gateKinds[st.unit] == 0 {
		move = c.stepTraced
	}
	where, err := move(ctx, st)
	stop := inspect.Stop{Rank: c.rank, Blocked: err != nil && ctx.Err() != nil}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Deadline)
	defer cancel()
	switch {
	case c.alive() != nil:
		return inspect.Stop{Rank: c.rank, Where: "at its end: the process has exited", Ended: true}, nil
	case st.abandoned.Load():
		return inspect.Stop{Rank: c.rank, Where: "let go before its step had ended", Blocked: true}, nil
	case err != nil && !stop.Blocked:
		return stop, err
	case stop.Blocked:
		// If it cannot be stopped, the gate still holds it at its next operation.
		_ = c.during(st, func() error { return c.stop(ctx) })
	}
	after := c.view(ctx)
	if stop.Blocked {
		stop.Where = after.obstacle(st.unit)
	} else {
		stop.Where = where(after)
	}
	if began := st.began.Load(); began != nil {
		stop.Changes = changes.Between(began.rank, after.rank, &after.Snapshot)
	}
	return stop, nil
}

// during changes the hold on the rank, unless it has been let go since the step began.
func (c *Rank) during(st *step, change func() error) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if st.abandoned.Load() || c.closed {
		return sampler.ErrNotHeld
	}
	return change()
}

func (c *Rank) stepToGate(ctx context.Context, st *step) (where func(*view) string, err error) {
	st.began.Store(c.view(ctx))
	var await func(context.Context) (probe.Arrival, error)
	err = c.during(st, func() (err error) {
		if c.gate == nil {
			// What a rank did while it ran free is no part of the step.
			if !c.stopped {
				st.began.Store(nil)
			}
			if c.gate, err = c.tables.Gate(); err != nil {
				return err
			}
			c.gated.Store(true)
		}
		if await, err = c.gate.Admit(gateKinds[st.unit]); err != nil {
			return err
		}
		return c.unstop(ctx)
	})
	if err != nil {
		return nil, err
	}
	arrival, err := c.whileAlive(ctx, await)
	if err != nil {
		return nil, err
	}
	c.noteThread(arrival.Thread)
	return func(v *view) string { return v.before(arrival) }, nil
}

// whileAlive ends the wait if the rank does, since its segment outlives it.
func (c *Rank) whileAlive(ctx context.Context, await func(context.Context) (probe.Arrival, error)) (probe.Arrival, error) {
	for {
		spell, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		arrival, err := await(spell)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return arrival, err
		}
		if err := c.alive(); err != nil {
			return arrival, err
		}
	}
}

func (c *Rank) noteThread(tid int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.thread = tid
}

func (c *Rank) stepTraced(ctx context.Context, st *step) (where func(*view) string, err error) {
	var tid int
	err = c.during(st, func() error {
		if c.holding() {
			tid = c.thread
		}
		if err := c.stop(ctx); err != nil {
			return err
		}
		c.openGate()
		return nil
	})
	if err != nil {
		return nil, err
	}
	began := c.view(ctx)
	st.began.Store(began)
	if began.rank.Thread(tid) == nil {
		tid = began.Lead(began.rank).TID
	}
	c.noteThread(tid)
	var stack inspect.Stack
	if st.unit == inspect.ByLine {
		stack, err = c.sampler.StepLine(ctx, c.pid, tid, isProgramFrame)
	} else {
		stack, err = c.sampler.StepInstruction(ctx, c.pid, tid)
	}
	return func(v *view) string { return standing(stack, st.unit, v.rank, tid) }, err
}

// isProgramFrame leaves out the inline functions of system headers, such as ibv_post_send.
func isProgramFrame(f inspect.Frame) bool {
	return f.Origin() == inspect.ProgramCode && !strings.HasPrefix(f.File, "/usr/include/")
}
