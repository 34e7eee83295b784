package page

import "slices"

// Arrow leads from some rows of a page to another.
type Arrow struct {
	From []int
	To   int
}

// mostLanes bounds the margin. An arrow that finds no lane is left out, so rows must also say in
// words where they lead.
const mostLanes = 6

// The sides of a cell that a line leaves by.
const (
	north = 1 << iota
	south
	west
	east
)

var joints = map[uint8]rune{
	0: ' ', north | south: '│', west | east: '─', south | east: '╭', north | east: '╰',
	north | south | east: '├', south | west | east: '┬', north | west | east: '┴', north | south | west | east: '┼',
}

func (a Arrow) reach() (top, bottom int) {
	return min(a.To, slices.Min(a.From)), max(a.To, slices.Max(a.From))
}

// WithArrows draws arrows in a margin to the left of the lines. Short ones lie closest to the text.
func WithArrows(lines []Line, arrows []Arrow) []Line {
	arrows = slices.Clone(arrows)
	slices.SortStableFunc(arrows, func(a, b Arrow) int {
		aTop, aBottom := a.reach()
		bTop, bBottom := b.reach()
		return aBottom - aTop - (bBottom - bTop)
	})
	margin := margin{cells: make([][mostLanes]uint8, len(lines)), tips: make([]rune, len(lines))}
	for _, arrow := range arrows {
		margin.draw(arrow)
	}
	drawn := make([]Line, len(lines))
	for row, line := range lines {
		drawn[row] = line.After(Accent.Of(margin.text(row)))
	}
	return drawn
}

// margin has, for each row, the sides of each lane's cell. Lane 0 is next to the text.
type margin struct {
	cells [][mostLanes]uint8
	tips  []rune
	lanes int
}

func (m *margin) draw(a Arrow) {
	top, bottom := a.reach()
	lane := 0
	for lane < mostLanes && slices.ContainsFunc(m.cells[top:bottom+1], func(row [mostLanes]uint8) bool { return row[lane]&(north|south) != 0 }) {
		lane++
	}
	if lane == mostLanes || top == bottom {
		return
	}
	m.lanes = max(m.lanes, lane+1)
	for row := top; row < bottom; row++ {
		m.cells[row][lane] |= south
		m.cells[row+1][lane] |= north
	}
	for _, row := range append([]int{a.To}, a.From...) {
		m.cells[row][lane] |= east
		for inner := range lane {
			m.cells[row][inner] |= west | east
		}
		m.tips[row] = '─'
	}
	m.tips[a.To] = '▶'
}

func (m *margin) text(row int) string {
	var text []rune
	for lane := m.lanes - 1; lane >= 0; lane-- {
		sides, between := m.cells[row][lane], ' '
		if sides&east != 0 {
			between = '─'
		}
		text = append(text, joints[sides], between)
	}
	return string(append(text, max(' ', m.tips[row]), ' '))
}
