package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

// unreachableRanks finds waits for ranks that were not seen. The node that does not answer
// mpistuck often does not answer its peers either.
func unreachableRanks(a *analysis) {
	var found []finding
	for _, node := range a.Unreachable {
		var awaited []int
		for rank := range a.Within(node.Ranks).All() {
			if a.IsAwaited(rank) && a.At(rank).Rank == nil {
				awaited = append(awaited, rank)
			}
		}
		culprits := inspect.NewRankSet(awaited...)
		if len(culprits) == 0 {
			continue
		}
		f := finding{
			Finding:  inspect.Finding{Kind: inspect.RankUnreachable, Culprits: culprits},
			affected: a.DirectWaiters(culprits), doubt: "a rank that was not seen proves nothing",
		}
		f.describe = func(f *finding) {
			f.Summary = fmt.Sprintf("%s for %s on %s, which mpistuck could not see.", words.Capital(words.Subject(f.affected, "waits", "wait")), culprits.Phrase(), node.Host)
			f.say("%s: %s.", node.Host, node.Why)
			a.describeWaits(f, f.affected)
			f.Advice = "Check whether that node is alive, and run mpistuck on it."
		}
		found = append(found, f)
	}
	a.report(found...)
}
