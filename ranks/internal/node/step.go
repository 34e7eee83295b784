package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/sampler"
)

// step is one rank's step, which goes on between orders.
type step struct {
	unit      inspect.StepUnit
	cancel    context.CancelFunc
	abandoned atomic.Bool // the rank is being let go, so it must not be held at the end
	began     atomic.Pointer[glance]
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

func (c *control) cancelStep() {
	if st := c.step.Load(); st != nil {
		st.cancel()
	}
}

func (c *control) abandonStep() {
	if st := c.step.Load(); st != nil {
		st.abandoned.Store(true)
		st.cancel()
	}
}

func (s subject) startStep(unit inspect.StepUnit) error {
	s.grip.Lock()
	defer s.grip.Unlock()
	if err := s.free(); err != nil {
		return err
	}
	if err := canStep(unit, s.probeTables()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	st := &step{unit: unit, cancel: cancel, done: make(chan struct{})}
	s.step.Store(st)
	go func() {
		defer close(st.done)
		defer cancel()
		st.stop, st.err = s.takeStep(ctx, st)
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

func (s subject) pollStep(ctx context.Context) (*inspect.Stop, error) {
	st := s.step.Load()
	if st == nil {
		return nil, errors.New("no step was started")
	}
	if st.wait(ctx); st.running() {
		return nil, nil
	}
	return &st.stop, st.err
}

func (s subject) explainStep(ctx context.Context) string {
	st := s.step.Load()
	if !st.running() {
		return ""
	}
	now := s.glance(ctx)
	// A thread that the tracer is running cannot be stopped for its stack.
	if began := st.began.Load(); began != nil && now.Position(now.rank).Site == (inspect.Frame{}) {
		now = began
	}
	return now.obstacle(st.unit)
}

func (s subject) takeStep(ctx context.Context, st *step) (inspect.Stop, error) {
	move := s.stepToGate
	if gateKinds[st.unit] == 0 {
		move = s.stepTraced
	}
	where, err := move(ctx, st)
	stop := inspect.Stop{Rank: s.rank, Blocked: err != nil && ctx.Err() != nil}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), orderDeadline)
	defer cancel()
	switch {
	case s.alive() != nil:
		return inspect.Stop{Rank: s.rank, Where: "at its end: the process has exited", Ended: true}, nil
	case st.abandoned.Load():
		return inspect.Stop{Rank: s.rank, Where: "let go before its step had ended", Blocked: true}, nil
	case err != nil && !stop.Blocked:
		return stop, err
	case stop.Blocked:
		// If it cannot be stopped, the gate still holds it at its next operation.
		_ = s.during(st, func() error { return s.stop(ctx) })
	}
	after := s.glance(ctx)
	if stop.Blocked {
		stop.Where = after.obstacle(st.unit)
	} else {
		stop.Where = where(after)
	}
	if began := st.began.Load(); began != nil {
		stop.Changes = changes(began, after)
	}
	return stop, nil
}

// during changes the grip on the rank, unless it has been let go since the step began.
func (s subject) during(st *step, change func() error) error {
	s.grip.Lock()
	defer s.grip.Unlock()
	if st.abandoned.Load() || s.closed {
		return sampler.ErrNotHeld
	}
	return change()
}

func (s subject) stepToGate(ctx context.Context, st *step) (where func(*glance) string, err error) {
	st.began.Store(s.glance(ctx))
	var await func(context.Context) (probe.Arrival, error)
	err = s.during(st, func() (err error) {
		if s.gate == nil {
			// What a rank did while it ran free is no part of the step.
			if s.stopper == nil {
				st.began.Store(nil)
			}
			if s.gate, err = s.tables.Gate(); err != nil {
				return err
			}
			s.gated.Store(true)
		}
		if await, err = s.gate.Admit(gateKinds[st.unit]); err != nil {
			return err
		}
		return s.unstop(ctx, s.pid)
	})
	if err != nil {
		return nil, err
	}
	arrival, err := s.whileAlive(ctx, await)
	if err != nil {
		return nil, err
	}
	s.noteThread(arrival.Thread)
	return func(g *glance) string { return g.before(arrival) }, nil
}

// whileAlive ends the wait if the rank does, since its segment outlives it.
func (s subject) whileAlive(ctx context.Context, await func(context.Context) (probe.Arrival, error)) (probe.Arrival, error) {
	for {
		spell, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		arrival, err := await(spell)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return arrival, err
		}
		if err := s.alive(); err != nil {
			return arrival, err
		}
	}
}

func (s subject) noteThread(tid int) {
	s.grip.Lock()
	defer s.grip.Unlock()
	s.thread = tid
}

func (s subject) stepTraced(ctx context.Context, st *step) (where func(*glance) string, err error) {
	var tid int
	err = s.during(st, func() error {
		if s.holding() {
			tid = s.thread
		}
		if err := s.stop(ctx); err != nil {
			return err
		}
		s.openGate()
		return nil
	})
	if err != nil {
		return nil, err
	}
	began := s.glance(ctx)
	st.began.Store(began)
	if began.rank.Thread(tid) == nil {
		tid = began.Lead(began.rank).TID
	}
	s.noteThread(tid)
	var stack inspect.Stack
	if st.unit == inspect.ByLine {
		stack, err = s.node.sampler.StepLine(ctx, s.pid, tid, isProgramFrame)
	} else {
		stack, err = s.node.sampler.StepInstruction(ctx, s.pid, tid)
	}
	return func(g *glance) string { return standing(stack, st.unit, g.rank, tid) }, err
}

// isProgramFrame leaves out the inline functions of system headers, such as ibv_post_send.
func isProgramFrame(f inspect.Frame) bool {
	return f.Origin() == inspect.ProgramCode && !strings.HasPrefix(f.File, "/usr/include/")
}
