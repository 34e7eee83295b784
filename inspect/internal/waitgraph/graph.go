package waitgraph

import (
	"slices"

	"mpistuck/inspect"
)

// Graph is the parties of one job, and their Waits. Add them all, call Reduce, and then ask.
type Graph struct {
	// Unknown stands for whatever a wait is for that is not modelled.
	Unknown *Party
	// Cycles are the ranks that wait for each other, and for no other cycle.
	Cycles []inspect.RankSet

	ranks   []Party    // rank n has node n+1
	parties []*Party   // by node; a set is here only once it is waited for
	awaited [][]*Party // by rank: the ranks and sets that have it, and are waited for
	marked  []bool     // by rank; all false between two searches
}

// New returns the graph of a job in which nobody waits.
func New(size int) *Graph {
	g := &Graph{Unknown: &Party{}, ranks: make([]Party, size), parties: make([]*Party, 1, 2*size+1), awaited: make([][]*Party, size)}
	g.marked = make([]bool, size)
	spans := make([]inspect.Span, size)
	for rank := range g.ranks {
		spans[rank] = inspect.Span{First: rank, Last: rank}
		g.ranks[rank].Ranks = spans[rank : rank+1 : rank+1]
		g.enter(&g.ranks[rank])
	}
	return g
}

// Everyone is all the ranks of the job.
func (g *Graph) Everyone() inspect.RankSet { return inspect.RankSet{{Last: len(g.ranks) - 1}} }

// One returns the party of a rank, or an empty set for a number that is none.
func (g *Graph) One(rank int) *Party {
	if rank < 0 || rank >= len(g.ranks) {
		return &Party{}
	}
	return &g.ranks[rank]
}

// AllOf returns a new set. Where the waits of N ranks share a set of M, they cost N+M edges.
func (g *Graph) AllOf(ranks inspect.RankSet) *Party { return &Party{Ranks: g.Within(ranks)} }

// AnyOf returns a new set, of which one member is enough.
func (g *Graph) AnyOf(ranks inspect.RankSet) *Party { return &Party{Ranks: g.Within(ranks), Any: true} }

// Within keeps the ranks of a set that the job has.
func (g *Graph) Within(set inspect.RankSet) inspect.RankSet {
	if n := len(set); n == 0 || set[0].First >= 0 && set[n-1].Last < len(g.ranks) {
		return set
	}
	return set.Intersect(g.Everyone())
}

// Outside returns a party that is not in the job, such as a timer or a disk. It may act at any time.
func Outside(format string, args ...any) *Party {
	w := &Wait{}
	w.Weaken(Passing, format, args...)
	return &Party{Waits: []*Wait{w}}
}

// IsOutside reports whether Outside made the party.
func (p *Party) IsOutside() bool { return p.Thread == nil && p.Ranks == nil && len(p.Waits) > 0 }

func (g *Graph) enter(p *Party) {
	if p.node == 0 {
		p.node, g.parties = node(len(g.parties)), append(g.parties, p)
	}
}

// Add records a Wait. Those of one thread must come innermost first.
func (g *Graph) Add(w *Wait) {
	g.enter(w.Waiter)
	w.Waiter.Waits = append(w.Waiter.Waits, w)
	for _, p := range w.Else {
		g.enter(p)
	}
	for _, p := range w.On {
		if g.enter(p); w.Local || w.Waiter.Thread == nil {
			continue
		}
		if p.waiters == nil {
			for member := range p.Ranks.All() {
				g.awaited[member] = append(g.awaited[member], p)
			}
		}
		p.waiters = append(p.waiters, w.Waiter.Rank)
	}
}

