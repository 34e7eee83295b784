package rules

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// mostPeers is how many edges with one label are kept apart. More are merged into one between sets.
const mostPeers = 32

// edges is the wait-for graph for people: ranks that wait alike are one node.
func (a *analysis) edges() []inspect.Wait {
	edges := a.edgesFrom(a.Select(func(r *waits.Rank) bool { return len(r.Waits) > 0 }))
	// A call that the probe does not wrap shows on the stack alone.
	for _, group := range a.groups(a.Select(func(r *waits.Rank) bool { return r.Observed() && r.Singleton == nil && len(r.Waits) == 0 && r.Waited() })) {
		if r := a.At(group.Ranks[0].First); group.Call != "" && r.Lead().Call == nil && r.SeenCall(r.Lead().TID) == nil {
			edges = append(edges, inspect.Wait{From: group.Ranks, What: group.Call + " (not modelled)" + words.At(group.Site)})
		}
	}
	return edges
}

// bundle is the edges that have one label.
type bundle struct {
	what   string
	either bool
	// counted says that it is a collective's. A proof lets any member free it, but a reader need not.
	counted bool
	parties []*waitgraph.Party // beyond mostPeers, single ranks are left out
	from    map[*waitgraph.Party]inspect.RankSet
	// All its waiters, and the ranks of all their parties.
	waiters, awaited inspect.RankSet
}

func (a *analysis) edgesFrom(ranks inspect.RankSet) []inspect.Wait {
	if a.latestEdges == nil || !slices.Equal(ranks, a.latestWaiters) {
		a.latestWaiters, a.latestEdges = slices.Clone(ranks), a.bundleEdges(ranks)
	}
	return slices.Clip(a.latestEdges)
}

func (a *analysis) bundleEdges(ranks inspect.RankSet) []inspect.Wait {
	var bundles []*bundle
	byLabel := map[string]*bundle{}
	for r := range a.Among(ranks) {
		for _, w := range r.Waits {
			either := w.Any
			c, inMPI := w.Reason.(*mpi.Call)
			if inMPI { // the graph has "any" also for sends of which some may be done
				either = c.Any
			}
			for i, p := range w.On {
				label := w.Reason.Label(i)
				b := byLabel[label]
				if b == nil {
					b = &bundle{what: label, either: either && len(w.On) > 1, from: map[*waitgraph.Party]inspect.RankSet{}}
					b.counted = inMPI && c.Shown[i].Collective != nil && c.Shown[i].Collective.Ordinal > 0 && c.Shown[i].State != mpi.Matched
					bundles, byLabel[label] = append(bundles, b), b
				}
				b.add(r.Number, p)
			}
		}
	}
	var edges []inspect.Wait
	for _, b := range bundles {
		edges = append(edges, b.edges()...)
	}
	return edges
}

func (b *bundle) add(rank int, p *waitgraph.Party) {
	b.waiters = waits.Extend(b.waiters, rank)
	if n := len(b.awaited); len(b.parties) > mostPeers && p.Ranks.Len() == 1 {
		if n > 0 && b.awaited[n-1].Last+1 == p.Ranks[0].First {
			b.awaited[n-1].Last++
		} else {
			b.awaited = append(b.awaited, p.Ranks[0])
		}
		return
	}
	if b.from[p] == nil {
		b.parties, b.awaited = append(b.parties, p), append(b.awaited, p.Ranks...)
	}
	b.from[p] = waits.Extend(b.from[p], rank)
}

func (b *bundle) edges() []inspect.Wait {
	if len(b.parties) > mostPeers {
		return []inspect.Wait{{From: b.waiters, To: b.awaited.Union(nil), What: b.what + ", each for its own peer"}}
	}
	var edges []inspect.Wait
	for _, t := range b.parties {
		e := inspect.Wait{From: b.from[t], To: t.Ranks, What: b.what}
		if others := e.To.Without(e.From); len(others) > 0 && e.From.Len() == 1 {
			e.To = others
		}
		e.Any = b.either || t.Any && e.To.Len() > 1 && !b.counted
		edges = append(edges, e)
	}
	return edges
}
