package tui

import (
	"slices"
	"strings"

	"mpistuck/ui/internal/page"
)

// sheet is what a box holds. Its rows are made on demand, since there may be one for every rank.
type sheet struct {
	rows int
	row  func(int) page.Line
	// start is the row that a fresh cursor goes to. The view is centred on it.
	start int
	// rankAt returns the rank that is drawn in a cell, where a row shows many.
	rankAt func(row, x int) (int, bool)
}

func sheetOf(lines []page.Line, width int) sheet {
	lines = page.Wrap(lines, width)
	return sheet{rows: len(lines), row: func(i int) page.Line { return lines[i] }}
}

// at returns a row, which is empty beyond the ends.
func (s sheet) at(i int) page.Line {
	if i < 0 || i >= s.rows {
		return page.Line{}
	}
	return s.row(i)
}

// find returns the first row that satisfies a condition, or -1.
func (s sheet) find(holds func(page.Line) bool) int {
	for i := range s.rows {
		if holds(s.row(i)) {
			return i
		}
	}
	return -1
}

// end returns the last row of the wrapped line that begins at a row.
func (s sheet) end(row int) int {
	for s.at(row + 1).Continues {
		row++
	}
	return row
}

// cursor is a place in a sheet. The zero cursor goes to the sheet's start.
type cursor struct {
	row, top, left int
	moved          bool   // it has left the start, and no longer follows it
	seeks          uint64 // the object whose row it stays on until it is moved
}

// move goes by rows, and on to the next on which a line begins.
func (c *cursor) move(s sheet, by int) {
	stops := func(row int) bool { line := s.at(row); return !line.Continues && len(line.Spans) > 0 }
	step := either(by < 0, -1, 1)
	for _, direction := range []int{step, -step} {
		for row := clamp(c.row+by, 0, s.rows-1); row >= 0 && row < s.rows; row += direction {
			if stops(row) {
				c.row, c.moved, c.seeks = row, true, 0
				return
			}
		}
	}
}

// settle keeps the cursor on the sheet, and its line in view.
func (c *cursor) settle(s sheet, height int) {
	sought := -1
	if c.seeks != 0 {
		sought = s.find(func(line page.Line) bool { return line.Object == c.seeks })
	}
	if sought >= 0 {
		c.row = sought
	} else if !c.moved {
		c.row, c.top = s.start, s.start-height/2
	}
	c.row = clamp(c.row, 0, s.rows-1)
	// A margin shows that there is more to come, and brings titles back into view.
	margin := min(2, (height-1)/3)
	c.top = min(max(c.top, s.end(c.row)+margin+1-height), c.row-margin)
	c.top = clamp(c.top, 0, s.rows-height)
}

// box is a frame on the screen.
type box struct {
	x, y, width, height int
	joined              bool // its top is the bottom of the box above
	open                bool // the box below draws its bottom

	title   page.Line
	pinned  []page.Line // stay above the sheet
	sheet   sheet
	cursor  cursor
	focused bool
	marked  bool // show the cursor's place even without the focus
}

// textWidth is the room for text in a box of a width, beside its sides and the cursor's gutter.
func textWidth(boxWidth int) int { return boxWidth - 4 }

// room is the number of the sheet's rows that show.
func (b box) room() int { return max(0, b.height-either(b.open, 1, 2)-len(b.pinned)) }

func (b box) holds(x, y int) bool { return x >= b.x && x < b.x+b.width && y >= b.y && y < b.y+b.height }

// cell returns the place in the sheet of a place on the screen.
func (b box) cell(x, y int) (row, column int, inside bool) {
	y -= b.y + 1 + len(b.pinned)
	return b.cursor.top + y, x - b.x - 2 + b.cursor.left, y >= 0 && y < b.room() && b.cursor.top+y < b.sheet.rows
}

func (b box) edge() page.Tone { return either(b.focused, page.Accent, page.Faint) }

func rule(tone page.Tone, width int) page.Span { return tone.Of(strings.Repeat("─", max(0, width))) }

func (b box) draw() []page.Line {
	edge, inner := b.edge(), b.width-2
	top := b.title.Then(rule(edge, inner-b.title.Width())).Window(0, inner)
	rows := []page.Line{top.After(edge.Of(either(b.joined, "├", "╭"))).Then(edge.Of(either(b.joined, "┤", "╮")))}
	for _, line := range b.pinned {
		rows = append(rows, cut(line, 0, inner-1).After(edge.Of("│ ")).Then(edge.Of("│")))
	}
	last := b.sheet.end(b.cursor.row)
	for y := range b.room() {
		i := b.cursor.top + y
		under := i >= b.cursor.row && i <= last && i < b.sheet.rows && (b.focused || b.marked)
		line := cut(b.sheet.at(i), b.cursor.left, inner-1).After(page.Accent.Of(either(under, "▌", " ")))
		if under && b.focused {
			for j := range line.Spans[1:] {
				line.Spans[j+1].Ground = page.Lit
			}
		}
		rows = append(rows, line.After(edge.Of("│")).Then(edge.Of(either(b.thumb(y), "┃", "│"))))
	}
	if !b.open {
		rows = append(rows, page.Row(edge.Of("╰"), rule(edge, inner), edge.Of("╯")))
	}
	return rows
}

// thumb reports whether the scroll bar's thumb covers a row. It touches an end only at that end.
func (b box) thumb(y int) bool {
	room, hidden := b.room(), b.sheet.rows-b.room()
	if hidden <= 0 {
		return false
	}
	length := max(1, room*room/b.sheet.rows)
	from := b.cursor.top * (room - length) / hidden
	return y >= from && y < from+length
}

// cut returns exactly width cells of a line, and shows if more lies to the right.
func cut(line page.Line, from, width int) page.Line {
	if line.Width() > from+width && page.Plain.Of(line.String()).Width() > from+width {
		return line.Window(from, width-1).Then(page.Faint.Of("›"))
	}
	return line.Window(from, width)
}

func (b box) titled(spans ...page.Span) page.Line {
	return page.Row(slices.Concat([]page.Span{b.edge().Of("─ ")}, spans, []page.Span{page.Gap(1)})...)
}

// lay puts a box over the rows of the screen.
func lay(screen []page.Line, b box) {
	if b.height < 2 {
		return
	}
	for i, row := range b.draw() {
		if y := b.y + i; y >= 0 && y < len(screen) {
			beyond := screen[y].Width() - b.x - b.width
			line := screen[y].Window(0, b.x).Then(row.Spans...)
			if beyond > 0 {
				line = line.Then(screen[y].Window(b.x+b.width, beyond).Spans...)
			}
			screen[y] = line
		}
	}
}
