package page

import (
	"slices"

	"mpistuck/inspect"
)

// Graph is the wait-for graph between sets of ranks.
type Graph struct {
	Nodes []inspect.RankSet
	Edges [][]Edge // by node

	home map[int]int // the node of each rank that waits
}

// Home returns the node of a rank that waits.
func (g Graph) Home(rank int) (node int, waits bool) {
	node, waits = g.home[rank]
	return node, waits
}

// Edge is one wait, with the nodes that hold the awaited ranks.
type Edge struct {
	Wait inspect.Wait
	To   []int
}

// mostFanOut bounds the arrows of one wait, so that N waits for N ranks never cost N² arrows.
const mostFanOut = 8

// NewGraph makes a node of each set of ranks that wait alike, and of awaited ranks that do not wait.
func NewGraph(waits []inspect.Wait) Graph {
	index, home := map[string]int{}, map[int]int{}
	g := Graph{home: home}
	node := func(ranks inspect.RankSet) int {
		key := ranks.String()
		if _, known := index[key]; !known {
			index[key] = len(g.Nodes)
			g.Nodes, g.Edges = append(g.Nodes, ranks), append(g.Edges, nil)
		}
		return index[key]
	}
	waits = slices.DeleteFunc(slices.Clone(waits), func(w inspect.Wait) bool { return len(w.From) == 0 })
	var waiting inspect.RankSet
	for _, w := range waits {
		from := node(w.From)
		waiting = append(waiting, w.From...)
		for rank := range w.From.All() {
			home[rank] = from
		}
	}
	waiting = waiting.Union(nil)
	for _, w := range waits {
		var to []int
		left := w.To
		for len(left) > 0 && len(to) < mostFanOut {
			next, waits := home[left[0].First]
			if !waits {
				next = node(left.Without(waiting))
			}
			to, left = append(to, next), left.Without(g.Nodes[next])
		}
		if len(left) > 0 {
			to = []int{node(w.To)}
		}
		from := node(w.From)
		g.Edges[from] = append(g.Edges[from], Edge{w, to})
	}
	return g
}
