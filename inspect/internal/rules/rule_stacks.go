package rules

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// mismatchesOnStacks finds what stacks alone give away: ranks in different collectives, and the odd rank
// out among some that wait for nobody knows whom.
func mismatchesOnStacks(a *analysis) {
	var found []finding
	for _, c := range a.collectives() {
		if choices := a.seenChoices(c); len(choices) > 1 {
			f := a.mismatch(choices, c.Inside.Ranks, nil)
			describe := f.describe
			f.describe = func(f *finding) {
				describe(f)
				describeEarlyLeave(f, c)
			}
			found = append(found, f)
		}
	}
	for _, cycle := range a.Cycles {
		if f, is := a.oddRankOut(cycle); is {
			found = append(found, f)
		}
	}
	a.report(found...)
}

// describeEarlyLeave warns that a lone root may be right, since stacks do not show what the others called before.
func describeEarlyLeave(f *finding, c *mpi.Collective) {
	for _, v := range c.Variants {
		gathers := v.Call == "MPI_Reduce" || strings.HasPrefix(v.Call, "MPI_Gather")
		if gathers && len(v.Ranks) == 1 && v.Root == v.Ranks[0] && f.Culprits.Len() == 1 && f.Culprits.Contains(v.Root) {
			f.say("The others may have been through %s, which only its root must wait in. Then one of them left it out, or gave another root. The probe would tell.", v.Call)
		}
	}
}

// seenChoices returns the variants of an uncounted collective, unless one only waits for a rank that is late.
func (a *analysis) seenChoices(c *mpi.Collective) []choice {
	if c.Ordinal != 0 || len(c.Variants) < 2 || slices.ContainsFunc(c.Waiters, func(rank int) bool { return !a.One(rank).Doomed() }) ||
		!slices.ContainsFunc(a.Cycles, func(cycle inspect.RankSet) bool { return len(cycle.Without(c.Inside.Ranks)) == 0 }) {
		return nil
	}
	choices := choicesOf(c)
	// The ranks that have finished must have been through a call that let them leave.
	if early := slices.DeleteFunc(slices.Clone(c.Variants), func(v *mpi.Variant) bool { return !v.CanLeaveEarly() }); len(early) == 1 {
		through := &choices[slices.Index(c.Variants, early[0])]
		through.ranks = through.ranks.Union(a.Select((*waits.Rank).Finished).Intersect(c.Absent))
	}
	return choices
}

// oddRankOut blames the one rank of a cycle that is not in a collective, where its peer is unknown.
func (a *analysis) oddRankOut(cycle inspect.RankSet) (finding, bool) {
	var loose []int
	for rank := range cycle.All() {
		for _, w := range a.At(rank).Waits {
			if c, inMPI := w.Reason.(*mpi.Call); isGuessed(w) {
				loose = append(loose, rank)
			} else if !inMPI || len(c.Blockers) != 1 || c.Blockers[0].Collective == nil {
				return finding{}, false
			}
		}
	}
	if len(loose) != 1 || cycle.Len() < 3 {
		return finding{}, false
	}
	odd := inspect.NewRankSet(loose...)
	f := finding{Finding: inspect.Finding{Kind: inspect.Deadlock, Culprits: odd}, affected: cycle}
	f.describe = func(f *finding) {
		r, others := a.At(loose[0]), cycle.Without(odd)
		f.Summary = fmt.Sprintf("Rank %d %s, while %s for it in a collective.", loose[0], r.Doing(r.Waits[0].Waiter.Thread), words.Subject(others, "waits", "wait"))
		a.describeGroups(f, others)
		f.say("Whom rank %d waits for cannot be seen without the probe.", loose[0])
		f.Sites = append(a.sites(odd), a.sites(others)...)
		f.Advice = a.deadlockAdvice(cycle)
	}
	return f, true
}
