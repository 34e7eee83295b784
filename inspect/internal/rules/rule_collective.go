package rules

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

const collectiveAdvice = "Every member of a communicator must call the same collectives in the same order, with the same " +
	"root and size. Look for a branch, an early return or a loop count that depends on the rank."

// choice is the ranks that entered one collective in one way.
type choice struct {
	ranks inspect.RankSet
	call  string
	what  string // what sets it apart, if not the call
	like  string // the same, in words that fit every part of a split communicator
	site  inspect.Frame
	stack inspect.StackID // from which it was called, if the probe has kept that
	// elsewhere says that site is only that of the most of them.
	elsewhere bool
	// counted is the calling context under which the probe counts it, for a choice in a cycle.
	counted inspect.StackID
	// pointToPoint says that the call is a send or a receive, made in place of a collective.
	pointToPoint bool
}

// collectiveMismatches finds ranks that disagree about which collective comes next.
func collectiveMismatches(a *analysis) {
	var found []finding
	for m, c := range a.collectives() {
		if disputed := a.mismatchBehind(m, c); disputed != nil {
			found = append(found, a.mismatch(choicesOf(disputed), inspect.NewRankSet(c.Waiters...), disputed))
		}
	}
	for _, cycle := range a.Cycles {
		if choices, collectives := a.choicesIn(cycle); len(choices) > 1 {
			f := a.mismatch(choices, cycle, nil)
			if late := a.decidingLateRanks(cycle, choices, collectives); len(late) > 0 {
				withholdBlame(&f, late)
			}
			found = append(found, f)
		}
	}
	a.report(found...)
}

// mismatchBehind returns the disagreement that explains the waits in a collective. Sizes that differ
// and earlier disagreements often pass unnoticed, so they count only where nobody is just late.
func (a *analysis) mismatchBehind(m *mpi.Matcher, c *mpi.Collective) *mpi.Collective {
	if c.Ordinal == 0 {
		return nil
	}
	hopeless := len(c.Absent) == 0 || a.At(c.Waiters[0]).Party.Doomed()
	callsDiffer := slices.ContainsFunc(c.Variants, func(s *mpi.Variant) bool { return s.Call != c.Variants[0].Call || s.Root != c.Variants[0].Root })
	if hopeless || callsDiffer {
		earlier := m.EarlierMismatch(c)
		if earlier != nil && (len(c.Variants) > 1 || len(c.Absent) == 0 || a.Count(a.AllOf(c.Absent), "finished", (*waits.Rank).Finished) > 0) {
			return earlier
		}
	}
	if callsDiffer || hopeless && len(c.Variants) > 1 {
		return c
	}
	return nil
}

func choicesOf(c *mpi.Collective) []choice {
	var choices []choice
	for _, s := range c.Variants {
		f := choice{ranks: inspect.NewRankSet(s.Ranks...), call: s.Call, site: s.Site, stack: s.Stack, elsewhere: s.Elsewhere}
		switch {
		case slices.ContainsFunc(c.Variants, func(other *mpi.Variant) bool { return other.Call == s.Call && other.Root != s.Root }):
			f.what = " with root " + inspect.PeerName(s.Root)
		case slices.ContainsFunc(c.Variants, func(other *mpi.Variant) bool { return other.Call == s.Call && other != s }):
			f.what = fmt.Sprintf(" with %d bytes", s.Bytes)
		}
		choices = append(choices, f)
	}
	return choices
}

