package rules

import (
	"iter"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/inspect/internal/waits/verbs"
)

// This file has the questions about the graph that several rules ask.

// callsOf yields the MPI calls that a rank's threads wait in.
func callsOf(r *waits.Rank) iter.Seq2[*waitgraph.Wait, *mpi.Call] { return waits.Of[*mpi.Call](r) }

// blockersOf yields the needs that hold up those calls.
func blockersOf(r *waits.Rank) iter.Seq[mpi.Need] {
	return func(yield func(mpi.Need) bool) {
		for _, c := range callsOf(r) {
			for _, n := range c.Blockers {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// isGuessed reports whether nothing is known of whom a wait is for.
func isGuessed(w *waitgraph.Wait) bool { return w.Strength == waitgraph.Guessed }

// inCommunication reports whether the stack shows a rank waiting in MPI, before MPI_Finalize.
func inCommunication(r *waits.Rank) bool {
	call := r.Position().Call
	return call != "" && call != "MPI_Finalize" && r.Waited()
}

func waitsOnCQ(r *waits.Rank) bool {
	return waits.Has(r, func(w *verbs.CQWait) bool { return w.HoldsRank })
}

// waitsBelowMPI reports whether the rank waits, and not for a call that some peer has yet to make.
func waitsBelowMPI(r *waits.Rank) bool {
	switch {
	case !r.Stalled():
		return false
	case waitsOnCQ(r):
		return true
	case r.Observed() && len(r.Waits) > 0:
		return r.Phase != inspect.Finalizing && slices.ContainsFunc(r.Waits, func(w *waitgraph.Wait) bool { return len(w.Blockers()) == 0 })
	}
	return r.Waited() && r.Position().Call != "MPI_Finalize"
}

// lateAmong returns the ranks of a party that could act, and are not waiting for any rank.
func (a *analysis) lateAmong(p *waitgraph.Party) (late inspect.RankSet) {
	waitsForRanks := func(w *waitgraph.Wait) bool { return len(w.On) > 0 && w.On[0] != a.Unknown && !w.On[0].IsOutside() }
	for r := range a.Among(p.Ranks) {
		if !r.Dead() && !r.Finished() && (r.Worker != nil || !slices.ContainsFunc(r.Waits, waitsForRanks)) {
			late = append(late, r.Party.Ranks...)
		}
	}
	return late
}

// awaitsFinished returns the parties whose being finished is enough to doom a rank's waits.
func (a *analysis) awaitsFinished(r *waits.Rank) (hopeless []*waitgraph.Party) {
	for _, w := range r.Waits {
		own := slices.DeleteFunc(slices.Clone(w.Blockers()), func(p *waitgraph.Party) bool { return !a.isFinished(p, r) })
		if len(own) == 0 || w.Any && len(own) < len(w.On) {
			return nil
		}
		hopeless = append(hopeless, own...)
	}
	return hopeless
}

func (a *analysis) isFinished(p *waitgraph.Party, waiter *waits.Rank) bool {
	finished := a.Count(p, "finished", (*waits.Rank).Finished)
	// The others that it could hear from may be waiting for the same thing.
	return finished > 0 && (!p.Any || waiter.Party.Doomed() && p.Ranks.Len() == finished+a.Count(p, "awaiting the set", func(r *waits.Rank) bool {
		return len(r.Waits) == 1 && slices.Equal(slices.Compact(slices.Clone(r.Waits[0].Blockers())), []*waitgraph.Party{p})
	}))
}

// collectives yields each collective that some rank waits in, by its first waiter.
func (a *analysis) collectives() iter.Seq2[*mpi.Matcher, *mpi.Collective] {
	return func(yield func(*mpi.Matcher, *mpi.Collective) bool) {
		passed := map[*mpi.Collective]bool{nil: true}
		for r := range a.Seen() {
			for _, call := range callsOf(r) {
				for _, n := range call.Needs {
					if !passed[n.Collective] && !yield(call.Matcher, n.Collective) {
						return
					}
					passed[n.Collective] = true
				}
			}
		}
	}
}

// company returns how many ranks of the job are at a line.
func (a *analysis) company(site inspect.Frame) int {
	if a.atSite == nil {
		a.atSite = map[inspect.Frame]int{}
		for r := range a.Seen() {
			a.atSite[r.Position().Site]++
		}
	}
	return a.atSite[site]
}

// awaitsCollective reports whether a collective holds up one of the ranks.
func (a *analysis) awaitsCollective(ranks inspect.RankSet) bool {
	for r := range a.Among(ranks) {
		for n := range blockersOf(r) {
			if n.Collective != nil {
				return true
			}
		}
	}
	return false
}
