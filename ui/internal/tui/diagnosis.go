package tui

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

const mostFacts = 50

func (m *model) fillDiagnosis(b *box) {
	title := []page.Span{page.Strong.Of("Diagnosis")}
	if n := len(m.now.Findings); n > 1 {
		title = append(title, page.Plain.Ofs(" %d of %s", m.finding+1, words.Count(n)), page.Faint.Of(" (n: next)"))
	}
	if len(m.now.Unreachable) > 0 {
		title = append(title, page.Bad.Ofs(" · %s did not answer", words.Plural(len(m.now.Unreachable), "node")))
	}
	b.title, b.sheet = b.titled(title...), m.diagnosisSheet(textWidth(b.width))
}

// diagnosisSheet has the cause and the cure first, since a small screen shows no more.
func (m *model) diagnosisSheet(width int) sheet {
	outlook := page.Prose(page.VerdictTone(m.now.Verdict).Of(page.Outlook(m.now.Snapshot, m.now.Diagnosis)))
	var lines []page.Line
	f := m.shownFinding()
	if f == nil || m.now.ended() {
		lines = append(lines, outlook)
	}
	if f != nil {
		head := page.Headline(*f)
		head = head.After(head.Spans[0].Tone.Of("✖ "))
		lines = slices.Concat(lines, []page.Line{head}, page.Indent(slices.Concat(
			m.origin(f.Origin), []page.Line{page.Prose(page.Plain.Of(f.Summary))}, m.offer(f), page.Advice(*f), page.Evidence(*f, mostFacts)), 2))
	}
	lines = append(lines, page.Titled("Did not answer", page.Unreachable(m.now.Snapshot, mostFacts))...)
	if !m.now.probed && len(m.now.Ranks) > 0 {
		lines = append(lines, page.Note("%s", page.ProbeHint)...)
	}
	return sheetOf(lines, width)
}

// offer names the finding's remedy.
func (m *model) offer(f *inspect.Finding) []page.Line {
	if len(f.Remedies) == 0 || m.now.ended() {
		return nil
	}
	remedy := page.Plain.Ofs("%s (%s)", cures(f)[0], actionWords[f.Remedies[0].Action])
	if m.options.Actor == nil {
		return []page.Line{page.Item(page.Good.Of("Remedy: "), remedy)}
	}
	return []page.Line{page.Item(page.Good.Of("Press u to unblock: "), remedy)}
}

// origin is the user's line, with its text once that has been read.
func (m *model) origin(o *inspect.OwnLine) []page.Line {
	if o == nil {
		return nil
	}
	var source page.Source
	if known := m.source(o.Frame.File); known != nil {
		source = *known
	}
	lines := append([]page.Line{page.Origin(o, source)}, source.Around(o.Frame.Line, 0)...)
	lines[len(lines)-1].Site, lines[len(lines)-1].Object = o.Frame, 0
	return lines
}
