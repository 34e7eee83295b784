package rules

import (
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
	what    string
	either  bool
	parties []*waitgraph.Party
	from    map[*waitgraph.Party][]int
}

func (a *analysis) edgesFrom(ranks inspect.RankSet) []inspect.Wait {
	var bundles []*bundle
	byLabel := map[string]*bundle{}
	for r := range a.Among(ranks) {
		for _, w := range r.Waits {
			either := w.Any
			if c, is := w.Reason.(*mpi.Call); is { // the graph has "any" also for sends of which some may be done
				either = c.Any
			}
			for i, p := range w.On {
				label := w.Reason.Label(i)
				if byLabel[label] == nil {
					byLabel[label] = &bundle{what: label, either: either && len(w.On) > 1, from: map[*waitgraph.Party][]int{}}
					bundles = append(bundles, byLabel[label])
				}
				byLabel[label].add(r.Number, p)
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
	if b.from[p] == nil {
		b.parties = append(b.parties, p)
	}
	b.from[p] = append(b.from[p], rank)
}

func (b *bundle) edges() []inspect.Wait {
	if len(b.parties) > mostPeers {
		var from []int
		var to inspect.RankSet
		for _, t := range b.parties {
			from, to = append(from, b.from[t]...), append(to, t.Ranks...)
		}
		return []inspect.Wait{{From: inspect.NewRankSet(from...), To: to.Union(nil), What: b.what + ", each for its own peer"}}
	}
	var edges []inspect.Wait
	for _, t := range b.parties {
		e := inspect.Wait{From: inspect.NewRankSet(b.from[t]...), To: t.Ranks, What: b.what}
		if others := e.To.Without(e.From); len(others) > 0 && e.From.Len() == 1 {
			e.To = others
		}
		e.Any = b.either || t.Any && e.To.Len() > 1
		edges = append(edges, e)
	}
	return edges
}
