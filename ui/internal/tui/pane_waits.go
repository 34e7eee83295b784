package tui

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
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
	// How wide the arrows are is known only once they have been drawn.
	lines, _ := m.drawWaits(nodes, width)
	lines, start := m.drawWaits(nodes, width-lines[0].Spans[0].Width())
	if left := len(g.Nodes) - len(nodes); left > 0 {
		lines = append(lines, page.Note("... and %s more sets of ranks. Select a rank to draw the graph from there.", words.Count(left))...)
	}
	s := sheetOf(page.Join(lines, m.chain()), width)
	s.start = start
	return s
}

// chain follows the waits from the selected rank, where the graph has merged them into one.
func (m *model) chain() []page.Line {
	const longest = 12
	if node, waits := m.now.graph.Home(m.rank); !waits || m.now.graph.Nodes[node].Len() == 1 {
		return nil
	}
	line, passed := page.Item(page.Faint.Of("From the selected rank: "), page.Strong.Ofs("%d", m.rank)), []int{m.rank}
	for {
		next, wait := m.now.awaited(passed[len(passed)-1])
		if wait == nil {
			return []page.Line{line}
		}
		if len(passed) == longest {
			return []page.Line{line.Then(page.Accent.Of(" → "), page.Faint.Of("..."))}
		}
		if line = line.Then(page.Accent.Of(" → "), page.Strong.Ofs("%d", next)); slices.Contains(passed, next) {
			return []page.Line{line}
		}
		passed = append(passed, next)
	}
}

// drawWaits returns the graph's rows, and the one that has the selected rank.
func (m *model) drawWaits(nodes []int, width int) ([]page.Line, int) {
	g := m.now.graph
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
			for _, row := range page.Wrap([]page.Line{m.waitLine(edge.Wait)}, width) {
				row.Prose = false
				lines = append(lines, row)
			}
		}
		if left := len(g.Edges[node]) - mostEdges; left > 0 {
			lines = append(lines, page.Row(page.Faint.Ofs("    ... and %s", words.Plural(left, "more wait"))))
		}
	}
	var arrows []page.Arrow
	for _, node := range nodes {
		if tails[node] != nil {
			arrows = append(arrows, page.Arrow{From: tails[node], To: rowOf[node]})
		}
	}
	return page.WithArrows(lines, arrows), max(0, start-1)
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
	return line.Then(page.Gap(2), page.Activity(at.Activity), page.Gap(1), page.Doing(at), page.Plain.Of(words.At(at.Site)))
}

func (m *model) waitLine(w inspect.Wait) page.Line {
	line := page.Item(page.Faint.Of(either(w.From.Len() == 1, "    waits for ", "    wait for ")), page.Warn.Of(page.Awaited(w)), page.Faint.Of(" in "), page.Plain.Of(w.What))
	if index := m.now.index(w.From[0].First); index >= 0 {
		line.Site = m.now.position(index).Site
	}
	line.Link = page.Link{Rank: w.From[0].First, Layer: inspect.MPILayer}
	return line
}
