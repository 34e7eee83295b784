package rules

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// finishingPeers finds waits for ranks that have called MPI_Finalize, where a profiler such as Darshan
// keeps them in a call of its own. To the graph that call is like any other, since it may yet end.
func finishingPeers(a *analysis) {
	inFinalize := map[inspect.StackID]bool{}
	for id, stack := range a.Stacks {
		if stack.InProfilersFinalize() {
			inFinalize[id] = true
		}
	}
	finishing := a.Select(func(r *waits.Rank) bool {
		return len(inFinalize) > 0 && !r.Finished() && len(r.Waits) > 0 && r.Party.Doomed() && inFinalize[r.Lead().Stack]
	})
	if len(finishing) == 0 {
		return
	}
	isFinishing := func(r *waits.Rank) bool { return finishing.Contains(r.Number) }
	hasLeft := func(p *waitgraph.Party) bool { return a.Count(p, "finishing", isFinishing) > 0 }
	var culprits inspect.RankSet
	passed := map[*waitgraph.Party]bool{}
	waiters := a.Select(func(r *waits.Rank) (held bool) {
		if r.Rank == nil || isFinishing(r) || r.Finished() || !r.Party.Doomed() {
			return false
		}
		for _, w := range r.Waits {
			for _, p := range slices.DeleteFunc(slices.Clone(w.Blockers()), func(p *waitgraph.Party) bool { return !hasLeft(p) }) {
				// Of those that could each end a wait, one that has left is a bystander while another has not.
				if p.Any && p.Ranks.Without(finishing).Without(r.Party.Ranks).Len() > 0 {
					continue
				}
				if held = true; !passed[p] {
					passed[p], culprits = true, culprits.Union(p.Ranks.Intersect(finishing))
				}
			}
		}
		return held
	})
	if len(waiters) == 0 {
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.PeerFinished, Culprits: culprits}, affected: waiters}
	f.describe = func(f *finding) {
		line := ""
		if places := a.sites(culprits); len(places) == 1 && coverAll(places, culprits) {
			line = words.At(places[0].Frame)
		}
		f.Summary = fmt.Sprintf("%s in MPI_Finalize%s, while %s for %s%s.", words.Capital(words.Subject(culprits, "is", "are")), line,
			words.Subject(waiters, "still waits", "still wait"), words.Agree(culprits, "it", "them"), a.placeOf(waiters, (*waits.Rank).Lead))
		f.Sites, f.Advice = append(a.sites(culprits), a.sites(waiters)...), finishedAdvice
		f.show(culprits[0].First, inspect.StackLayer, uint64(a.At(culprits[0].First).Lead().TID),
			"A profiler wraps MPI_Finalize, and waits there for the other ranks with calls of its own.")
		a.describeAstray(f, waiters)
		a.describeWaits(f, waiters)
	}
	a.report(f)
}
