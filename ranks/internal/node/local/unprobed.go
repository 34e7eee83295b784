package local

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/unprobed"
	"mpistuck/ranks/internal/node/sampler"
)

// standIn gives a rank without the probe what samples and its MPI library's memory tell.
func (n *Node) standIn(ctx context.Context, m *member, r *reading) {
	n.mutex.Lock()
	sample := unprobed.Sample{Threads: slices.Clone(r.Threads), Stacks: maps.Clone(r.stacks), Rank: m.rank - m.start.World.First, WorldSize: cmp.Or(m.start.World.Size, n.job.Size)}
	n.mutex.Unlock()
	found, err := sampler.Examine(ctx, m.process, func(view space.View) unprobed.Reading {
		sample.View = view
		return m.tracker.Read(&n.unprobed, sample)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		r.Unobserved = append(r.Unobserved, inspect.Unobserved{
			What: "pending MPI requests", Why: "the rank's memory, or the compiler that reads Open MPI's headers, did not answer in time", Fix: "look again",
		})
	}
	returns := m.profile.Returns() // the profile's many samples see what the rounds' few miss
	if err != nil {
		found, returns = m.counts(), 0
	}
	for i := range r.Threads {
		if r.Threads[i].Moves = found.Moves[r.Threads[i].TID]; r.Threads[i].TID == m.profiled.TID {
			r.Threads[i].Moves += returns
		}
	}
	found.Advances += returns
	p := r.Process
	r.worldSize = found.WorldSize
	p.Calls, p.Advances, p.Unexpected, p.QueuesRead = found.Calls, found.Advances, found.Unexpected, found.MPI != nil
	r.comms, r.Unobserved = found.Comms, append(r.Unobserved, found.Unobserved...)
	if r.MPI = found.MPI; r.MPI != nil {
		r.MPI.Library = p.Library
	}
	// The requests are then either seen, or missing for a reason of their own.
	if at := slices.IndexFunc(r.Unobserved, func(u inspect.Unobserved) bool { return u.What == whatProbeSees }); at >= 0 && (r.MPI != nil || len(found.Unobserved) > 0) {
		r.Unobserved[at].What = "the ages and counts of MPI calls, and the progress engine"
	}
}

// counts keeps the counters of the last sample through one that could not be read.
func (m *member) counts() unprobed.Reading {
	kept := unprobed.Reading{Moves: map[int]uint64{}}
	for _, t := range m.last.Threads {
		kept.Moves[t.TID] = t.Moves
	}
	if m.last.Process != nil {
		kept.Advances = m.last.Process.Advances
	}
	return kept
}

// finishedUnprobed reports whether the last sample of a rank found it done with MPI.
func (m *member) finishedUnprobed() bool {
	last := &m.last
	if last.FromOutside() && (last.MPI.Phase == inspect.Finalizing || last.MPI.Phase == inspect.Finalized) {
		return true
	}
	return last.Process != nil && slices.ContainsFunc(last.Process.Calls, func(c inspect.SeenCall) bool { return c.Call.Name == "MPI_Finalize" })
}
