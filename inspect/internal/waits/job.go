// Package waits is a Snapshot as the sources of Waits and the rules see it. The sources are in the
// packages beneath it, one for each layer.
package waits

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
)

const (
	// LongCall is the age from which a call counts as a wait in a first sample, and from which a call
	// that could in principle finish by itself is taken not to.
	LongCall = time.Second
	// SlowestLink is the bandwidth, in bytes a second, below which a transfer counts as not moving.
	SlowestLink = 50 << 20
)

// Source adds the Waits of one kind to a job, with Rank.Add.
type Source func(*Job)

// Job is one Snapshot with its wait-for graph.
type Job struct {
	*inspect.Snapshot
	*waitgraph.Graph
	ranks  []Rank
	counts map[countKey]int

	locator   *inspect.Locator
	positions map[inspect.Position]*inspect.Position
	latest    *inspect.Position
}

// Read returns the job with the Waits of the sources, and its graph reduced.
func Read(s *inspect.Snapshot, sources ...Source) *Job {
	size := max(s.Job.Size, 0)
	for i := range s.Ranks {
		size = max(size, s.Ranks[i].Rank+1)
	}
	j := &Job{Snapshot: s, Graph: waitgraph.New(size), ranks: make([]Rank, size), counts: map[countKey]int{}}
	j.locator, j.positions, j.latest = s.Locator(), map[inspect.Position]*inspect.Position{}, &inspect.Position{}
	for number := range j.ranks {
		j.ranks[number] = Rank{Job: j, Number: number, Party: j.One(number)}
	}
	for i := range s.Ranks {
		if r := &s.Ranks[i]; r.Rank >= 0 {
			j.ranks[r.Rank].Rank, j.ranks[r.Rank].Phase = r, phaseOf(r)
		}
	}
	for _, source := range sources {
		source(j)
	}
	for number := range j.ranks {
		j.Add(j.ranks[number].ownWait())
	}
	j.Reduce()
	for i, cycle := range j.Cycles {
		for number := range cycle.All() {
			j.ranks[number].Cycle = i + 1
		}
	}
	return j
}

// Size is the number of ranks, seen or not.
func (j *Job) Size() int { return len(j.ranks) }

// At returns a rank, which is empty for a number that is none.
func (j *Job) At(number int) *Rank {
	if number < 0 || number >= len(j.ranks) {
		return &Rank{Job: j, Number: number, Party: j.One(number)}
	}
	return &j.ranks[number]
}

// Seen yields the ranks that the Snapshot holds.
func (j *Job) Seen() iter.Seq[*Rank] { return j.Among(j.Everyone()) }

// Among yields those of a set.
func (j *Job) Among(set inspect.RankSet) iter.Seq[*Rank] {
	return func(yield func(*Rank) bool) {
		for number := range j.Within(set).All() {
			if r := &j.ranks[number]; r.Rank != nil && !yield(r) {
				return
			}
		}
	}
}

// Select returns the ranks that were seen, and for which a condition holds.
func (j *Job) Select(holds func(*Rank) bool) inspect.RankSet {
	var ranks inspect.RankSet
	for r := range j.Seen() {
		if holds(r) {
			ranks = Extend(ranks, r.Number)
		}
	}
	return ranks
}

// Extend adds a rank that is no lower than any in the set.
func Extend(set inspect.RankSet, rank int) inspect.RankSet {
	if n := len(set); n > 0 && rank <= set[n-1].Last+1 {
		set[n-1].Last = rank
		return set
	}
	return append(set, inspect.Span{First: rank, Last: rank})
}

type countKey struct {
	*waitgraph.Party
	condition string
}

// Count returns for how many of a party's ranks a condition holds. For a set, which many waits may
// share, the answer is remembered under the condition's name.
func (j *Job) Count(p *waitgraph.Party, condition string, holds func(*Rank) bool) int {
	count, shared := 0, p.Ranks.Len() > 1
	if shared {
		if count, known := j.counts[countKey{p, condition}]; known {
			return count
		}
	}
	for number := range p.Ranks.All() {
		if holds(&j.ranks[number]) {
			count++
		}
	}
	if shared {
		j.counts[countKey{p, condition}] = count
	}
	return count
}

// Doubt says what may yet free a party. It is empty for one that is stuck.
func (j *Job) Doubt(p *waitgraph.Party) string {
	free := p.FreedBy()
	switch {
	case free == nil:
		return ""
	case free.Doubt() != "" || free.Thread == nil:
		return cmp.Or(free.Doubt(), "a transfer may still complete by itself")
	}
	r := j.At(free.Rank)
	if free.Thread == &r.Threads[0] && len(r.Waits) == 0 {
		return fmt.Sprintf("rank %d %s, and may go on", r.Number, r.Doing(free.Thread))
	}
	return fmt.Sprintf("thread %d of rank %d %s, and may yet call MPI", free.Thread.TID, r.Number, r.Doing(free.Thread))
}

// Of yields the Waits of a rank's threads whose Reason has the type R.
func Of[R any](r *Rank) iter.Seq2[*waitgraph.Wait, R] {
	return func(yield func(*waitgraph.Wait, R) bool) {
		for _, thread := range r.threads {
			for i := 0; thread != nil && i < len(thread.Waits); i++ {
				if reason, is := thread.Waits[i].Reason.(R); is && !yield(thread.Waits[i], reason) {
					return
				}
			}
		}
	}
}

// Has reports whether a condition holds for one of those Reasons.
func Has[R any](r *Rank, holds func(R) bool) bool {
	for _, reason := range Of[R](r) {
		if holds(reason) {
			return true
		}
	}
	return false
}

// phaseOf goes by the calls on the stacks where there is no probe.
func phaseOf(r *inspect.Rank) (phase inspect.Phase) {
	if r.MPI != nil {
		phase = r.MPI.Phase
	}
	for i := 0; r.Process != nil && i < len(r.Process.Calls); i++ {
		switch name := r.Process.Calls[i].Call.Name; {
		case slices.Contains([]string{"MPI_Init", "MPI_Init_thread"}, name):
			phase = inspect.Initializing
		case name == "MPI_Finalize":
			phase = inspect.Finalizing
		case phase == "":
			phase = inspect.Initialized
		}
	}
	return phase
}
