package local

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/profile"
	"mpistuck/ranks/internal/proc/task"
)

// profiler ticks between the rounds, for as long as they ask for profiles.
type profiler struct {
	stop context.CancelFunc // nil while it does not run
	done sync.WaitGroup
}

func (n *Node) setProfiling(on bool) {
	switch p := &n.profiler; {
	case on && p.stop == nil:
		var ctx context.Context
		ctx, p.stop = context.WithCancel(context.Background())
		p.done.Go(func() { n.profile(ctx) })
	case !on && p.stop != nil:
		p.stop()
		p.done.Wait()
		p.stop = nil
	}
}

// profile wakes as seldom as it can, and starts goroutines only for stacks: it may have no core but the ranks'.
func (n *Node) profile(stopping context.Context) {
	for tick := 0; stopping.Err() == nil; {
		began, members := time.Now(), n.all()
		var probed atomic.Bool
		sample := func(ctx context.Context, i int) {
			m := members[i]
			if !m.mutex.TryLock() {
				return
			}
			defer m.mutex.Unlock()
			if m.profiled.TID != 0 && !m.ended && !m.control.InUse() {
				probed.CompareAndSwap(false, m.segment != nil)
				m.profile.Tick(ctx, tick, profile.Subject{
					Sampler: n.sampler, Shared: &n.unprobed, Process: m.process, Segment: m.segment, Thread: m.profiled, Tidy: tidy, Rests: m.rests, Began: began,
				})
			}
		}
		if profile.MayTakeStacks(tick) {
			n.each(stopping, len(members), sample) // ranks that wait for each other lose less when they are stopped together
		} else {
			for i := range members {
				sample(stopping, i)
			}
		}
		var pause time.Duration
		tick, pause = profile.Next(tick, probed.Load(), time.Since(began))
		select {
		case <-time.After(pause):
		case <-stopping.Done():
		}
	}
}

// readProfile sums up the thread that calls MPI, or else the main one.
func (m *member) readProfile(r *reading, span time.Duration) {
	lead := (&inspect.Snapshot{Stacks: r.stacks}).Lead(&r.Rank)
	call, _ := r.stacks[lead.Stack].MPICall()
	if r.Thread(m.profiled.TID) == nil || m.profiled.TID == m.pid && lead.TID != m.pid && call != "" && r.Threads[0].Sequence == 0 && r.Probed {
		m.profiled = task.ID{PID: m.pid, TID: lead.TID}
	}
	if span == 0 || m.stage != joined || m.plain || r.Held || r.State != inspect.Running && r.State != inspect.Sleeping && r.State != inspect.Uninterruptible {
		m.profiled = task.ID{}
		return
	}
	now, before := r.Thread(m.profiled.TID), m.last.Thread(m.profiled.TID)
	if now == nil {
		return
	}
	if before != nil && (now.Sequence != before.Sequence || now.Moves != before.Moves || call == "" && now.CPU != before.CPU) {
		m.moved = time.Now()
	}
	if before == nil {
		m.met = time.Now()
	}
	m.rests = call != "" && min(time.Since(m.moved), time.Since(m.met)) > max(span, 2*time.Second)
	stacks := map[inspect.StackID]inspect.Stack{}
	if found := m.profile.Sum(m.profiled, span, stacks); time.Since(m.moved) < span {
		r.Profile = found
		maps.Copy(r.stacks, stacks)
	}
}
