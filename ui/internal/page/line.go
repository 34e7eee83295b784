// Package page lays out what both the text report and the TUI show, as lines of toned text. All
// text enters through Tone.Of, which cleans it, so no view can pass on an escape sequence.
package page

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/clean"
)

// Tone is the part that some text plays. The TUI turns it into a colour, and the report ignores it.
type Tone uint8

// The tones.
const (
	Plain Tone = iota
	Faint
	Strong
	Accent
	Good
	Warn
	Bad
)

// Ground is what lies behind some text.
type Ground uint8

// The grounds.
const (
	Bare   Ground = iota
	Lit           // under the cursor
	Filled        // a badge, in the colour of its tone
)

// Span is clean text in one tone.
type Span struct {
	text   string
	Tone   Tone
	Ground Ground
}

// Of returns the text in this tone.
func (t Tone) Of(text string) Span { return Span{text: clean.Text(text), Tone: t} }

// On returns the span on a ground.
func (s Span) On(ground Ground) Span {
	s.Ground = ground
	return s
}

// Ofs is Of with a format.
func (t Tone) Ofs(format string, args ...any) Span { return t.Of(fmt.Sprintf(format, args...)) }

func (s Span) String() string { return s.text }

// Width is the number of terminal cells that the span takes.
func (s Span) Width() int { return widthOf(s.text) }

// widthOf spares ASCII, lines and blocks, which are most of a screen, the search for graphemes.
func widthOf(text string) (n int) {
	for _, r := range text {
		if (r < ' ' || r > '~') && (r < '─' || r > '▟') {
			return ansi.StringWidth(text)
		}
		n++
	}
	return n
}

// Fit cuts or pads the span to a width.
func (s Span) Fit(width int) Span {
	s = s.Cut(width)
	s.text += strings.Repeat(" ", max(0, width-s.Width()))
	return s
}

// Cut shortens the span to at most a width.
func (s Span) Cut(width int) Span {
	if s.Width() > width {
		s.text = ansi.Truncate(s.text, max(0, width), "..")
	}
	return s
}

// CutMiddle shortens the text like Cut, but keeps its end, as of a file's name and line.
func (s Span) CutMiddle(width int) Span {
	const kept = 7
	if over := s.Width() - width; over > 0 && width > kept+2 {
		s.text = ansi.Truncate(s.text, width-kept, "..") + ansi.TruncateLeft(s.text, s.Width()-kept, "")
	}
	return s.Cut(width)
}

// Gap is that many spaces.
func Gap(width int) Span { return Span{text: strings.Repeat(" ", max(0, width))} }

// Link is a place that a line leads to. It is none if Layer is empty.
type Link struct {
	Rank   int
	Layer  inspect.Layer
	Object uint64
}

// Line is one row of a page.
type Line struct {
	Spans  []Span
	Object uint64 // the id of the thread, QP, CQ or registration that it shows
	Link   Link
	Site   inspect.Frame // the place in the source that it is about
	// Prose may be wrapped, with later rows indented by Hang.
	Prose bool
	Hang  int
	// Continues is set on the later rows of wrapped prose.
	Continues bool
}

// Row returns a line that is never wrapped.
func Row(spans ...Span) Line { return Line{Spans: spans} }

// Prose returns a line that may be wrapped.
func Prose(spans ...Span) Line { return Line{Spans: spans, Prose: true} }

// Item returns prose that hangs from a label.
func Item(label Span, spans ...Span) Line {
	return Line{Spans: append([]Span{label}, spans...), Prose: true, Hang: label.Width()}
}

func (l Line) String() string {
	var text strings.Builder
	for _, span := range l.Spans {
		text.WriteString(span.text)
	}
	return strings.TrimRight(text.String(), " ")
}

// Width is the number of terminal cells that the line takes.
func (l Line) Width() int {
	width := 0
	for _, span := range l.Spans {
		width += span.Width()
	}
	return width
}

// After returns the line with spans put before it.
func (l Line) After(spans ...Span) Line {
	l.Hang += Row(spans...).Width()
	l.Spans = append(spans[:len(spans):len(spans)], l.Spans...)
	return l
}

// Then returns the line with spans put after it.
func (l Line) Then(spans ...Span) Line {
	l.Spans = append(l.Spans[:len(l.Spans):len(l.Spans)], spans...)
	return l
}