// choicesIn splits a cycle by collective, if it consists of nothing else.
func (a *analysis) choicesIn(cycle inspect.RankSet) ([]choice, []*mpi.Collective) {
	if !a.awaitsCollective(cycle) {
		return nil, nil
	}
	var choices []choice
	var collectives []*mpi.Collective
	var messages []message
	seen := map[*mpi.Collective]bool{}
	for r := range a.Among(cycle) {
		if slices.ContainsFunc(r.Waits, func(w *waitgraph.Wait) bool { _, inMPI := w.Reason.(*mpi.Call); return !inMPI && len(w.Blockers()) > 0 }) {
			return nil, nil
		}
		for n := range blockersOf(r) {
			switch {
			case n.Request == nil:
				return nil, nil
			case n.Collective == nil:
				messages = append(messages, message{r.Number, n.Request})
			case !seen[n.Collective]:
				seen[n.Collective], collectives = true, append(collectives, n.Collective)
				choices = append(choices, a.choiceAt(n.Collective, n.Request))
			}
		}
	}
	if !addMessageOwners(choices, collectives, messages) {
		return nil, nil
	}
	if len(choices) != 2 {
		return mergeChoices(choices), collectives
	}
	if choices[0].what == choices[1].what && collectives[0].Comm != collectives[1].Comm {
		fewer := &choices[0]
		if choices[1].ranks.Len() < fewer.ranks.Len() {
			fewer = &choices[1]
		}
		fewer.what = " on another communicator"
	}
	// Only the members of both communicators had a choice.
	for i := range choices {
		other := a.Comms[collectives[1-i].Comm]
		if chose := choices[i].ranks.Intersect(other.Members); !other.Foreign && len(chose) > 0 {
			choices[i].ranks = chose
		}
	}
	return choices, collectives
}

func (a *analysis) choiceAt(c *mpi.Collective, request *inspect.Request) choice {
	f := choice{ranks: inspect.NewRankSet(c.Waiters...), call: request.Call, site: request.Site}
	if len(c.Variants) == 1 {
		f.counted = c.Variants[0].Stack
	}
	if comm := a.Comms[c.Comm]; comm.Origin != f.call || comm.Site != f.site { // or the call is still making it
		f.what, f.like = " on "+a.CommName(c.Comm), " on "+comm.Name
		if comm.Name == "" {
			f.like = " on a " + string(comm.Kind) + " from " + comm.Origin + words.At(comm.Site)
		}
		// Where it was made cannot be seen, but the parts of one split have the same form.
		if comm.Name == "" && comm.Site == (inspect.Frame{}) && len(comm.Members) > 0 {
			f.like = fmt.Sprintf(" on a %s of %d ranks", comm.Kind, comm.Members.Len())
			if len(comm.Members) > 1 {
				f.like += " that are not neighbours"
			}
		}
	}
	return f
}

type message struct {
	rank int
	*inspect.Request
}

// addMessageOwners adds the owner of each message to the choice that has its line and communicator, and reports
// whether all had one. That is how a library builds a collective of its own, as mpi4py does for objects.
func addMessageOwners(choices []choice, collectives []*mpi.Collective, messages []message) bool {
	type place struct {
		comm inspect.CommID
		site inspect.Frame
	}
	byPlace, owners := map[place]int{}, make([][]int, len(choices))
	for i, f := range choices {
		byPlace[place{collectives[i].Comm, f.site}] = i
	}
	for _, m := range messages {
		i, found := byPlace[place{m.Comm, m.Site}]
		if !found || m.Site.Line == 0 {
			return false
		}
		owners[i] = append(owners[i], m.rank)
	}
	for i := range choices {
		choices[i].ranks = choices[i].ranks.Union(inspect.NewRankSet(owners[i]...))
	}
	return true
}

// mergeChoices joins those that made the same choice, each in its own part of a split communicator.
func mergeChoices(choices []choice) []choice {
	type likeness struct {
		call, like string
		site       inspect.Frame
	}
	var merged []choice
	index := map[likeness]int{}
	for _, f := range choices {
		key := likeness{f.call, f.like, f.site}
		if i, seen := index[key]; seen {
			merged[i].ranks, merged[i].what = append(merged[i].ranks, f.ranks...), f.like
		} else {
			index[key], merged = len(merged), append(merged, f)
		}
	}
	if len(merged) < 2 {
		return choices
	}
	for i := range merged {
		merged[i].ranks = merged[i].ranks.Union(nil)
	}
	return merged
}

