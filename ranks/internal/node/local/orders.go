package local

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/control"
	"mpistuck/ranks/internal/node/order"
	"mpistuck/ranks/internal/node/sampler"
)

// pollPatience spares a quick step a second poll.
const pollPatience = 50 * time.Millisecond

// Do carries out an order. It may be called during a sample.
func (n *Node) Do(ctx context.Context, o order.Order) (order.Answer, error) {
	limit := control.Deadline
	if o.Task == order.PollStep {
		limit = pollPatience
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	members := slices.DeleteFunc(n.all(), func(m *member) bool { return !o.Ranks.Contains(m.rank) })
	results := make([]order.Result, len(members))
	var group sync.WaitGroup
	for i, m := range members {
		group.Go(func() {
			result := order.Result{Rank: m.rank, Host: n.host, PID: m.pid}
			var err error
			if o.Task == order.Lend {
				err = n.lend(ctx, m)
			} else {
				err = m.control.Do(ctx, o, &result)
			}
			if result.Gone = errors.Is(err, sampler.ErrGone); err != nil && !result.Gone {
				result.Error = err.Error()
			}
			results[i] = result
		})
	}
	group.Wait()
	return order.Answer{Results: results}, nil
}

// lend hands a rank to a debugger. While it is lent, samples repeat the latest one.
func (n *Node) lend(ctx context.Context, m *member) error {
	m.mutex.Lock()
	sampled := m.last.PID != 0
	m.mutex.Unlock()
	if !sampled {
		n.read(ctx, m, Request{})
	}
	// With the member's mutex, no sample is under way that may have a thread stopped.
	m.mutex.Lock()
	defer m.mutex.Unlock()
	err := m.control.Lend(ctx)
	if err == nil {
		m.last.Held, m.last.State = false, inspect.Traced
	}
	return err
}
