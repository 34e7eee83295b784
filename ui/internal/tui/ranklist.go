package tui

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// rankList is the state of the Ranks box.
type rankList struct {
	order  int
	filter string
	open   map[groupKey]bool
	opened int // changes with open
	marked inspect.RankSet
	onHead bool // the cursor is on the head of an open group, and not on its member

	shown   memo[shownKey, listing]
	laid    memo[rowsKey, []listRow]
	listing listing
	rows    []listRow
	at      int // the row of the selected rank, or -1
}

type shownKey struct {
	now    *moment
	order  int
	filter string
}

type rowsKey struct {
	shownKey
	opened int
}

// listRow is the head of a group, or one of its members.
type listRow struct{ group, member int32 }

const head = -1

// refresh brings the rows up to date, and finds the selected rank among them.
func (l *rankList) refresh(now *moment, rank int) {
	key := shownKey{now, l.order, l.filter}
	l.listing = l.shown.get(key, func() listing { return now.listings[l.order].keep(now, parseFilter(now, l.filter)) })
	l.rows = l.laid.get(rowsKey{key, l.opened}, l.layRows)
	l.at = l.rowOf(now, rank)
}

func (l *rankList) layRows() []listRow {
	var rows []listRow
	for g := range l.listing {
		group := &l.listing[g]
		group.row = len(rows)
		if group.headed() {
			rows = append(rows, listRow{int32(g), head})
		}
		if !group.headed() || l.open[group.key] {
			rows = slices.Grow(rows, len(group.members))
			for i := range group.members {
				rows = append(rows, listRow{int32(g), int32(i)})
			}
		}
	}
	return rows
}

func (l *rankList) rowOf(now *moment, rank int) int {
	for g := range l.listing {
		group := &l.listing[g]
		if !group.ranks.Contains(rank) {
			continue
		}
		if group.headed() && (l.onHead || !l.open[group.key]) {
			return group.row
		}
		return group.row + either(group.headed(), 1, 0) + slices.Index(group.members, int32(now.index(rank)))
	}
	return -1
}

// ranksAt returns the ranks that a row stands for.
func (l *rankList) ranksAt(now *moment, row int) inspect.RankSet {
	if row < 0 || row >= len(l.rows) {
		return nil
	}
	at := l.rows[row]
	if group := l.listing[at.group]; at.member != head {
		return one(now.Ranks[group.members[at.member]].Rank)
	}
	return l.listing[at.group].ranks
}

// all returns the ranks that pass the filter.
func (l *rankList) all() inspect.RankSet {
	var all inspect.RankSet
	for _, group := range l.listing {
		all = append(all, group.ranks...)
	}
	return all.Union(nil)
}

// toggle marks some ranks, or unmarks them if all of them are marked.
func (l *rankList) toggle(ranks inspect.RankSet) {
	l.marked = either(len(ranks.Without(l.marked)) == 0, l.marked.Without(ranks), l.marked.Union(ranks))
}

// selectRow selects a row's rank. A group is stood for by a culprit, if it has one.
func (m *model) selectRow(row int) {
	l := &m.list
	row = clamp(row, 0, len(l.rows)-1)
	if ranks := l.ranksAt(m.now, row); len(ranks) > 0 && row != l.at {
		l.onHead = l.rows[row].member == head
		m.choose(m.now.foremost(ranks))
	}
}

// foremost returns the rank to look at among some.
func (now *moment) foremost(ranks inspect.RankSet) int {
	if culprits := ranks.Intersect(now.culprits); len(culprits) > 0 {
		return culprits[0].First
	}
	return ranks[0].First
}

// openRow opens or closes the group under the cursor, or goes from a rank to its pane.
func (m *model) openRow() {
	l := &m.list
	switch {
	case l.at < 0:
	case l.rows[l.at].member == head:
		key := l.listing[l.rows[l.at].group].key
		l.open[key], l.onHead = !l.open[key], true
		l.opened++
		m.layout.grown[inRanks] = 0
	default:
		m.remember()
		m.focus = inPane
	}
}

