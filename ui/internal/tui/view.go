package tui

import (
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

func (m *model) View() tea.View { return m.display.paint(m.screen()) }

func (m *model) screen() []page.Line {
	width, height := m.display.width, m.display.height
	if m.tooSmall() {
		return page.Wrap([]page.Line{page.Prose(page.Plain.Ofs("mpistuck needs a terminal of %dx%d or more. q quits.", narrowest, lowest))}, width)
	}
	rows := make([]page.Line, height)
	rows[0], rows[height-1] = m.header(), m.footer()
	if m.now == nil {
		copy(rows[2:height-1], page.Indent(page.Wrap(page.Join(page.Note("Reading the ranks..."), m.noticeLines()), width-2), 1))
	} else {
		if m.player != nil {
			rows[1] = m.timeline()
		}
		for _, b := range append(m.layout.boxes[:], m.layout.atlas, m.layout.tree, m.layout.code) {
			lay(rows, b)
		}
		for i, line := range m.layout.notice {
			rows[height-1-len(m.layout.notice)+i] = cut(line, 0, width-1).After(page.Gap(1))
		}
	}
	if m.dialog != nil {
		dim(rows[1 : height-1])
		lay(rows, m.dialog.frame(width, height))
	}
	return rows
}

// dim moves what lies behind a dialog into the background.
func dim(rows []page.Line) {
	for i, row := range rows {
		rows[i].Spans = slices.Clone(row.Spans)
		for j := range row.Spans {
			rows[i].Spans[j].Tone, rows[i].Spans[j].Ground = page.Faint, page.Bare
		}
	}
}

// spread puts two lines at the ends of a row. The left one gives way.
func spread(left, right page.Line, width int) page.Line {
	return cut(left, 0, max(1, width-right.Width()-1)).Then(page.Gap(1)).Then(right.Spans...).Window(0, width)
}

func brand() page.Span { return page.Accent.Of(" mpistuck ").On(page.Filled) }

func (m *model) header() page.Line {
	left := page.Row(brand())
	if m.now == nil {
		return left
	}
	right, width := m.status(), m.display.width
	parts := []page.Span{
		page.Strong.Ofs(" %s", m.now.Job.Program).Cut(width / 5),
		page.Warn.Of(either(m.options.Banner != "", " · "+m.options.Banner, "")),
		page.Plain.Ofs(" · %s", m.now.extent),
	}
	// The id is the first thing to go where the row is short.
	left = left.Then(parts...)
	if id := page.Faint.Ofs(" · job %s", m.now.Job.ID); left.Width()+id.Width()+right.Width() < width {
		left = left.Then(id)
	}
	return spread(left, right, width)
}

// status says how fresh the data is, and gives the verdict.
func (m *model) status() page.Line {
	var line page.Line
	word := func(span page.Span) { line = line.Then(span, page.Gap(1)) }
	if held := m.now.held; len(held) > 0 && !m.now.ended() {
		word(page.Warn.Ofs("%s HELD", words.Count(held.Len())))
	}
	switch l := m.live; {
	case l == nil:
		word(page.Accent.Of("REPLAY"))
	case m.now.ended():
	case l.staleness() > 0:
		word(page.Bad.Ofs("%s OLD", page.Age(l.staleness())))
	case l.recording:
		word(page.Bad.Of("● REC"))
	default:
		word(page.Good.Of("LIVE"))
	}
	tone, verdict := page.VerdictTone(m.now.Verdict), strings.ToUpper(string(m.now.Verdict))
	if m.now.ended() {
		tone, verdict = page.Plain, "ENDED "+m.now.Time.Local().Format(time.TimeOnly)
	} else if page.Computes(m.now.Snapshot, m.now.Diagnosis) {
		tone, verdict = page.Good, "COMPUTING"
	} else if m.now.Verdict != inspect.Progressing && m.now.still >= time.Second {
		verdict += " " + page.Age(m.now.still)
	}
	return line.Then(tone.Ofs(" %s ", verdict).On(page.Filled))
}

// noticeLines are what stands above the footer: trouble with sampling, an action under way, and the
// answer to the last key.
func (m *model) noticeLines() []page.Line {
	var lines []page.Line
	if m.live != nil && m.live.failure != nil {
		lines = append(lines, page.Prose(page.Bad.Of("The last sample failed: "), page.Plain.Ofs("%v", m.live.failure)))
	}
	if p := m.player; p != nil && p.damage != nil {
		lines = append(lines, page.Prose(page.Bad.Ofs("Sample %d cannot be read%s: ", p.at+1, either(m.now != nil, ", so this is another", "")), page.Plain.Ofs("%v", p.damage)))
	}
	if m.acting.busy != "" {
		lines = append(lines, page.Prose(page.Warn.Of(m.acting.busy), page.Faint.Of("  (esc cancels)")))
	}
	return append(lines, m.notice...)
}

// hint is a key with what it does now.
type hint struct{ key, does string }

func hints(width int, all ...hint) page.Line {
	var line page.Line
	for _, h := range all {
		if next := line.Then(page.Gap(1), page.Accent.Of(h.key), page.Faint.Ofs(" %s ", h.does)); next.Width() <= width {
			line = next
		}
	}
	return line
}

func (m *model) footer() page.Line {
	width := m.display.width
	switch {
	case m.prompt != nil:
		return m.prompt.line(width)
	case m.dialog != nil:
		return hints(width, m.dialog.hints()...)
	}
	right := hints(width, hint{"?", "help"}, hint{"q", "quit"})
	return spread(hints(width-right.Width()-1, m.hints()...), right, width)
}