// mismatch blames all but the largest choice, or all of them if none is largest.
func (a *analysis) mismatch(choices []choice, affected inspect.RankSet, disputed *mpi.Collective) finding {
	company := func(c choice) int { return a.company(a.At(c.ranks[0].First).Position().Site) }
	compare := func(x, y choice) int {
		// Between a part of the job and the whole, the ranks that had no choice show which line is the usual one.
		if x.ranks.Len() == y.ranks.Len() && disputed == nil {
			return company(x) - company(y)
		}
		return x.ranks.Len() - y.ranks.Len()
	}
	slices.SortStableFunc(choices, compare)
	// On a tie of several, the earliest line holds up the rest.
	for i := 1; len(choices) > 2 && i < min(len(choices), mostLines) && compare(choices[0], choices[i]) == 0; i++ {
		if x, y := a.At(choices[i].ranks[0].First), a.At(choices[0].ranks[0].First); precedes(x.Stack(x.Lead()), y.Stack(y.Lead())) {
			choices[0], choices[i] = choices[i], choices[0]
		}
	}
	blamed := choices
	if last := len(choices) - 1; compare(choices[last], choices[last-1]) > 0 && !a.mayHaveSkipped(choices[last], choices[last-1]) {
		blamed = choices[:last]
		if astray := slices.DeleteFunc(slices.Clone(blamed), func(c choice) bool { return a.isOnTheWay(c, choices[last]) }); len(astray) > 0 {
			blamed = astray
		}
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.CollectiveMismatch, Advice: collectiveAdvice}, affected: affected}
	for _, side := range blamed {
		f.Culprits = append(f.Culprits, side.ranks...)
	}
	f.Culprits = f.Culprits.Union(nil)
	f.describe = func(f *finding) {
		shown := slices.Clone(blamed[:min(len(blamed), len(choices)-1, mostLines)])
		var clauses []string
		var sides []choice
		for _, side := range append(shown, choices[len(choices)-1]) {
			var under string
			if side.stack == 0 || side.site.Line == 0 {
				a.locate(&side)
			}
			if side.elsewhere {
				side.what = " or another line" + side.what
			}
			if _, api := a.Stacks[side.stack].OwnCall(); api != "" && api != side.call {
				under = " under " + api
			}
			clauses, sides = append(clauses, side.ranks.Phrase()+" entered "+side.call+under+words.At(side.site)+side.what), append(sides, side)
			f.Sites = append(f.Sites, inspect.Site{Ranks: side.ranks, Call: side.call, Frame: side.site})
		}
		f.Summary = words.Capital(strings.Join(clauses[:len(clauses)-1], ", ")) + ", while " + clauses[len(clauses)-1] + "."
		f.Origin = a.originOfMismatch(sides[0], sides[len(sides)-1], disputed)
		if disputed != nil {
			f.show(f.Culprits[0].First, inspect.MPILayer, 0, "For each of them it is collective number %d on %s.", disputed.Ordinal, a.CommName(disputed.Comm))
			if len(disputed.Absent) > 0 {
				f.say("%s not reached it.", words.Capital(words.Subject(disputed.Absent, "has", "have")))
			}
			a.describeGroups(f, f.Culprits.Without(f.affected))
		}
		a.describeWaits(f, f.affected)
	}
	return f
}

// locate takes a choice's line from the stacks of the ranks that are still in its call.
func (a *analysis) locate(c *choice) {
	places := slices.DeleteFunc(a.sites(c.ranks), func(s inspect.Site) bool { return s.Call != c.call })
	if len(places) > 0 {
		r := a.At(slices.MaxFunc(places, func(x, y inspect.Site) int { return x.Ranks.Len() - y.Ranks.Len() }).Ranks[0].First)
		c.site, c.stack, c.elsewhere = r.Position().Site, r.Lead().Stack, len(places) > 1
	}
}

// originOfMismatch is the minority's call, unless they have gone past the majority's without making it.
func (a *analysis) originOfMismatch(few, many choice, c *mpi.Collective) *inspect.OwnLine {
	// In a loop, the others may only be in its next round.
	inLoop := func(side choice) bool {
		state := a.At(few.ranks[0].First).CommState(c.Comm)
		return state != nil && slices.ContainsFunc(state.Callers, func(caller inspect.Caller) bool { return caller.Stack == side.stack && caller.First < c.Ordinal })
	}
	isPast := !few.pointToPoint && precedes(a.Stacks[many.stack], a.Stacks[few.stack]) && (c == nil || inLoop(few) || !inLoop(many))
	if few.ranks.Len() < many.ranks.Len() && (isPast || a.hasLapped(few, many)) {
		skipped := originOn(few.ranks, a.Stacks[many.stack], many.site, many.call)
		if skipped != nil {
			skipped.Skipped = true
		}
		return skipped
	}
	return originOn(few.ranks, a.Stacks[few.stack], few.site, few.call)
}
