package tui

import (
	"bytes"
	"fmt"
	"slices"
	"sort"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// sign is how the map shows a rank. Each has a shape of its own, so that it needs no colour.
type sign = byte

const (
	culpritSign sign = iota
	waitingSign
	workingSign
	outsideSign
	heldSign
	stoppedSign
	stateDSign
	deadSign
	exitedSign
	unseenSign
)

var signs = [...]struct {
	shape, means string
	tone         page.Tone
}{
	culpritSign: {"✖", "culprit", page.Bad},
	waitingSign: {"○", "in MPI", page.Warn},
	workingSign: {"●", "progressing", page.Good},
	outsideSign: {"·", "outside MPI", page.Plain},
	heldSign:    {"H", "held", page.Accent},
	stoppedSign: {"T", "stopped", page.Bad},
	stateDSign:  {"D", "state D", page.Bad},
	deadSign:    {"Z", "dead", page.Bad},
	exitedSign:  {"-", "exited", page.Faint},
	unseenSign:  {"?", "not seen", page.Bad},
}

var activitySigns = map[inspect.Activity]sign{
	inspect.Works: workingSign, inspect.IsHeld: heldSign, inspect.IsStopped: stoppedSign,
	inspect.InStateD: stateDSign, inspect.IsDead: deadSign, inspect.IsFinished: exitedSign,
}

// manyHosts is how many the map shows before it folds neighbours that look alike.
const manyHosts = 16

// atlas is the map of all ranks.
type atlas struct {
	strips []strip
	counts [len(signs)]int
	label  int // the width of the longest
	widest int // the most ranks in a strip
}

// strip is the ranks of one host, or of the first of several that look alike.
type strip struct {
	label string
	ranks []int
	signs []sign
	all   inspect.RankSet // with those of the hosts that it stands for
	hosts int
}

func (now *moment) signOf(rank int) sign {
	index := now.index(rank)
	if index < 0 {
		return unseenSign
	}
	at := now.position(index)
	if now.culprits.Contains(rank) && at.Activity != inspect.IsHeld {
		return culpritSign
	}
	if s, special := activitySigns[at.Activity]; special {
		return s
	}
	return either(at.Call != "", waitingSign, outsideSign)
}

func newAtlas(now *moment) atlas {
	hosts := slices.Clone(now.hosts)
	for _, lost := range now.Unreachable {
		if ranks := lost.Ranks.Intersect(inspect.RankSet{{Last: now.Job.Size - 1}}).Without(now.seen); len(ranks) > 0 {
			hosts = append(hosts, host{lost.Host, ranks})
		}
	}
	var a atlas
	for _, h := range hosts {
		s := strip{label: page.Plain.Of(h.name).Cut(16).String(), ranks: slices.Collect(h.ranks.All()), all: slices.Clone(h.ranks), hosts: 1}
		for _, rank := range s.ranks {
			s.signs = append(s.signs, now.signOf(rank))
			a.counts[s.signs[len(s.signs)-1]]++
		}
		if n := len(a.strips); n > 0 && len(hosts) > manyHosts && bytes.Equal(a.strips[n-1].signs, s.signs) {
			a.strips[n-1].hosts++
			a.strips[n-1].all = append(a.strips[n-1].all, h.ranks...)
		} else {
			a.strips = append(a.strips, s)
		}
	}
	for i := range a.strips {
		s := &a.strips[i]
		if s.all = s.all.Union(nil); s.hosts > 1 {
			s.label += fmt.Sprintf(" +%d", s.hosts-1)
		}
		a.label, a.widest = max(a.label, page.Plain.Of(s.label).Width()), max(a.widest, len(s.ranks))
	}
	return a
}

func (a *atlas) legend(width int) []page.Line {
	lines := []page.Line{{}}
	for s, count := range a.counts {
		if count == 0 {
			continue
		}
		entry := page.Row(signs[s].tone.Of(signs[s].shape), page.Faint.Ofs(" %s: %s  ", signs[s].means, words.Count(count)))
		if last := &lines[len(lines)-1]; last.Width()+entry.Width()-2 <= width {
			*last = last.Then(entry.Spans...)
		} else {
			lines = append(lines, entry)
		}
	}
	return lines
}

// atlasSheet has the legend, and then as many rows for each strip as it needs.
func (m *model) atlasSheet(width int) sheet {
	a, selected := &m.now.atlas, m.rank
	legend, margin := a.legend(width), a.label+2
	pitch := either(2*a.widest <= width-margin, 2, 1)
	across := max(8, (width-margin)/pitch/8*8)
	s, firsts := sheet{rows: len(legend)}, make([]int, len(a.strips))
	for i, strip := range a.strips {
		if firsts[i] = s.rows; strip.all.Contains(selected) {
			s.start = s.rows + max(0, slices.Index(strip.ranks, selected))/across
		}
		s.rows += (len(strip.ranks) + across - 1) / across
	}
	locate := func(row int) (strip *strip, from, to int) {
		i := sort.SearchInts(firsts, row+1) - 1
		from = (row - firsts[i]) * across
		return &a.strips[i], from, min(from+across, len(a.strips[i].ranks))
	}
	s.row = func(row int) page.Line {
		if row < len(legend) {
			return legend[row]
		}
		strip, from, to := locate(row)
		line := page.Row(page.Plain.Of(either(from == 0, strip.label, "")).Fit(margin))
		for i := from; i < to; i++ {
			look := signs[strip.signs[i]]
			line.Spans = append(line.Spans, look.tone.Of(look.shape).On(either(strip.ranks[i] == selected, page.Filled, page.Bare)), page.Gap(pitch-1))
		}
		line.Link = page.Link{Rank: m.now.foremost(inspect.NewRankSet(strip.ranks[from:to]...)), Layer: inspect.StackLayer}
		return line
	}
	s.rankAt = func(row, x int) (int, bool) {
		if row < len(legend) || x < margin {
			return 0, false
		}
		strip, from, to := locate(row)
		at := from + (x-margin)/pitch
		return strip.ranks[min(at, to-1)], at < to
	}
	return s
}

// fillAtlas keeps the map in view beneath the ranks.
func (m *model) fillAtlas(b *box) {
	if b.width > 0 {
		b.title, b.sheet = b.titled(page.Strong.Of(mapPane)), m.atlasSheet(textWidth(b.width))
		b.cursor.settle(b.sheet, b.room())
	}
}
