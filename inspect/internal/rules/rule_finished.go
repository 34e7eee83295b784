package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/internal/words"
)

// finishedPeers finds waits for ranks that are in MPI_Finalize, or beyond it.
func finishedPeers(a *analysis) {
	var waiters []int
	var culprits inspect.RankSet
	passed := map[*waitgraph.Party]bool{}
	for r := range a.Seen() {
		if a.explained[r.Number] == proven {
			continue
		}
		for _, t := range a.awaitsFinished(r) {
			waiters = append(waiters, r.Number)
			if passed[t] {
				continue
			}
			passed[t] = true
			for member := range t.Ranks.All() {
				if a.At(member).Finished() {
					culprits = append(culprits, inspect.Span{First: member, Last: member})
				}
			}
		}
	}
	if culprits = culprits.Union(nil); len(culprits) == 0 {
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.PeerFinished, Culprits: culprits}, affected: inspect.NewRankSet(waiters...)}
	f.describe = func(f *finding) {
		first := a.At(culprits[0].First)
		state := words.Agree(culprits, "is", "are") + " in MPI_Finalize" + words.At(first.Position().Site)
		switch {
		case first.Dead():
			state = words.Agree(culprits, "has", "have") + " exited"
		case first.Phase == inspect.Finalized:
			state = words.Agree(culprits, "is", "are") + " past MPI_Finalize"
		}
		waiter := a.At(f.affected[0].First)
		position := waiter.Where(waiter.Waits[0].Waiter.Thread)
		f.Summary = fmt.Sprintf("%s %s, while %s for %s in %s%s.", words.Capital(culprits.Phrase()), state,
			words.Subject(f.affected, "still waits", "still wait"), words.Agree(culprits, "it", "them"), position.Call, words.At(position.Site))
		f.Sites = append(a.sites(culprits), a.sites(f.affected)...)
		f.Advice = "One side makes a call that the other skips. Look for an early exit, an error path, or a loop count that differs between them."
		a.describeAstray(f, f.affected)
		a.describeWaits(f, f.affected)
	}
	a.report(f)
}
