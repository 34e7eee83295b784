package rules

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// stragglers finds the ranks at the end of the chains of waits: awaited, and not waiting in MPI.
func stragglers(a *analysis) {
	var waiters, matched []int
	var culprits inspect.RankSet
	late := map[*waitgraph.Party]bool{}
	for r := range a.Seen() {
		if a.explained[r.Number] != unexplained || r.Party.Doomed() && !r.Finished() {
			continue
		}
		for _, w := range r.Waits {
			c, inMPI := w.Reason.(*mpi.Call)
			for i, p := range w.On {
				if _, seen := late[p]; !seen {
					found := a.lateAmong(p)
					culprits, late[p] = append(culprits, found...), len(found) > 0
				}
				isMatched := inMPI && c.Shown[i].State == mpi.Matched
				if late[p] && (!isMatched || c.PeerOwesHalf(c.Shown[i])) {
					if waiters = append(waiters, r.Number); isMatched && c.Shown[i].Request != nil {
						matched = append(matched, r.Number)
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
		Finding:  inspect.Finding{Kind: inspect.Straggler, Culprits: culprits},
		affected: inspect.NewRankSet(waiters...), doubt: "a rank that is not blocked in MPI may go on at any moment",
	}
	f.describe = func(f *finding) {
		first := a.At(culprits[0].First)
		f.Summary = fmt.Sprintf("%s for %s", words.Capital(words.Subject(f.affected, "waits", "wait")), culprits.Phrase())
		switch alike := len(a.groups(culprits)) == 1; {
		case alike && first.Worker != nil:
			f.Summary = fmt.Sprintf("%s in MPI for another thread of %s, which %s", words.Capital(words.Subject(f.affected, "waits", "wait")), culprits.Phrase(), first.Doing(first.Worker))
		case alike:
			f.Summary += fmt.Sprintf(", which %s %s", words.Agree(culprits, "is", "are"), waits.Whereabouts(first.Position(), first.Lead()))
		}
		f.Summary += "."
		a.describeGroups(f, culprits)
		if first.Trend.Quiet > 0 {
			who, lead := fmt.Sprint("Rank ", first.Number), leadOf(first)
			if slices.ContainsFunc(first.Threads, func(t inspect.Thread) bool { return t.TID != lead.TID && first.IsProgramThread(&t) }) {
				who = fmt.Sprintf("Thread %d of rank %d", lead.TID, first.Number)
			}
			f.show(first.Number, inspect.ProgressLayer, 0, "%s used %.0f%% of a core, and completed no communication in the %s that it was watched.",
				who, 100*lead.Trend.CPU, words.Span(first.Trend.Quiet))
		}
		a.describeWaits(f, f.affected)
		if ranks := inspect.NewRankSet(matched...); len(ranks) > 0 {
			f.say("%s no matching call. MPI may move the data only once %s it.", words.Capital(words.Subject(ranks, "lacks", "lack")), words.Subject(culprits, "drives", "drive"))
		}
		f.Advice = "It may only be slow. Look again later, with a --window of several steps: if its stack has not moved, read the code there for an endless loop or a wait on a file, a pipe or a lock."
		if cause, shared := a.sharedCause(culprits); shared && first.Worker == nil {
			f.Summary = fmt.Sprintf("%s for %s.", words.Capital(words.Subject(f.affected, "waits", "wait")), culprits.Phrase())
			a.lead(f, first, leadOf(first), cause)
		}
	}
	a.report(f)
}
