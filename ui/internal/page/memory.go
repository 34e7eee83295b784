package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

const gaugeWidth = 20

func (d Detail) memory(v *inspect.Verbs) []Line {
	m := &v.Memory
	if m.Count == 0 && m.Failures == 0 && len(m.InFlight) == 0 {
		return nil
	}
	sum := Prose(Strong.Ofs("%s in %s", words.Bytes(m.Bytes), words.Plural(m.Count, "registration")),
		Plain.Of(when(m.InUseBytes+m.IdleBytes > 0, fmt.Sprintf(": %s in use, %s idle", words.Bytes(m.InUseBytes), words.Bytes(m.IdleBytes)))),
		Bad.Of(when(m.Failures > 0, "; "+words.Plural(m.Failures, "attempt")+" failed")))
	mrs := Table("MR|device|address|size|use|age|made at|access", m.MRs, d.Rows, func(mr inspect.MR) Line {
		line := Row(Strong.Ofs("%d", mr.ID), Plain.Of(mr.Device), address(mr.Address), Plain.Of(words.Bytes(mr.Length)), Plain.Of(string(mr.Use)),
			ageOf(d.Rank, mr.Created), Plain.Of(mr.Site.Place()), Faint.Of(commas(mr.Access...)))
		line.Object, line.Site = mr.ID, mr.Site
		return line
	})
	mrs = append(mrs, missing("registration", v.Omitted.MRs, v.Untracked.MRs)...)
	if m.IdleBytes > 0 {
		mrs = append(mrs, Note("Idle means that no local request uses it. A peer's reads and writes cannot be seen.")...)
	}
	// A held call is both in flight and failed.
	ended := slices.DeleteFunc(slices.Clone(m.Failed), func(failed inspect.Registration) bool {
		return slices.ContainsFunc(m.InFlight, func(r inspect.Registration) bool {
			return r.Held && r.Thread == failed.Thread && r.Address == failed.Address
		})
	})
	return Join(
		slices.Concat([]Line{sum}, List(slices.Concat(m.InFlight, ended), d.Rows, d.registration), limits(m.Limits)),
		d.neighbours(), addressLines(m), mrs)
}

func (d Detail) registration(r inspect.Registration) Line {
	state := Warn.Ofs("under way for %s", Age(d.Rank.Age(r.Since)))
	if r.Error != "" {
		state = Bad.Of(commas("failed with "+r.Error, words.Plural(r.Attempts, "time"), "last "+Age(d.Rank.Age(cmp.Or(r.Last, r.Since)))+" ago",
			when(r.Limit != "", "over the "+string(r.Limit)+" limit"), when(r.Held, "held and retried"), when(r.Superseded, "registered since")))
	}
	if r.Superseded {
		state.Tone = Faint
	}
	line := Item(Faint.Of("- "), Accent.Of("ibv_reg_mr"), Plain.Ofs(" of %s at %#x on %s, thread %d%s: ", words.Bytes(r.Length), r.Address, r.Device, r.Thread, words.At(r.Site)), state)
	line.Site = r.Site
	return line
}

func limitText(limit int64) string {
	if limit == inspect.Unlimited {
		return "unlimited"
	}
	return words.Bytes(limit)
}

func limits(l *inspect.Limits) []Line {
	if l == nil {
		return nil
	}
	rows := []Line{Row(Plain.Of("memlock"), gauge(float64(l.Pinned), float64(l.MemlockSoft), gaugeWidth), Plain.Ofs("%s pinned of %s (%s)", words.Bytes(l.Pinned), limitText(l.MemlockSoft),
		commas("hard: "+limitText(l.MemlockHard), when(l.MemlockExempt, "exempt"))))}
	for _, budget := range l.Cgroups {
		for _, use := range []struct {
			noun       string
			used, most int64
		}{{"objects", budget.Objects, budget.MaxObjects}, {"handles", budget.Handles, budget.MaxHandles}} {
			if use.most != inspect.Unlimited {
				rows = append(rows, Row(Plain.Of("cgroup"), gauge(float64(use.used), float64(use.most), gaugeWidth),
					Plain.Ofs("%d of %d %s on %s, shared in %s", use.used, use.most, use.noun, budget.Device, budget.Path)))
			}
		}
	}
	return Table("||", rows, len(rows), func(l Line) Line { return l })
}

