package diagnose

import (
	"fmt"
	"maps"
	"slices"

	"mpistuck/inspect"
)

// divergentStacks finds what stacks alone give away: ranks in different collectives, and the odd rank
// out among some that wait for nobody knows whom.
func divergentStacks(a *analysis) {
	sleepsUnderVerbs(a)
	var found []finding
	meetings := slices.DeleteFunc(slices.Collect(maps.Values(a.collectives.byKey)), func(m *meeting) bool { return m.ordinal != 0 || len(m.sides) < 2 })
	slices.SortFunc(meetings, func(x, y *meeting) int { return x.waiters[0] - y.waiters[0] })
	for _, m := range meetings {
		if factions := a.seenFactions(m); len(factions) > 1 {
			found = append(found, a.mismatch(factions, m.inside.ranks, nil))
		}
	}
	for _, cycle := range a.cycles {
		if f, is := a.oddRankOut(cycle); is {
			found = append(found, f)
		}
	}
	a.report(found...)
}

// seenFactions returns the sides of a meeting, unless one of them only waits for a rank that is late.
func (a *analysis) seenFactions(m *meeting) []faction {
	if slices.ContainsFunc(m.waiters, func(rank int) bool { return !a.ranks[rank].doomed }) {
		return nil
	}
	if !slices.ContainsFunc(m.waiters, func(rank int) bool {
		return a.ranks[rank].cycle != 0 && a.inCollectivesOnly(a.cycles[a.ranks[rank].cycle-1], m)
	}) {
		return nil
	}
	factions := a.factionsOf(m)
	// The ranks that have finished must have been through a call that let them leave.
	early := slices.DeleteFunc(slices.Clone(m.sides), func(s *side) bool { return !canLeaveEarly(s.call) })
	if len(early) == 1 {
		through := &factions[slices.Index(m.sides, early[0])]
		through.ranks = through.ranks.Union(a.where(func(r *rankState) bool { return r.finished() && m.absent.Contains(r.Rank.Rank) }))
	}
	return factions
}

func (a *analysis) inCollectivesOnly(cycle inspect.RankSet, m *meeting) bool {
	return len(cycle.Without(m.inside.ranks)) == 0
}

// isLoose reports whether nothing is known of whom a wait is for.
func (w *wait) isLoose() bool {
	seen := w.rank.SeenCall(w.thread.TID)
	return seen != nil && len(seen.Awaits) == 0 && w.rank.MPI.Phase == inspect.Initialized
}

// oddRankOut blames the one rank of a cycle that is not in a collective, where its peer is unknown.
func (a *analysis) oddRankOut(cycle inspect.RankSet) (finding, bool) {
	var loose []int
	for rank := range cycle.All() {
		for _, w := range a.ranks[rank].waits {
			if w.isLoose() {
				loose = append(loose, rank)
			} else if len(w.blockers) != 1 || w.blockers[0].request == nil || w.blockers[0].request.Op != inspect.Collective {
				return finding{}, false
			}
		}
	}
	if len(loose) != 1 || cycle.Len() < 3 {
		return finding{}, false
	}
	odd := inspect.NewRankSet(loose...)
	f := finding{Finding: inspect.Finding{Kind: inspect.Deadlock, Culprits: odd}, witnesses: cycle}
	f.describe = func(f *finding) {
		r, others := a.at(loose[0]), cycle.Without(odd)
		f.Summary = fmt.Sprintf("Rank %d %s, while %s for it in a collective.", loose[0], a.doing(r, r.waits[0].thread), subject(others, "waits", "wait"))
		a.describeGroups(f, others)
		f.say("Whom rank %d waits for cannot be seen without the probe.", loose[0])
		f.Sites = append(a.sites(odd), a.sites(others)...)
		f.Advice = a.deadlockAdvice(cycle)
	}
	return f, true
}