func (m *model) fillRanks(b *box) {
	l := &m.list
	title := []page.Span{page.Strong.Of("Ranks"), page.Faint.Ofs(" by %s", orders[l.order].name)}
	if l.filter != "" {
		title = append(title, page.Warn.Ofs(" · /%s", l.filter).Cut(24), page.Plain.Ofs(": %s of %s", words.Count(l.all().Len()), words.Count(len(m.now.Ranks))))
	}
	if len(l.marked) > 0 {
		title = append(title, page.Accent.Ofs(" · %s marked", words.Count(l.marked.Len())))
	}
	b.title, b.marked = b.titled(title...), l.at >= 0
	if len(l.rows) == 0 {
		b.sheet = sheetOf(page.Note("%s", either(l.filter != "", "No rank matches. esc clears the filter.", "No rank was seen.")), textWidth(b.width))
		return
	}
	c := &m.cursors[inRanks]
	c.row, c.moved = max(0, l.at), true
	b.sheet = sheet{rows: len(l.rows), row: func(int) page.Line { return page.Line{} }}
	c.settle(b.sheet, b.room())
	// The columns are as wide as the rows in view need.
	top := c.top
	lines := m.rankRows(l.rows[top:min(len(l.rows), top+b.room())], textWidth(b.width))
	b.sheet.row = func(i int) page.Line {
		if i < top || i >= top+len(lines) {
			return page.Line{}
		}
		return lines[i-top]
	}
}

func (m *model) rankRows(rows []listRow, width int) []page.Line {
	const marks, leastPlace, leastCall = 4, 12, 8
	table := func(callRoom int, place func(inspect.Frame) page.Span) []page.Line {
		return page.Table("||||", rows, len(rows), func(row listRow) page.Line { return m.rankCells(row, width, callRoom, place) })
	}
	// The user's function and line get their room first, the call what they leave, and a line number always shows.
	wanted, room := 0, width
	for _, line := range table(0, func(site inspect.Frame) page.Span {
		wanted = max(wanted, placeCell(site, width).Width())
		return page.Plain.Of("x")
	}) {
		room = min(room, width-marks-line.Width()-1)
	}
	callRoom := max(leastCall, room-wanted)
	room = width
	for _, line := range table(callRoom, func(inspect.Frame) page.Span { return page.Plain.Of("x") }) {
		room = min(room, width-marks-line.Width()+1)
	}
	lines := table(callRoom, func(site inspect.Frame) page.Span { return placeCell(site, max(room, leastPlace)) })
	for i, row := range rows {
		group := m.list.listing[row.group]
		ranks, fold := group.ranks, either(m.list.open[group.key], "▾", "▸")
		if row.member != head {
			ranks, fold = one(m.now.Ranks[group.members[row.member]].Rank), " "
		}
		marked := ranks.Intersect(m.list.marked).Len()
		lines[i] = lines[i].After(
			page.Accent.Of(either(marked == 0, " ", either(marked == ranks.Len(), "●", "○"))),
			page.Bad.Of(either(len(ranks.Intersect(m.now.culprits)) > 0, "✖", " ")),
			page.Faint.Of(fold+" "))
	}
	return lines
}

// placeCell has the function before its line, where both fit.
func placeCell(site inspect.Frame, room int) page.Span {
	if both := page.Plain.Of(site.Function + " " + site.Place()); site.Line > 0 && site.Function != "" && both.Width() <= room {
		return both
	}
	return page.Plain.Of(site.Place()).CutMiddle(room)
}

// rankCells gives the ranks, their state, call and place, and a figure that depends on the order.
func (m *model) rankCells(row listRow, width, callRoom int, place func(inspect.Frame) page.Span) page.Line {
	now, group := m.now, m.list.listing[row.group]
	positionCells := func(name page.Span, at inspect.Position) page.Line {
		return page.Row(name, page.Activity(at.Activity), either(at.Call != "", page.Doing(at), page.Span{}).Cut(callRoom), place(at.Site))
	}
	if row.member == head {
		name, count := page.Strong.Of(page.Ranks(group.ranks)).Cut(width/3), page.Faint.Of(words.Plural(len(group.members), "rank"))
		if group.key.host != "" {
			return page.Row(page.Strong.Of(group.key.host).Cut(width/3), page.Span{}, page.Plain.Of(page.Ranks(group.ranks)), page.Span{}, count)
		}
		return positionCells(name, group.key.Position).Then(either(width > 70, count, page.Span{}))
	}
	index := int(group.members[row.member])
	r, order := &now.Ranks[index], orders[m.list.order]
	name := either(group.headed(), page.Plain.Ofs("  %d", r.Rank), page.Strong.Ofs("%d", r.Rank))
	if order.figure != nil {
		cells := positionCells(name, now.position(index))
		cells.Spans = slices.Insert(cells.Spans, 1, page.Warn.Of(order.figure(now, r)))
		return cells
	}
	return positionCells(name, now.position(index)).Then(page.Faint.Of(either(width > 70, r.Host, "")))
}
