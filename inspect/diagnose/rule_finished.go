package diagnose

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// finishedPeers finds waits for ranks that are in MPI_Finalize, or beyond it.
func finishedPeers(a *analysis) {
	var waiters []int
	var culprits inspect.RankSet
	passed := map[*target]bool{}
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if r.explained == proven {
			continue
		}
		for _, t := range a.awaitsFinished(r) {
			waiters = append(waiters, rank)
			if passed[t] {
				continue
			}
			passed[t] = true
			for member := range t.ranks.All() {
				if a.ranks[member].finished() {
					culprits = append(culprits, inspect.Span{First: member, Last: member})
				}
			}
		}
	}
	if culprits = culprits.Union(nil); len(culprits) == 0 {
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.PeerFinished, Culprits: culprits}, witnesses: inspect.NewRankSet(waiters...)}
	f.describe = func(f *finding) {
		first := a.at(culprits[0].First)
		state := agree(culprits, "is", "are") + " in MPI_Finalize" + at(a.Position(first.Rank).Site)
		switch {
		case first.dead():
			state = agree(culprits, "has", "have") + " exited"
		case first.MPI.Phase == inspect.Finalized:
			state = agree(culprits, "is", "are") + " past MPI_Finalize"
		}
		waiter := a.at(f.witnesses[0].First)
		position := a.Where(waiter.Rank, waiter.waits[0].thread)
		f.Summary = fmt.Sprintf("%s %s, while %s for %s in %s%s.", capital(culprits.Phrase()), state,
			subject(f.witnesses, "still waits", "still wait"), agree(culprits, "it", "them"), position.Call, at(position.Site))
		f.Sites = append(a.sites(culprits), a.sites(f.witnesses)...)
		f.Advice = "One side makes a call that the other skips. Look for an early exit, an error path, or a loop count that differs between them."
		a.describeAstray(f, f.witnesses)
		a.describeWaits(f, f.witnesses)
	}
	a.report(f)
}

// awaitsFinished returns the targets whose being finished is enough to doom a rank's waits.
func (a *analysis) awaitsFinished(r *rankState) []*target {
	var hopeless []*target
	for _, w := range r.waits {
		var own []*target
		for _, n := range w.blockers {
			if a.isFinished(n.on, w) {
				own = append(own, n.on)
			}
		}
		if len(own) == 0 || w.either && len(own) < len(w.blockers) {
			return nil
		}
		hopeless = append(hopeless, own...)
	}
	return hopeless
}

func (a *analysis) isFinished(t *target, w *wait) bool {
	size := t.ranks.Len()
	finished := size - a.count(t, func(r *rankState) bool { return !r.finished() }, &t.unfinished)
	if !t.any {
		return finished > 0
	}
	// The others that it could hear from may be waiting for the same thing.
	return finished > 0 && w.rank.doomed && finished+a.count(t, func(r *rankState) bool { return r.onlyAwaits(t) }, &t.selfAwaiting) == size
}

func (r *rankState) onlyAwaits(t *target) bool {
	return len(r.waits) == 1 && len(r.waits[0].blockers) > 0 && !slices.ContainsFunc(r.waits[0].blockers, func(n need) bool { return n.on != t })
}