// neighbours sets the rank's registered memory beside that of the others on its node.
func (d Detail) neighbours() []Line {
	var ranks []*inspect.Rank
	for i := range d.Snapshot.Ranks {
		if r := &d.Snapshot.Ranks[i]; r.Verbs != nil && r.Host == d.Rank.Host {
			ranks = append(ranks, r)
		}
	}
	if len(ranks) < 2 {
		return nil
	}
	slices.SortStableFunc(ranks, func(a, b *inspect.Rank) int { return cmp.Compare(b.Verbs.Memory.Bytes, a.Verbs.Memory.Bytes) })
	largest, most := float64(ranks[0].Verbs.Memory.Bytes), min(d.Rows, 16)
	if at := slices.Index(ranks, d.Rank); at >= most {
		ranks[most-1], ranks[at] = ranks[at], ranks[most-1]
	}
	return Table("on this node|█ in use ░ the rest|registered|in use|idle|MRs", ranks, most, func(r *inspect.Rank) Line {
		m := &r.Verbs.Memory
		used, split := cells(float64(m.InUseBytes), largest, gaugeWidth), m.InUseBytes+m.IdleBytes > 0
		bar := strings.Repeat("█", used) + strings.Repeat("░", max(0, cells(float64(m.Bytes), largest, gaugeWidth)-used))
		name := Plain.Ofs("rank %d", r.Rank)
		if r == d.Rank {
			name = Strong.Ofs("rank %d ◀", r.Rank)
		}
		line := Row(name, Accent.Of(bar), Plain.Of(words.Bytes(m.Bytes)), Plain.Of(when(split, words.Bytes(m.InUseBytes))), Plain.Of(when(split, words.Bytes(m.IdleBytes))), Plain.Of(words.Count(m.Count)))
		line.Link = Link{Rank: r.Rank, Layer: inspect.MemoryLayer}
		return line
	})
}

// extent is a range of addresses on one row of the address line.
type extent struct {
	row      string
	from, to uint64
}

const overlapRow = "overlap"

func extents(m *inspect.Memory) []extent {
	var all []extent
	add := func(row string, from, length uint64) {
		if from != 0 && from+length > from {
			all = append(all, extent{row, from, from + length})
		}
	}
	for _, mr := range m.MRs {
		add(mr.Device, mr.Address, mr.Length)
	}
	for _, r := range m.InFlight {
		add(r.Device+" (under way)", r.Address, r.Length)
	}
	for _, o := range m.Overlaps {
		add(overlapRow, o.Address, o.Length)
	}
	return all
}

// addressLines draws the registrations in the order of their addresses, a row for each device.
// They lie terabytes apart, so the line is spaced by their edges and is not to scale.
func addressLines(m *inspect.Memory) []Line {
	const width = 48
	all := extents(m)
	if len(all) < 2 {
		return nil
	}
	var edges []uint64
	for _, e := range all {
		edges = append(edges, e.from, e.to)
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	column := func(at uint64) int {
		i, _ := slices.BinarySearch(edges, at)
		return i * width / (len(edges) - 1)
	}
	var names []string
	rows := map[string][]rune{}
	for _, e := range all {
		if rows[e.row] == nil {
			names, rows[e.row] = append(names, e.row), []rune(strings.Repeat("·", width))
		}
		for x := column(e.from); x < max(column(e.to), column(e.from)+1); x++ {
			rows[e.row][x] = '█'
		}
	}
	lines := Table(fmt.Sprintf("addresses|%#x to %#x, not to scale", edges[0], edges[len(edges)-1]), names, len(names), func(name string) Line {
		if name == overlapRow {
			return Row(Bad.Of(name), Bad.Of(strings.NewReplacer("█", "^", "·", " ").Replace(string(rows[name]))))
		}
		return Row(Plain.Of(name), Accent.Of(string(rows[name])))
	})
	return append(lines, List(m.Overlaps, 8, func(o inspect.Overlap) Line {
		return Prose(Warn.Ofs("%s and %s both hold the %s at %#x.", o.Devices[0], o.Devices[1], words.Bytes(o.Length), o.Address))
	})...)
}
