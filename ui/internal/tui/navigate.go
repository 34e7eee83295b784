package tui

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

const longestTrail = 100

// choose selects a rank. A pane that shows one rank starts afresh.
func (m *model) choose(rank int) {
	if rank != m.rank && panes[m.pane].ofRank {
		m.cursors[inPane] = cursor{}
	}
	m.rank, m.site = rank, inspect.Frame{}
}

func (m *model) showPane(pane int) {
	if pane != m.pane {
		m.pane, m.cursors[inPane], m.site = pane, cursor{}, inspect.Frame{}
		m.layout.grown[inPane] = 0
	}
	if m.layout.zoomed {
		m.focus = inPane
	}
}

// aim shows a finding: its culprit is selected, and the pane that holds its evidence is in front.
func (m *model) aim(finding int) {
	m.finding, m.cursors[inDiagnosis] = finding, cursor{}
	f := m.shownFinding()
	if f == nil || len(f.Culprits) == 0 {
		if m.list.refresh(m.now, -1); len(m.list.rows) > 0 {
			m.selectRow(0)
		}
		m.showPane(paneNamed(either(len(m.now.Waits) > 0 && f != nil, waitsPane, string(inspect.StackLayer))))
		return
	}
	link := page.Link{Rank: f.Culprits[0].First, Layer: inspect.StackLayer}
	if i := slices.IndexFunc(f.Evidence, func(e inspect.Evidence) bool { return e.Layer != "" && f.Culprits.Contains(e.Rank) }); i >= 0 {
		link = page.Link{Rank: f.Evidence[i].Rank, Layer: f.Evidence[i].Layer, Object: f.Evidence[i].Object}
	}
	if len(m.now.Waits) > 0 && slices.Contains([]inspect.Kind{inspect.Deadlock, inspect.CollectiveMismatch}, f.Kind) {
		link.Layer, link.Object = waitsPane, 0
	}
	m.goTo(link)
}

func (m *model) goTo(link page.Link) {
	m.choose(link.Rank)
	m.showPane(paneNamed(string(link.Layer)))
	m.cursors[inPane], m.list.onHead = cursor{seeks: link.Object}, false
}

// remember notes the place, so that esc comes back to it.
func (m *model) remember() {
	m.trail = append(m.trail[max(0, len(m.trail)-longestTrail):], m.place)
}

// underCursor returns the line that the focused box has under its cursor.
func (m *model) underCursor() page.Line {
	return m.layout.boxes[m.focus].sheet.at(m.cursors[m.focus].row)
}

// opening says what enter would do, and how.
func (m *model) opening() (string, func()) {
	if m.focus == inRanks {
		if l := &m.list; l.at >= 0 && l.rows[l.at].member == head {
			return either(l.open[l.listing[l.rows[l.at].group].key], "collapse", "expand"), m.openRow
		}
		return "open", m.openRow
	}
	line := m.underCursor()
	switch {
	case line.Link.Layer != "":
		return "go to", func() {
			m.remember()
			m.goTo(line.Link)
			m.focus = inPane
		}
	case m.focus == inPane && m.pane == paneNamed(treePane) && line.Object != 0:
		return either(m.panes.closed[line.Object], "unfold", "fold"), func() {
			m.panes.closed[line.Object] = !m.panes.closed[line.Object]
			m.panes.changes++
		}
	case line.Site.Line > 0:
		return "source", func() {
			m.remember()
			m.showPane(paneNamed(sourcePane))
			m.site = line.Site
		}
	}
	return "", func() { m.say(page.Faint, "This line leads nowhere.") }
}

// awaited returns a rank that another waits for, and the wait.
func (now *moment) awaited(rank int) (int, *inspect.Wait) {
	if node, waits := now.graph.Home(rank); waits {
		for _, edge := range now.graph.Edges[node] {
			wait := edge.Wait
			// Many waits of one kind are one edge, and only the rank's requests tell its own peer.
			if peers := wait.To.Intersect(awaitedPeers(now.Rank(rank))); len(peers) > 0 && wait.From.Len() > 1 {
				wait.To = peers
			}
			if others := wait.To.Without(one(rank)); len(others) > 0 {
				return now.foremost(others), &wait
			}
		}
	}
	return 0, nil
}

func awaitedPeers(r *inspect.Rank) inspect.RankSet {
	if r == nil || r.MPI == nil {
		return nil
	}
	var peers []int
	for _, q := range r.MPI.Requests {
		if q.Waiter != 0 && q.Peer >= 0 && q.Op != inspect.Collective {
			peers = append(peers, q.Peer)
		}
	}
	return inspect.NewRankSet(peers...)
}

func (m *model) cannotFollow() string {
	switch _, wait := m.now.awaited(m.rank); {
	case wait != nil:
		return ""
	case !m.now.probed:
		return "without the probe it is not known whom this rank waits for; start the job with \"mpistuck run\""
	}
	return one(m.rank).Phrase() + " is not seen to wait for another rank"
}

func (m *model) follow() {
	next, wait := m.now.awaited(m.rank)
	m.say(page.Plain, "Rank %d waits for %s in %s. This is rank %d.", m.rank, page.Awaited(*wait), wait.What, next)
	m.remember()
	m.choose(next)
	m.cursors[inPane], m.list.onHead = cursor{}, false
}

// retreat says what esc would do, and how. It undoes the most recent kind of thing first.
func (m *model) retreat() (string, func()) {
	switch {
	case m.acting.cancel != nil:
		return "cancel", m.acting.cancel
	case len(m.trail) > 0:
		return "back", func() {
			last := len(m.trail) - 1
			m.place, m.trail = m.trail[last], m.trail[:last]
		}
	case m.layout.zoomed:
		return "unzoom", func() { m.layout.zoomed = false }
	case m.list.filter != "":
		return "clear filter", func() { m.setFilter("") }
	case len(m.list.marked) > 0:
		return "unmark", func() { m.list.marked = nil }
	}
	return "", func() { m.focus = inRanks }
}

func (m *model) move(a area, by int) {
	if a == inRanks {
		m.selectRow(m.list.at + by)
		return
	}
	m.cursors[a].move(m.layout.boxes[a].sheet, by)
}

func (m *model) pageRows() int { return max(1, m.layout.boxes[m.focus].room()-1) }

// pan scrolls the focused box sideways, as far as the rows in view reach.
func (m *model) pan(direction int) {
	a := either(m.focus == inRanks, inPane, m.focus)
	b, widest := m.layout.boxes[a], 0
	for y := range b.room() {
		widest = max(widest, b.sheet.at(b.cursor.top+y).Width())
	}
	m.cursors[a].left = clamp(m.cursors[a].left+direction*b.width/3, 0, widest-textWidth(b.width))
}

// showEvidence puts the cursor on the first fact that leads somewhere.
func (m *model) showEvidence() {
	m.focus = inDiagnosis
	row := m.diagnosisSheet(textWidth(m.display.width)).find(func(line page.Line) bool { return line.Link.Layer != "" })
	m.cursors[inDiagnosis] = cursor{row: max(0, row), moved: true}
}

func (m *model) mark() {
	ranks := one(m.rank)
	if m.focus == inRanks {
		ranks = m.list.ranksAt(m.now, m.list.at)
	}
	m.list.toggle(ranks)
}
