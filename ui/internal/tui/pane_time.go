package tui

import (
	"cmp"
	"context"
	"slices"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// paceOf is a job's rate of progress: its MPI calls a second, or without the probe the ranks that progressed.
func paceOf(s *inspect.Snapshot) float64 {
	var calls, moved float64
	for i := range s.Ranks {
		if s.Ranks[i].Trend.Progressed {
			calls, moved = calls+s.Ranks[i].Trend.CallRate, moved+1
		}
	}
	return cmp.Or(calls, moved)
}

// fallOf returns the first rate of the slower of two stretches, or -1 if no split makes the second clearly slower.
func fallOf(rates []float64) int {
	const shortest, clearly = 2, 0.7
	var total, before, best float64
	for _, rate := range rates {
		total += rate
	}
	fall := -1
	for at, rate := range rates {
		early, late := float64(at), float64(len(rates)-at)
		if from, to := before/early, (total-before)/late; early >= shortest && late >= shortest && to < clearly*from {
			if score := early * late * (from - to) * (from - to); score > best {
				fall, best = at, score
			}
		}
		before += rate
	}
	return fall
}

// findFall reads a recording coarsely, and then the samples around the fall.
func (r *reel) findFall(ctx context.Context) int {
	const most = 128
	fall := -1
	for from, to, step := 1, r.Len(), 0; step != 1; {
		step = max(1, (to-from+most-1)/most)
		var rates []float64
		var moments []int
		for at := from; at < to && ctx.Err() == nil; at += step {
			if s, err := r.snapshot(at); err == nil && s.Watched > 0 && !s.Job.Ended {
				rates, moments = append(rates, paceOf(s)), append(moments, at)
			}
		}
		found := fallOf(rates)
		if found < 0 {
			break
		}
		fall = moments[found]
		from, to = max(1, fall-2*step), min(r.Len(), fall+2*step)
	}
	return fall
}

func (m *model) seekFall() tea.Cmd {
	p := m.player
	return m.work.do(func(ctx context.Context) update {
		fall := p.reel.findFall(ctx)
		return func(m *model) tea.Cmd {
			if fall < 0 {
				m.say(page.Warn, "The job's rate of progress did not fall in this recording.")
				return nil
			}
			m.say(page.Plain, "The job's rate of progress fell at this sample.")
			return m.seek(fall)
		}
	})
}

func (m *model) timeSheet(width int) sheet {
	return sheetOf(page.Join(m.paceLines(width), m.heatMap(width), page.Titled("Who is behind, least advanced first", page.Indent(page.Stages(m.now.Stages, paneRows), 2))), width)
}

func (m *model) paceLines(width int) []page.Line {
	var rates []float64
	for _, p := range m.now.pulses[max(0, len(m.now.pulses)-max(1, width-30)):] {
		rates = append(rates, p.pace)
	}
	if len(rates) == 0 {
		return page.Note("The rate of progress takes a second sample.")
	}
	last := rates[len(rates)-1]
	lines := []page.Line{page.Row(page.Sparkline(rates), page.Plain.Of(" "+either(m.now.probed, page.Rate(last)+" MPI calls", words.Plural(int(last), "rank")+" moved")))}
	if fall := fallOf(rates); fall >= 0 {
		lines = append(lines, page.Row(page.Gap(fall), page.Bad.Of("↑ the rate fell")))
	}
	return page.Titled("Progress, by sample", page.Indent(lines, 2))
}

// heatOf is a digit for the tenths of a rank's time that go to MPI, so that it needs no colour.
func (now *moment) heatOf(rank int) page.Span {
	share := 0.0
	if r := now.Rank(rank); r == nil || r.State.Dead() {
		return page.Faint.Of("-")
	} else if r.Profile != nil {
		share = r.Profile.InMPI
	} else if now.position(now.index(rank)).Call != "" {
		share = 1
	}
	tenths := clamp(int(10*share), 0, 9)
	return []page.Tone{page.Good, page.Warn, page.Bad}[tenths*3/10].Ofs("%d", tenths)
}

func (m *model) heatMap(width int) []page.Line {
	const label = 16
	var lines []page.Line
	for _, h := range m.now.hosts {
		name := h.name
		for ranks := range slices.Chunk(slices.Collect(h.ranks.All()), max(8, (width-label-4)/2)) {
			line := page.Row(page.Plain.Of(name).Cut(label - 1).Fit(min(label, m.now.atlas.label+1)))
			for _, rank := range ranks {
				line.Spans = append(line.Spans, page.Gap(1), m.now.heatOf(rank).On(either(rank == m.rank, page.Filled, page.Bare)))
			}
			line.Link = page.Link{Rank: m.now.foremost(inspect.NewRankSet(ranks...)), Layer: inspect.ProgressLayer}
			if lines, name = append(lines, line), ""; len(lines) == paneRows {
				return page.Titled("Tenths of each rank's time in MPI, on the first nodes", page.Indent(lines, 2))
			}
		}
	}
	return page.Titled("Tenths of each rank's time in MPI. The others wait for a rank with few", page.Indent(lines, 2))
}
