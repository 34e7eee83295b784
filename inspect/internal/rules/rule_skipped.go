package rules

import (
	"fmt"
	"hash/maphash"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/divergence"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// skippedCollectives finds ranks that left out a collective on a part of the job, such as a row. Within
// the part that looks the same as an extra call by the others, so the ranks of the other parts decide.
func skippedCollectives(a *analysis) {
	var found []finding
	var all *paths
	for _, c := range a.collectives() {
		members := a.Comms[c.Comm].Members
		if c.Ordinal == 0 || len(c.Absent) == 0 || len(c.Variants) != 1 || members.Len() == a.Size() || !a.One(c.Waiters[0]).Doomed() {
			continue
		}
		if all == nil {
			all = a.pathsOfAll()
		}
		if skippers, witnesses := all.whoSkipped(c); len(skippers) > 0 {
			found = append(found, a.skipped(c, skippers, witnesses))
		}
	}
	a.report(found...)
}

// path is how a rank came to the call that it is doomed in.
type path struct {
	at divergence.Place
	// calls sums a hash of the place of each of its collectives, on whichever communicator.
	calls uint64
}

type paths struct {
	*analysis
	seed   maphash.Seed
	byRank map[int]path
	takers map[path]inspect.RankSet
}

func (a *analysis) pathsOfAll() *paths {
	p := &paths{a, maphash.MakeSeed(), map[int]path{}, map[path]inspect.RankSet{}}
	for r := range a.Seen() {
		if !r.HasLedger() || !r.Party.Doomed() || !inBlockingCollective(r) {
			continue
		}
		taken := path{at: p.callPlace(r.Lead().Stack, r.Position().Call)}
		for _, c := range callersOf(r) {
			taken.calls += c.Count * p.hash(c.Stack, c.Call)
		}
		p.byRank[r.Number], p.takers[taken] = taken, waits.Extend(p.takers[taken], r.Number)
	}
	return p
}

// inBlockingCollective reports whether the rank's counts tell which round of a loop it is in. At any
// other call, one with a collective fewer may only be a round behind.
func inBlockingCollective(r *waits.Rank) bool {
	needs := slices.Collect(blockersOf(r))
	return len(needs) == 1 && needs[0].Collective != nil && needs[0].Request != nil && needs[0].Request.Call == r.Position().Call
}

func callersOf(r *waits.Rank) (callers []inspect.Caller) {
	for i := 0; r.HasLedger() && i < len(r.MPI.Comms); i++ {
		callers = append(callers, r.MPI.Comms[i].Callers...)
	}
	return callers
}

func (p *paths) hash(stack inspect.StackID, call string) uint64 {
	return maphash.Comparable(p.seed, p.callPlace(stack, call))
}

// whoSkipped returns the absent members that have witnesses: more ranks came to the same call with the
// same collectives and this one besides, than without it.
func (p *paths) whoSkipped(c *mpi.Collective) (skippers, witnesses inspect.RankSet) {
	call := p.hash(c.Variants[0].Stack, c.Variants[0].Call)
	decided := map[path]bool{}
	for rank := range c.Absent.All() {
		taken, known := p.byRank[rank]
		if !known || decided[taken] {
			continue
		}
		decided[taken] = true
		with, without := p.takers[path{taken.at, taken.calls + call}], p.takers[taken]
		if absent := without.Intersect(c.Absent); with.Len() > without.Len()-absent.Len() {
			skippers, witnesses = skippers.Union(absent), with
		}
	}
	return skippers, witnesses
}

func (a *analysis) skipped(c *mpi.Collective, skippers, witnesses inspect.RankSet) finding {
	waiters, v := inspect.NewRankSet(c.Waiters...), c.Variants[0]
	f := finding{Finding: inspect.Finding{Kind: inspect.CollectiveMismatch, Culprits: skippers, Advice: collectiveAdvice}, affected: waiters}
	f.describe = func(f *finding) {
		stack, call := a.apart(v.Stack, callersOf(a.At(c.Waiters[0]))), v.Call
		_, site := stack.MPICall()
		if f.Origin = originOn(skippers, stack, site, call); f.Origin != nil {
			f.Origin.Skipped, call = true, f.Origin.API
		}
		f.Summary = fmt.Sprintf("%s come to a later call without calling %s%s on %s, in which %s.", words.Capital(words.Subject(skippers, "has", "have")),
			call, words.At(site), a.CommName(c.Comm), words.Subject(waiters, "waits", "wait"))
		f.Sites = append([]inspect.Site{{Ranks: waiters, Call: v.Call, Frame: site}}, a.sites(skippers)...)
		f.show(witnesses[0].First, inspect.MPILayer, 0, "%s came to that later call with the same collectives, and this one besides.", words.Capital(witnesses.Phrase()))
		a.describeWaits(f, skippers.Union(waiters))
	}
	return f
}

// mayHaveSkipped reports whether as many ranks are past a call as wait in it, and no counts tell whose fault that is.
func (a *analysis) mayHaveSkipped(later, earlier choice) bool {
	x, y := a.At(earlier.ranks[0].First), a.At(later.ranks[0].First)
	return later.ranks.Len() == earlier.ranks.Len() && !x.Probed && precedes(x.Stack(x.Lead()), y.Stack(y.Lead()))
}

// isOnTheWay reports whether the majority has made a choice's call as often, so that it is only held up.
func (a *analysis) isOnTheWay(c, majority choice) bool {
	return a.calls(c, c) > 0 && a.calls(majority, c) == a.calls(c, c)
}

// hasLapped reports whether a few ranks have come round to one call of a loop without making the other.
// Until then the loop made the two in turn.
func (a *analysis) hasLapped(few, many choice) bool {
	rounds := a.calls(many, many)
	return rounds > 1 && a.calls(many, few) == rounds && a.calls(few, few) == rounds+1 && a.calls(few, many) == rounds-1
}

// calls returns how often the ranks of one choice have made the call of another, or 0 if that is unknown.
func (a *analysis) calls(by, of choice) (sum uint64) {
	for _, caller := range callersOf(a.At(by.ranks[0].First)) {
		if of.counted != 0 && caller.Stack == of.counted {
			sum += caller.Count
		}
	}
	return sum
}
