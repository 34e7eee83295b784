package tui

import (
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// logSheet lists the user's actions, and beneath them the events that led up to this moment.
func (m *model) logSheet(width int) sheet {
	var lines []page.Line
	for _, entry := range m.log() {
		label := page.Faint.Of(entry.Time.Local().Format(time.TimeOnly) + "  ")
		for text := range strings.SplitSeq(entry.Text, "\n") {
			lines, label = append(lines, page.Item(label, page.Plain.Of(text))), page.Gap(label.Width())
		}
	}
	if m.player != nil && !m.player.logRead() {
		lines = append(lines, page.Note("Reading the recording...")...)
	} else if len(lines) == 0 {
		lines = page.Note("Nothing has been done to the job.")
	}
	latest, history := len(page.Wrap(lines[:len(lines)-1], width)), m.now.History
	if m.player == nil || len(history.Operations) == 0 {
		s := sheetOf(lines, width)
		s.start = latest
		return s
	}
	lines = page.Wrap(page.Join(lines, []page.Line{page.Prose(
		page.Strong.Ofs("%s since the sample before", words.Plural(len(history.Operations), "event")),
		page.Warn.Of(either(history.Lost > 0, "; "+words.Count(history.Lost)+" more were lost", "")))}), width)
	return sheet{
		rows:  len(lines) + len(history.Operations),
		start: either(m.player.onEvent(), len(lines)+m.player.event, latest),
		row: func(i int) page.Line {
			if i < len(lines) {
				return lines[i]
			}
			return eventLine(m.now.Snapshot, history.Operations[i-len(lines)])
		},
	}
}

func (m *model) log() []inspect.LogEntry {
	if m.live != nil {
		return m.live.log
	}
	return m.player.logUntil(m.now.Time)
}

func eventLine(s *inspect.Snapshot, op inspect.Operation) page.Line {
	inMPI := op.Layer == inspect.MPILayer
	verb := either(op.Ends, either(inMPI, "leaves", "completes"), either(inMPI, "enters", "posts"))
	_, site := s.Stacks[op.Stack].MPICall()
	line := page.Row(page.Faint.Of(op.Time.Local().Format("15:04:05.000000")+"  "), page.Strong.Ofs("rank %-3d ", op.Rank),
		page.Plain.Ofs("%-10s", verb), page.Accent.Of(op.Name), page.Plain.Of(words.At(site)), page.Faint.Ofs("  %s %d", either(inMPI, "thread", "QP"), op.Object))
	line.Link, line.Site = page.Link{Rank: op.Rank, Layer: op.Layer, Object: op.Object}, site
	return line
}
