package tui

import tea "charm.land/bubbletea/v2"

// click moves the cursor to a row, and opens the row if the cursor was there already.
func (m *model) click(at tea.Mouse) tea.Cmd {
	if at.Button != tea.MouseLeft || m.now == nil || m.dialog != nil || m.prompt != nil {
		return nil
	}
	m.steered, m.notice = true, nil
	if m.player != nil && at.Y == 1 {
		return m.clickTimeline(at.X)
	}
	m.pickRank(m.layout.atlas, at)
	if m.layout.tree.holds(at.X, at.Y) {
		m.showPane(paneNamed(treePane))
		m.focus = inPane
	}
	for a, b := range m.layout.boxes {
		if b.holds(at.X, at.Y) {
			m.clickBox(area(a), at)
		}
	}
	return nil
}

func (m *model) clickBox(a area, at tea.Mouse) {
	b, was := m.layout.boxes[a], m.focus
	m.focus = a
	row, _, inside := b.cell(at.X, at.Y)
	switch {
	case a == inPane && at.Y == b.y:
		if _, starts := m.tabs(b); at.X-b.x-1 < starts[len(panes)] {
			for pane, start := range starts[:len(panes)] {
				if at.X-b.x-1 >= start {
					m.showPane(pane)
				}
			}
		}
	case !inside || m.pickRank(b, at):
	case was == a && row >= b.cursor.row && row <= b.sheet.end(b.cursor.row):
		_, open := m.opening()
		open()
	default:
		for b.sheet.at(row).Continues {
			row--
		}
		m.move(a, row-either(a == inRanks, m.list.at, b.cursor.row))
	}
}

// pickRank selects the rank under the pointer, in a box that shows a map.
func (m *model) pickRank(b box, at tea.Mouse) bool {
	row, column, inside := b.cell(at.X, at.Y)
	if !b.holds(at.X, at.Y) || !inside || b.sheet.rankAt == nil {
		return false
	}
	rank, found := b.sheet.rankAt(row, column)
	if found {
		m.choose(rank)
		m.list.onHead = false
	}
	return found
}

func (m *model) wheel(at tea.Mouse) {
	by := map[tea.MouseButton]int{tea.MouseWheelUp: -1, tea.MouseWheelDown: 1}[at.Button]
	if m.dialog != nil {
		m.dialog.scroll(by)
		return
	}
	for a, b := range m.layout.boxes {
		if by != 0 && b.holds(at.X, at.Y) {
			m.steered = true
			m.move(area(a), by*either(area(a) == inRanks, 1, 3))
		}
	}
}
