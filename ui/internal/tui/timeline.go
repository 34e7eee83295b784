package tui

import (
	"fmt"
	"time"

	tea "charm.land/bubbletea/v2"

	"mpistuck/ui/internal/page"
)

// ends returns the labels at the two ends of the timeline, and the room between them. Their widths
// stay the same throughout a recording.
func (p *player) ends(width int) (left, right page.Line, room int) {
	total := fmt.Sprint(len(p.times))
	left = page.Row(
		either(p.playing, page.Good.Of(" playing"), page.Faint.Of(" paused ")), page.Faint.Ofs(" %gx", speeds[p.speed]).Fit(7),
		page.Strong.Of(p.times[p.at].Local().Format(time.TimeOnly)+" "))
	right = page.Row(page.Faint.Ofs(" %*d/%s ", len(total), p.at+1, total))
	return left, right, width - left.Width() - right.Width()
}

// timeline shows the moment in the recording, and where progress stopped.
func (m *model) timeline() page.Line {
	p := m.player
	line, right, room := p.ends(m.display.width)
	column := func(at int) int { return at * (room - 1) / max(1, len(p.times)-1) }
	knob, stall := column(p.wanted), either(p.stall >= 0, column(p.stall), room)
	var bar []page.Span
	for x := range room {
		tone, shape := either(x > stall, page.Bad, page.Accent), "━"
		switch {
		case x == knob:
			tone, shape = page.Strong, "●"
		case x == stall:
			tone, shape = page.Bad, "!"
		case x > knob:
			tone, shape = page.Faint, "─"
		}
		bar = append(bar, tone.Of(shape))
	}
	return line.Then(bar...).Then(right.Spans...)
}

func (m *model) clickTimeline(x int) tea.Cmd {
	left, _, room := m.player.ends(m.display.width)
	if x -= left.Width(); x < 0 {
		return m.playOrPause()
	}
	return m.seek((x*(len(m.player.times)-1) + room/2) / max(1, room-1))
}