// Reduce works out twice who can never go on: with every Wait at face value, for Doomed and Cycles,
// and with only the Certain ones, for Stuck.
func (g *Graph) Reduce() {
	likely := g.build(awaitLikely)
	releasedBy := likely.reduce()
	for _, p := range g.parties[1:] {
		p.doomed = releasedBy[p.node] == 0
	}
	for _, knot := range likely.knots(func(n node) bool { return releasedBy[n] == 0 }) {
		var ranks []int
		for _, n := range knot {
			if int(n) <= len(g.ranks) {
				ranks = append(ranks, int(n)-1)
			}
		}
		if len(ranks) > 0 {
			g.Cycles = append(g.Cycles, inspect.NewRankSet(ranks...))
		}
	}
	slices.SortFunc(g.Cycles, func(x, y inspect.RankSet) int { return x[0].First - y[0].First })
	for n, origin := range g.build(awaitCertain).reduce()[:len(g.parties)] {
		if origin != 0 {
			g.parties[n].freedBy = g.parties[origin]
		}
	}
}

func (g *Graph) build(await func(*andOr, *Party)) *andOr {
	a := newAndOr(len(g.parties) - 1)
	for _, p := range g.parties[1:] {
		if int(p.node) <= len(g.ranks) || len(p.Ranks) == 0 {
			await(a, p)
			continue
		}
		members := make([]node, 0, p.Ranks.Len())
		for rank := range p.Ranks.All() {
			members = append(members, node(rank+1))
		}
		a.await(p.node, p.Any, members...)
	}
	return a
}

func nodesOf(parties []*Party) []node {
	nodes := make([]node, len(parties))
	for i, p := range parties {
		nodes[i] = p.node
	}
	return nodes
}

// awaitLikely holds a party up until all its Waits are over.
func awaitLikely(a *andOr, p *Party) {
	n := p.node
	for i, w := range p.Waits {
		switch {
		case w.Local || w.Strength == Passing:
		case i == len(p.Waits)-1:
			a.await(n, w.Any, nodesOf(w.On)...)
		default:
			rest := a.add()
			a.await(n, false, a.await(a.add(), w.Any, nodesOf(w.On)...), rest)
			n = rest
		}
	}
}

// awaitCertain goes by the innermost Certain Wait alone. Once that ends the thread may do anything,
// as in a signal handler that waits for a mutex on top of MPI_Recv.
func awaitCertain(a *andOr, p *Party) {
	at := slices.IndexFunc(p.Waits, func(w *Wait) bool { return w.Strength == Certain })
	if at < 0 {
		return
	}
	if w := p.Waits[at]; w.Any {
		a.await(p.node, true, append(nodesOf(w.On), nodesOf(w.Else)...)...)
	} else if len(w.Else) > 0 && len(w.On) > 0 {
		a.await(p.node, true, append(nodesOf(w.Else), a.await(a.add(), false, nodesOf(w.On)...))...)
	} else {
		a.await(p.node, false, nodesOf(w.On)...)
	}
}

// IsAwaited reports whether any thread waits for the rank.
func (g *Graph) IsAwaited(rank int) bool { return len(g.awaited[rank]) > 0 }

// DirectWaiters returns the other ranks that wait for one of the given ones themselves.
func (g *Graph) DirectWaiters(ranks inspect.RankSet) inspect.RankSet { return g.waiters(ranks, false) }

// Behind returns the other ranks that wait for any of the given ones, directly or not.
func (g *Graph) Behind(ranks inspect.RankSet) inspect.RankSet { return g.waiters(ranks, true) }

func (g *Graph) waiters(of inspect.RankSet, indirect bool) inspect.RankSet {
	passed, found := map[*Party]bool{}, []int(nil)
	visit := func(rank int) {
		for _, p := range g.awaited[rank] {
			if p != &g.ranks[rank] {
				if passed[p] {
					continue
				}
				passed[p] = true
			}
			for _, waiter := range p.waiters {
				if !g.marked[waiter] && !of.Contains(waiter) {
					found, g.marked[waiter] = append(found, waiter), true
				}
			}
		}
	}
	for rank := range of.All() {
		visit(rank)
	}
	for i := 0; indirect && i < len(found); i++ {
		visit(found[i])
	}
	for _, rank := range found {
		g.marked[rank] = false
	}
	return inspect.NewRankSet(found...)
}