// Window returns exactly width cells of the line, from the given cell on.
func (l Line) Window(from, width int) Line {
	var spans []Span
	for _, span := range l.Spans {
		whole := span.Width()
		if from > 0 {
			span.text = ansi.TruncateLeft(span.text, from, "")
			if rest := whole - from; rest > 0 && span.Width() > rest { // half of a wide character is left
				span.text = " " + ansi.TruncateLeft(span.text, 2, "")
			}
			from -= whole
		}
		if width <= 0 {
			break
		}
		if span.Width() > width {
			span.text = ansi.Truncate(span.text, width, "")
			span = span.Fit(width)
		}
		spans, width = append(spans, span), width-span.Width()
	}
	l.Spans = append(spans, Gap(width))
	return l
}

// Indent moves lines to the right.
func Indent(lines []Line, by int) []Line {
	moved := make([]Line, len(lines))
	for i, line := range lines {
		moved[i] = line.After(Gap(by))
	}
	return moved
}

// Wrap breaks prose at spaces so that it fits a width. Other lines stay as they are.
func Wrap(lines []Line, width int) []Line {
	var rows []Line
	for _, line := range lines {
		if line.Prose && line.Width() > width {
			rows = append(rows, line.wrap(width)...)
		} else {
			rows = append(rows, line)
		}
	}
	return rows
}

func (l Line) wrap(width int) []Line {
	var rows []Line
	hang, used, row := min(l.Hang, width/2), 0, l
	row.Spans = nil
	for _, span := range l.Spans {
		for word := range strings.SplitAfterSeq(span.text, " ") {
			if used > hang && used+widthOf(strings.TrimRight(word, " ")) > width {
				rows = append(rows, row)
				row.Spans, row.Continues, used = []Span{Gap(hang)}, true, hang
			}
			if last := len(row.Spans) - 1; last >= 0 && row.Spans[last].Tone == span.Tone && row.Spans[last].Ground == span.Ground {
				row.Spans[last].text += word
			} else {
				row.Spans = append(row.Spans, Span{word, span.Tone, span.Ground})
			}
			used += widthOf(word)
		}
	}
	return append(rows, row)
}

// Join puts an empty line between the blocks that are not empty.
func Join(blocks ...[]Line) []Line {
	var lines []Line
	for _, block := range blocks {
		if len(block) > 0 && len(lines) > 0 {
			lines = append(lines, Line{})
		}
		lines = append(lines, block...)
	}
	return lines
}

// Titled puts a title above lines, if there are any.
func Titled(title string, lines []Line) []Line {
	if len(lines) == 0 {
		return nil
	}
	return append([]Line{Prose(Strong.Of(title))}, lines...)
}

// Note is a block of one faint sentence.
func Note(format string, args ...any) []Line { return []Line{Prose(Faint.Ofs(format, args...))} }

// List gives a line for each of the first few items, and counts the rest.
func List[T any](items []T, most int, line func(T) Line) []Line {
	var lines []Line
	for _, item := range items[:min(len(items), most)] {
		lines = append(lines, line(item))
	}
	return append(lines, more(len(items)-most)...)
}

func more(left int) []Line {
	if left <= 0 {
		return nil
	}
	return Note("... and %s more", words.Count(left))
}

// widestCell keeps one long name from pushing the other columns out of sight.
const widestCell = 44

// Table aligns the spans of the first few items' rows under titles, which are separated by "|". A
// column that is empty in every row is left out.
func Table[T any](titles string, items []T, most int, row func(T) Line) []Line {
	if len(items) == 0 {
		return nil
	}
	var head Line
	for title := range strings.SplitSeq(titles, "|") {
		head.Spans = append(head.Spans, Faint.Of(title))
	}
	lines := append([]Line{head}, List(items[:min(len(items), most)], most, row)...)
	widths := make([]int, len(head.Spans))
	for _, line := range lines[1:] {
		for i, cell := range line.Spans {
			if width := cell.Width(); width > 0 {
				widths[i] = min(widestCell, max(widths[i], width, head.Spans[i].Width()))
			}
		}
	}
	for i, line := range lines {
		lines[i].Spans = align(line.Spans, widths)
	}
	if strings.Trim(titles, "|") == "" {
		lines = lines[1:]
	}
	return append(lines, more(len(items)-most)...)
}

func align(cells []Span, widths []int) []Span {
	var spans []Span
	for i, cell := range cells {
		switch {
		case widths[i] == 0:
		case i == len(widths)-1:
			spans = append(spans, cell)
		default:
			spans = append(spans, cell.Fit(widths[i]), Gap(2))
		}
	}
	return spans
}
