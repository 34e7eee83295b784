package tui

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

const (
	mostPulses = 60
	// mostBeats bounds the memory of the sparklines. A very large job gets shorter ones.
	mostBeats = 2_000_000
)

var rateNames = [...]string{"MPI calls", "progress turns", "RDMA completions"}

// pulse is the rates of one moment.
type pulse struct {
	beats []beat // sorted by rank
	pace  float64
	job   [len(rateNames)]float64
}

type beat struct {
	rank  int32
	rates [len(rateNames)]float32
}

func pulsesKept(s *inspect.Snapshot) int { return clamp(mostBeats/max(1, len(s.Ranks)), 2, mostPulses) }

func newPulse(s *inspect.Snapshot) pulse {
	p := pulse{beats: make([]beat, len(s.Ranks)), pace: paceOf(s)}
	for i := range s.Ranks {
		r, turns := &s.Ranks[i], 0.0
		for j := range r.Threads {
			turns += r.Threads[j].Trend.TurnRate
		}
		p.beats[i].rank = int32(r.Rank)
		for kind, rate := range [...]float64{r.Trend.CallRate, turns, r.Trend.CompletionRate} {
			p.beats[i].rates[kind] = float32(rate)
			p.job[kind] += rate
		}
	}
	return p
}

// withPulse returns the recent past with one more moment. A first sample has no rates.
func withPulse(past []pulse, s *inspect.Snapshot) []pulse {
	if s.Watched == 0 {
		return nil
	}
	return append(slices.Clone(past[max(0, len(past)+1-pulsesKept(s)):]), newPulse(s))
}

func (p pulse) of(rank, kind int) float64 {
	if i := indexOf(len(p.beats), rank, func(i int) int { return int(p.beats[i].rank) }); i >= 0 {
		return float64(p.beats[i].rates[kind])
	}
	return 0
}

func (m *model) progressSheet(width int) sheet {
	lines := page.Join(m.sparklines(width), page.Profile(m.now.Snapshot, m.selected().Profile), m.layer(inspect.ProgressLayer))
	if m.now.History.Carried.Contains(m.rank) {
		lines = page.Join(lines, page.Note("This rank had not changed, so the recording has its counters from up to 30 s earlier."))
	}
	return sheetOf(lines, width)
}

// sparklines sets the rank's recent rates beside the whole job's, for the kinds that are counted.
func (m *model) sparklines(width int) []page.Line {
	r := m.selected()
	turns := slices.ContainsFunc(r.Threads, func(t inspect.Thread) bool { return t.Engine != nil })
	var kinds []int
	for kind, counted := range [...]bool{r.MPI != nil && !r.FromOutside(), turns, r.Verbs != nil && !r.Verbs.KernelOnly && len(r.Verbs.CQs) > 0} {
		if counted && len(m.now.pulses) > 0 {
			kinds = append(kinds, kind)
		}
	}
	recent := m.now.pulses[max(0, len(m.now.pulses)-max(1, (width-40)/2)):]
	return page.Table("recent samples|this rank|now|whole job|now", kinds, len(kinds), func(kind int) page.Line {
		var own, all []float64
		for _, p := range recent {
			own, all = append(own, p.of(r.Rank, kind)), append(all, p.job[kind])
		}
		last := len(recent) - 1
		return page.Row(page.Plain.Of(rateNames[kind]), page.Sparkline(own), page.Plain.Of(page.Rate(own[last])), page.Sparkline(all), page.Plain.Of(page.Rate(all[last])))
	})
}
