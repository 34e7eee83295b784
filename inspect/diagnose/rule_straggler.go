package diagnose

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// stragglers finds the ranks at the end of the chains of waits: awaited, and not waiting in MPI.
func stragglers(a *analysis) {
	var waiters, matched []int
	var culprits inspect.RankSet
	late := map[*target]bool{}
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if r.explained != unexplained || r.doomed && !r.finished() {
			continue
		}
		for _, w := range r.waits {
			for _, n := range w.shown() {
				if _, seen := late[n.on]; !seen {
					found := a.lateAmong(n.on)
					culprits, late[n.on] = append(culprits, found...), len(found) > 0
				}
				if late[n.on] && (n.strength != moving || a.owesHalf(w, n)) {
					if waiters = append(waiters, rank); n.strength == moving && n.request != nil {
						matched = append(matched, rank)
					}
				}
			}
		}
	}
	if len(waiters) == 0 {
		return
	}
	culprits = culprits.Union(nil)
	f := finding{
		Finding:   inspect.Finding{Kind: inspect.Straggler, Culprits: culprits},
		witnesses: inspect.NewRankSet(waiters...), doubt: "a rank that is not blocked in MPI may go on at any moment",
	}
	f.describe = func(f *finding) {
		first := a.at(culprits[0].First)
		f.Summary = fmt.Sprintf("%s for %s", capital(subject(f.witnesses, "waits", "wait")), culprits.Phrase())
		switch alike := len(a.groups(culprits)) == 1; {
		case alike && first.worker != nil:
			f.Summary = fmt.Sprintf("%s in MPI for another thread of %s, which %s", capital(subject(f.witnesses, "waits", "wait")), culprits.Phrase(), a.doing(first, first.worker))
		case alike:
			f.Summary += fmt.Sprintf(", which %s %s", agree(culprits, "is", "are"), whereabouts(a.Position(first.Rank), a.Lead(first.Rank)))
		}
		f.Summary += "."
		a.describeGroups(f, culprits)
		if first.Trend.Quiet > 0 {
			f.show(first.Rank.Rank, inspect.ProgressLayer, 0, "Rank %d used %.0f%% of a core, and completed no communication in the %s that it was watched.",
				first.Rank.Rank, 100*a.lead(first).Trend.CPU, span(first.Trend.Quiet))
		}
		a.describeWaits(f, f.witnesses)
		if ranks := inspect.NewRankSet(matched...); len(ranks) > 0 {
			f.say("%s no matching call. MPI may move the data only once %s it.", capital(subject(ranks, "lacks", "lack")), subject(culprits, "drives", "drive"))
		}
		f.Advice = "It may only be slow. Look again later: if its stack has not moved, read the code there for an endless loop or a wait on a file, a pipe or a lock."
	}
	a.report(f)
}

func (a *analysis) lateAmong(t *target) inspect.RankSet {
	var late inspect.RankSet
	for rank := range t.ranks.All() {
		r := &a.ranks[rank]
		if r.Rank != nil && !r.dead() && !r.finished() && (r.worker != nil || !slices.ContainsFunc(r.waits, func(w *wait) bool { return len(w.shown()) > 0 })) {
			late = append(late, inspect.Span{First: rank, Last: rank})
		}
	}
	return late
}
