package diagnose

import "mpistuck/inspect"

// mostPeers is how many edges with one label are kept apart. More are merged into one between sets.
const mostPeers = 32

// edges is the wait-for graph for people: ranks that wait alike are one node.
func (a *analysis) edges() []inspect.Wait {
	edges := a.edgesFrom(a.where(func(r *rankState) bool { return len(r.waits) > 0 }))
	// A call that the probe does not wrap shows on the stack alone.
	for _, group := range a.groups(a.where(func(r *rankState) bool { return r.observed() && len(r.waits) == 0 && a.waited(r) })) {
		if group.Call != "" && a.Lead(a.ranks[group.Ranks[0].First].Rank).Call == nil {
			edges = append(edges, inspect.Wait{From: group.Ranks, What: group.Call + " (not modelled)" + at(group.Site)})
		}
	}
	return edges
}

// waitKey is all that a label depends on. Making the words once for each saves most of the time.
type waitKey struct {
	position   inspect.Position
	call, from string
	site       inspect.Frame
	comm       inspect.CommID
	ordinal    uint64
	tag, peer  int
	strength   strength
	cancelled  bool
}

func (a *analysis) keyOf(w *wait, n need) waitKey {
	key := waitKey{position: a.Where(w.rank.Rank, w.thread), call: w.thread.Call.Name, strength: n.strength}
	if q := n.request; q != nil {
		key.from, key.site, key.comm, key.tag, key.cancelled = q.Call, q.Site, q.Comm, q.Tag, q.Cancelled
		switch q.Op {
		case inspect.Collective:
			key.ordinal = q.Ordinal
		case inspect.WindowLock:
			key.peer = q.Peer
		}
	}
	return key
}

// bundle is the edges that have one label.
type bundle struct {
	what    string
	either  bool
	targets []*target
	from    map[*target][]int
}

func (a *analysis) edgesFrom(ranks inspect.RankSet) []inspect.Wait {
	var bundles []*bundle
	byKey, byLabel := map[waitKey]*bundle{}, map[string]*bundle{}
	nobody := &target{}
	for rank := range ranks.All() {
		for _, w := range a.ranks[rank].waits {
			needs := w.shown()
			if len(w.blockers) == 0 && len(w.needsOf(opaque)) > 0 {
				needs = append(needs, need{strength: opaque, on: nobody})
			}
			for _, n := range needs {
				key := a.keyOf(w, n)
				if byKey[key] == nil {
					label := a.label(w, n)
					if n.strength == opaque {
						label += ", not modelled"
					}
					if byLabel[label] == nil {
						byLabel[label] = &bundle{what: label, either: w.any && len(needs) > 1, from: map[*target][]int{}}
						bundles = append(bundles, byLabel[label])
					}
					byKey[key] = byLabel[label]
				}
				byKey[key].add(rank, n)
			}
		}
	}
	var edges []inspect.Wait
	for _, b := range bundles {
		edges = append(edges, b.edges()...)
	}
	return edges
}

func (b *bundle) add(rank int, n need) {
	if b.from[n.on] == nil {
		b.targets = append(b.targets, n.on)
	}
	b.from[n.on] = append(b.from[n.on], rank)
}

func (b *bundle) edges() []inspect.Wait {
	if len(b.targets) > mostPeers {
		var from []int
		var to inspect.RankSet
		for _, t := range b.targets {
			from, to = append(from, b.from[t]...), append(to, t.ranks...)
		}
		return []inspect.Wait{{From: inspect.NewRankSet(from...), To: to.Union(nil), What: b.what + ", each for its own peer"}}
	}
	var edges []inspect.Wait
	for _, t := range b.targets {
		e := inspect.Wait{From: inspect.NewRankSet(b.from[t]...), To: t.ranks, What: b.what}
		if others := e.To.Without(e.From); len(others) > 0 && e.From.Len() == 1 {
			e.To = others
		}
		e.Any = b.either || t.any && e.To.Len() > 1
		edges = append(edges, e)
	}
	return edges
}
