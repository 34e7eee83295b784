package tui

import (
	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

const (
	narrowest, lowest = 50, 14
	// From this width on the ranks stand beside the pane, which then still has room for its tabs.
	sideBySide = 130
	mostNotice = 5
)

// layout is where the boxes are, and what they hold.
type layout struct {
	boxes             [areas]box
	atlas, tree, code box // the map, the merged stacks and the source, where there is room for them
	notice            []page.Line
	zoomed            bool
	// grown is the most rows that each box has needed. Boxes that shrank again would make the
	// screen jump with every sample.
	grown [areas]int
}

func (m *model) tooSmall() bool { return m.display.width < narrowest || m.display.height < lowest }

// arrange lays out the screen after every change.
func (m *model) arrange() {
	l, width := &m.layout, m.display.width
	l.boxes, l.atlas, l.tree, l.code = [areas]box{}, box{}, box{}, box{}
	if m.now == nil || m.tooSmall() {
		return
	}
	l.notice = page.Wrap(m.noticeLines(), width-2)
	if len(l.notice) > mostNotice {
		l.notice = append(l.notice[:mostNotice-1:mostNotice-1], page.Note("... L opens the log")...)
	}
	top := either(m.player != nil, 2, 1)
	height := m.display.height - top - 1 - len(l.notice)
	m.list.refresh(m.now, m.rank)
	switch {
	case l.zoomed:
		l.boxes[m.focus] = box{y: top, width: width, height: height}
	case width >= sideBySide:
		m.arrangeColumns(top, height)
	default:
		m.arrangeRows(top, height)
	}
	for a, fill := range [areas]func(*box){inRanks: m.fillRanks, inPane: m.fillPane, inDiagnosis: m.fillDiagnosis} {
		if b := &l.boxes[a]; b.width > 0 {
			b.focused = m.focus == area(a) && m.dialog == nil
			fill(b)
			m.cursors[a].settle(b.sheet, b.room())
			b.cursor = m.cursors[a]
		}
	}
	m.fillAtlas(&l.atlas)
	m.fillTree(&l.tree)
	m.fillCode(&l.code)
}

// rowsFor returns the rows for a box that would like some, out of those that it may have.
func (l *layout) rowsFor(a area, wanted, most int) int {
	l.grown[a] = max(l.grown[a], wanted)
	return clamp(l.grown[a], 1, most)
}

func (m *model) diagnosisRows(height int) int {
	share := either(m.focus == inDiagnosis, height*6/10, height*3/10)
	return m.layout.rowsFor(inDiagnosis, m.diagnosisSheet(textWidth(m.display.width)).rows, min(share, height-8))
}

// arrangeRows stacks the boxes, which share their edges.
func (m *model) arrangeRows(top, height int) {
	l, width := &m.layout, m.display.width
	first := 1 + m.diagnosisRows(height)
	share := either(m.focus == inRanks && len(m.list.rows) > 8, (height-first)*4/10, (height-first)/4)
	second := 1 + l.rowsFor(inRanks, len(m.list.rows), share)
	l.boxes[inDiagnosis] = box{y: top, width: width, height: first, open: true}
	l.boxes[inRanks] = box{y: top + first, width: width, height: second, open: true, joined: true}
	l.boxes[inPane] = box{y: top + first + second, width: width, height: height - first - second, joined: true}
}

// arrangeColumns puts the whole job on the left, and the pane and the source on the right.
func (m *model) arrangeColumns(top, height int) {
	l, width := &m.layout, m.display.width
	first := 2 + m.diagnosisRows(height)
	l.boxes[inDiagnosis] = box{y: top, width: width, height: first}
	top, height = top+first, height-first
	left := clamp(width*3/8, 50, 72)
	l.boxes[inRanks] = box{y: top, width: left, height: height}
	l.boxes[inPane] = box{x: left, y: top, width: width - left, height: height}
	ranks := &l.boxes[inRanks]
	if height >= 14 {
		l.atlas = ranks.splitOff(min(height/3, 2+m.atlasSheet(textWidth(left)).rows))
	}
	if spare := ranks.height - 2 - l.rowsFor(inRanks, max(5, len(m.list.rows)), height); spare >= 7 {
		l.tree = ranks.splitOff(spare)
	}
	if height >= 20 && m.pane != paneNamed(sourcePane) && m.hasSource() {
		// The pane keeps the rows that it needs. Only beside frames is the source worth some of those.
		needed := 3 + l.rowsFor(inPane, m.paneSheet(textWidth(width-left)).rows, height)
		if height-needed >= 7 || m.pane == paneNamed(treePane) || m.pane == paneNamed(string(inspect.StackLayer)) {
			l.code = l.boxes[inPane].splitOff(clamp(height-needed, 7, min(height/2, 13)) | 1)
		}
	}
}

// splitOff gives the bottom of a box to another.
func (b *box) splitOff(height int) box {
	b.height -= height
	return box{x: b.x, y: b.y + b.height, width: b.width, height: height}
}
