package rules

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// decidingLateRanks returns the ranks that are still on their way to the collectives of a stuck cycle,
// if their arrival could change which choice is the odd one.
func (a *analysis) decidingLateRanks(cycle inspect.RankSet, choices []choice, collectives []*mpi.Collective) inspect.RankSet {
	if !a.One(cycle[0].First).Stuck() {
		return nil
	}
	var fromAny inspect.RankSet
	fromAll := collectives[0].Absent
	for _, c := range collectives {
		fromAny, fromAll = append(fromAny, c.Absent...), fromAll.Intersect(c.Absent)
	}
	var sizes []int
	for _, c := range choices {
		sizes = append(sizes, c.ranks.Len())
	}
	slices.Sort(sizes)
	// Only a member of every communicator can join either side, but any rank can break a tie.
	lead, absent := sizes[len(sizes)-1]-sizes[len(sizes)-2], fromAll
	if lead == 0 {
		absent = fromAny.Union(nil)
	}
	var late inspect.RankSet
	for r := range a.Among(absent) {
		if !r.Party.Doomed() && !r.Finished() {
			late = waits.Extend(late, r.Number)
		}
	}
	if late.Len() < lead {
		return nil
	}
	return late
}

// withholdBlame leaves a mismatch proven, but with no culprit and no line at fault.
func withholdBlame(f *finding, late inspect.RankSet) {
	describe := f.describe
	f.Culprits = nil
	f.describe = func(f *finding) {
		f.say("Which side is at fault is not known while %s on the way to these calls.", words.Subject(late, "is still", "are still"))
		describe(f)
		f.Origin = nil
	}
}
