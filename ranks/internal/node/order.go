package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/sampler"
)

// Task is what an Order asks for.
type Task string

// The tasks. A step may last for ever, so it is started, polled and cancelled by separate orders.
const (
	Hold        Task = "hold"
	Resume      Task = "resume"
	StartStep   Task = "start-step"
	PollStep    Task = "poll-step"
	ExplainStep Task = "explain-step"
	CancelStep  Task = "cancel-step"
	Apply       Task = "apply"
	Kill        Task = "kill"
	Lend        Task = "lend" // to a debugger
	Reclaim     Task = "reclaim"
)

// Order is an action on some ranks. It is plain data, since it may travel to another node.
type Order struct {
	Ranks inspect.RankSet // a node ignores those that it does not have
	Task  Task
	Unit  inspect.StepUnit // for StartStep
	Plans []inspect.Plan   // for Apply
}

// Answer is what came of an Order. It is plain data too.
type Answer struct {
	Results []Result // one for each of the order's ranks that the node has
}

// Result is what came of an Order on one rank.
type Result struct {
	Rank  int
	Host  string
	PID   int
	Text  string        // what Apply did, or where ExplainStep finds the rank
	Stop  *inspect.Stop // set once a step is over
	Gone  bool          // the rank has ended, so nothing was done
	Error string
}

// Merge adds another node's answer to the same order.
func (a *Answer) Merge(other Answer) { a.Results = append(a.Results, other.Results...) }

const (
	// orderDeadline lies beyond the limits of the tracer and of the probe's commands.
	orderDeadline = 12 * time.Second
	// pollPatience spares a quick step a second poll.
	pollPatience = 50 * time.Millisecond
)

// Do carries out an order. It may be called during a sample.
func (n *Node) Do(ctx context.Context, order Order) (Answer, error) {
	limit := orderDeadline
	if order.Task == PollStep {
		limit = pollPatience
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	members := slices.DeleteFunc(n.all(), func(m *member) bool { return !order.Ranks.Contains(m.rank) })
	results := make([]Result, len(members))
	var group sync.WaitGroup
	for i, m := range members {
		group.Go(func() {
			result := Result{Rank: m.rank, Host: n.host, PID: m.pid}
			err := subject{n, m, &m.control}.obey(ctx, order, &result)
			if result.Gone = errors.Is(err, sampler.ErrGone); err != nil && !result.Gone {
				result.Error = err.Error()
			}
			results[i] = result
		})
	}
	group.Wait()
	return Answer{results}, nil
}

func (s subject) obey(ctx context.Context, order Order, result *Result) (err error) {
	switch order.Task {
	case Hold:
		return s.hold(ctx)
	case Resume:
		return s.resume(ctx)
	case StartStep:
		return s.startStep(order.Unit)
	case PollStep:
		result.Stop, err = s.pollStep(ctx)
	case ExplainStep:
		result.Text = s.explainStep(ctx)
	case CancelStep:
		s.cancelStep()
	case Apply:
		result.Text, err = s.apply(ctx, order.Plans)
	case Kill:
		return s.kill()
	case Lend:
		return s.lend(ctx)
	case Reclaim:
		return s.reclaim(ctx)
	default:
		return fmt.Errorf("the node's mpistuck knows no order %q; use one version everywhere", order.Task)
	}
	return err
}
