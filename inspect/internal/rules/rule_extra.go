package rules

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// extraCollectives finds a rank that is in a collective from a line of its own, which pairs with the
// others' next call from the usual line. Those that it has left waiting for a message never get there.
func extraCollectives(a *analysis) {
	var found []finding
	for _, c := range a.collectives() {
		if c.Ordinal == 0 || len(c.Absent) == 0 || len(c.Variants) != 1 || len(c.Waiters) < 2 || !a.One(c.Waiters[0]).Doomed() {
			continue
		}
		if r, line, usual := a.intruder(c); r != nil && len(a.DirectWaiters(r.Party.Ranks).Intersect(c.Absent)) > 0 {
			found = append(found, a.extra(c, r, line, usual))
		}
	}
	a.report(found...)
}

// intruder returns the one waiter whose calling context no other member has ever used, if it has used
// that of the other waiters. A root with a line of its own has not.
func (a *analysis) intruder(c *mpi.Collective) (found *waits.Rank, line, usual inspect.StackID) {
	byContext := map[inspect.StackID][]int{}
	for _, rank := range c.Waiters {
		state := a.At(rank).CommState(c.Comm)
		if state == nil || state.Entered != c.Ordinal || len(state.Recent) == 0 {
			return nil, 0, 0
		}
		context := state.Recent[len(state.Recent)-1].Stack
		byContext[context] = append(byContext[context], rank)
	}
	if len(byContext) != 2 {
		return nil, 0, 0
	}
	uses := func(r *waits.Rank, context inspect.StackID) bool {
		state := r.CommState(c.Comm)
		return state == nil || slices.ContainsFunc(state.Callers, func(caller inspect.Caller) bool { return caller.Stack == context })
	}
	for line, ranks := range byContext {
		for usual := range byContext {
			r := a.At(ranks[0])
			if len(ranks) == 1 && a.ownPart(line) != a.ownPart(usual) && uses(r, usual) &&
				!slices.ContainsFunc(slices.Collect(a.Among(a.Comms[c.Comm].Members)), func(other *waits.Rank) bool { return other != r && uses(other, line) }) {
				return r, line, usual
			}
		}
	}
	return nil, 0, 0
}

func (a *analysis) extra(c *mpi.Collective, r *waits.Rank, line, usual inspect.StackID) finding {
	waiters := inspect.NewRankSet(c.Waiters...)
	f := finding{Finding: inspect.Finding{Kind: inspect.CollectiveMismatch, Culprits: r.Party.Ranks, Advice: collectiveAdvice}, affected: waiters}
	f.describe = func(f *finding) {
		callers, call := callersOf(r), c.Variants[0].Call
		stack := a.apart(line, callers)
		_, site := stack.MPICall()
		_, theirs := a.apart(usual, callers).MPICall()
		if f.Origin = originOn(f.Culprits, stack, site, call); f.Origin != nil {
			call = f.Origin.API
		}
		others := waiters.Without(f.Culprits)
		f.Summary = fmt.Sprintf("Rank %d called %s%s, and no other rank did. It pairs with the call that %s%s.", r.Number, call, words.At(site),
			words.Subject(others, "makes", "make"), words.At(theirs))
		f.Sites = append([]inspect.Site{{Ranks: f.Culprits, Call: c.Variants[0].Call, Frame: site}}, a.sites(c.Absent)...)
		a.describeWaits(f, waiters.Union(c.Absent))
	}
	return f
}
