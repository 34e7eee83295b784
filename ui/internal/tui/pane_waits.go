package tui

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

const (
	mostNodes = 64
	mostEdges = 8 // of one node
)

// waitsSheet draws the wait-for graph: a row for each set of ranks and for each of its waits, with
// arrows from the waits to the ranks that they need.
func (m *model) waitsSheet(width int) sheet {
	g := m.now.graph
	if len(g.Nodes) == 0 {
		return sheetOf(page.Note("%s", either(m.now.probed, "No rank is seen to wait for another.", "Who waits for whom is not known. "+page.ProbeHint)), width)
	}
	nodes := m.drawnNodes()
	var lines []page.Line
	rowOf, tails, start := map[int]int{}, map[int][]int{}, 0
	for _, node := range nodes {
		if rowOf[node] = len(lines); g.Nodes[node].Contains(m.rank) && start == 0 {
			start = len(lines) + 1
		}
		lines = append(lines, m.nodeLine(g.Nodes[node]))
		for _, edge := range g.Edges[node][:min(len(g.Edges[node]), mostEdges)] {
			for _, to := range edge.To {
				tails[to] = append(tails[to], len(lines))
			}
			lines = append(lines, m.waitLine(edge.Wait))
		}
		if left := len(g.Edges[node]) - mostEdges; left > 0 {
			lines = append(lines, page.Row(page.Faint.Ofs("    ... and %s", page.Plural(left, "more wait"))))
		}
	}
	var arrows []page.Arrow
	for _, node := range nodes {
		if tails[node] != nil {
			arrows = append(arrows, page.Arrow{From: tails[node], To: rowOf[node]})
		}
	}
	lines = page.WithArrows(lines, arrows)
	if left := len(g.Nodes) - len(nodes); left > 0 {
		lines = append(lines, page.Note("... and %s more sets of ranks. Select a rank to draw the graph from there.", page.Count(left))...)
	}
	s := sheetOf(lines, width)
	s.start = max(0, start-1)
	return s
}

// drawnNodes orders the nodes so that a chain of waits runs down the page, from the culprits on. A
// graph that is too large begins at the selected rank.
func (m *model) drawnNodes() []int {
	g := m.now.graph
	var order []int
	var visit func(int)
	visit = func(node int) {
		if len(order) == mostNodes || slices.Contains(order, node) {
			return
		}
		order = append(order, node)
		for _, edge := range g.Edges[node][:min(len(g.Edges[node]), mostEdges)] {
			for _, to := range edge.To {
				visit(to)
			}
		}
	}
	if node, waits := g.Home(m.rank); waits && len(g.Nodes) > mostNodes {
		visit(node)
	}
	for _, culprits := range []bool{true, false} {
		for node := 0; node < len(g.Nodes) && len(order) < mostNodes; node++ {
			if m.now.culprits.Contains(g.Nodes[node][0].First) == culprits {
				visit(node)
			}
		}
	}
	return order
}

func (m *model) nodeLine(ranks inspect.RankSet) page.Line {
	rank := m.now.foremost(ranks)
	line := page.Row(page.Bad.Of(either(m.now.culprits.Contains(rank), "✖ ", "  ")), page.Strong.Of(ranks.Phrase()))
	line.Link = page.Link{Rank: rank, Layer: inspect.StackLayer}
	index := m.now.index(rank)
	if index < 0 {
		return line.Then(page.Warn.Of("  not seen"))
	}
	at := m.now.position(index)
	line.Site = at.Site
	if _, waits := m.now.graph.Home(rank); waits || ranks.Len() > 1 && len(ranks.Without(m.now.groups[m.now.groupOf[index]].Ranks)) > 0 {
		return line
	}
	return line.Then(page.Gap(2), page.Activity(at.Activity), page.Gap(1), page.Doing(at), page.Plain.Of(page.At(at.Site)))
}

func (m *model) waitLine(w inspect.Wait) page.Line {
	line := page.Row(page.Faint.Of(either(w.From.Len() == 1, "    waits for ", "    wait for ")), page.Warn.Of(page.Awaited(w)), page.Faint.Of(" in "), page.Plain.Of(w.What))
	if index := m.now.index(w.From[0].First); index >= 0 {
		line.Site = m.now.position(index).Site
	}
	line.Link = page.Link{Rank: w.From[0].First, Layer: inspect.MPILayer}
	return line
}
