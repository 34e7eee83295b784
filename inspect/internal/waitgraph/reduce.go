package waitgraph

// node is a vertex of an andOr. The zero node is "none yet".
type node int32

// andOr is a wait-for graph in which a node is released once enough of those that it waits for are.
// Needing all of them makes an AND node, and needing one an OR node.
type andOr struct {
	needs []int32
	waits [][]node
}

// newAndOr begins with nodes 1 to n, which need nothing.
func newAndOr(n int) *andOr {
	return &andOr{needs: make([]int32, n+1), waits: make([][]node, n+1)}
}

func (g *andOr) add() node {
	g.needs, g.waits = append(g.needs, 0), append(g.waits, nil)
	return node(len(g.needs) - 1)
}

// await makes a node wait for all of the others, or for any one. Any one of none never comes.
func (g *andOr) await(n node, any bool, others ...node) node {
	g.waits[n], g.needs[n] = others, int32(len(others))
	if any {
		g.needs[n] = 1
	}
	return n
}

// reduce releases all that can be, in time linear in the edges. For each node it returns a node
// that needed nothing and set it going, or 0 if it can never go on.
func (g *andOr) reduce() (releasedBy []node) {
	first := make([]int32, len(g.waits)+1) // where each node's waiters begin in `waiters`
	for _, others := range g.waits {
		for _, other := range others {
			first[other]++
		}
	}
	for i := 1; i < len(first); i++ {
		first[i] += first[i-1]
	}
	waiters := make([]node, first[len(first)-1])
	for n, others := range g.waits {
		for _, other := range others {
			first[other]--
			waiters[first[other]] = node(n)
		}
	}
	releasedBy = make([]node, len(g.needs))
	lacking := append([]int32(nil), g.needs...)
	queue := make([]node, 0, len(lacking))
	for n := node(1); int(n) < len(lacking); n++ {
		if lacking[n] == 0 {
			releasedBy[n], queue = n, append(queue, n)
		}
	}
	for i := 0; i < len(queue); i++ {
		n := queue[i]
		for _, waiter := range waiters[first[n]:first[n+1]] {
			if lacking[waiter]--; lacking[waiter] == 0 {
				releasedBy[waiter], queue = releasedBy[n], append(queue, waiter)
			}
		}
	}
	return releasedBy
}

// knots returns the cycles among the included nodes from which no edge leads to another cycle:
// the strongly connected components that are causes and not victims. It is Tarjan's algorithm
// without recursion, as a ring may have a million ranks.
func (g *andOr) knots(included func(node) bool) [][]node {
	const closed = 1 << 30
	type visit struct {
		n    node
		next int32
	}
	index, low := make([]int32, len(g.waits)), make([]int32, len(g.waits))
	reachesCycle := make([]bool, len(g.waits))
	var knots [][]node
	open, path := make([]node, 0, len(g.waits)), make([]visit, 0, len(g.waits))
	count := int32(0)
	enter := func(n node) {
		count++
		index[n], low[n], open, path = count, count, append(open, n), append(path, visit{n: n})
	}
	for start := node(1); int(start) < len(g.waits); start++ {
		if index[start] == 0 && included(start) {
			enter(start)
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			n := top.n
			if int(top.next) < len(g.waits[n]) {
				other := g.waits[n][top.next]
				if index[other] == 0 && included(other) {
					enter(other)
					continue
				}
				if top.next++; index[other] != 0 {
					low[n], reachesCycle[n] = min(low[n], low[other]), reachesCycle[n] || reachesCycle[other]
				}
				continue
			}
			if path = path[:len(path)-1]; low[n] != index[n] {
				continue
			}
			from := len(open) - 1
			for open[from] != n {
				from--
			}
			component := open[from:]
			// Every member has passed its mark on to the first, on the way back.
			if len(component) > 1 && !reachesCycle[n] {
				knots = append(knots, append([]node(nil), component...))
			}
			for _, member := range component {
				low[member], reachesCycle[member] = closed, reachesCycle[n] || len(component) > 1
			}
			open = open[:from]
		}
	}
	return knots
}
