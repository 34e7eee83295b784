package tui

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// counterpart is the rank to compare the selected one with: a marked one, or else one of the
// largest group that is somewhere else, or else any other. It is -1 if there is none.
func (m *model) counterpart() int {
	candidates := []inspect.RankSet{m.list.marked}
	for i := len(m.now.groups) - 1; i >= max(0, len(m.now.groups)-2); i-- {
		if ranks := m.now.groups[i].Ranks; !ranks.Contains(m.rank) {
			candidates = append(candidates, ranks)
		}
	}
	for _, ranks := range append(candidates, m.now.seen) {
		for rank := range ranks.All() {
			if rank != m.rank && m.now.Rank(rank) != nil {
				return rank
			}
		}
	}
	return -1
}

// fact is one thing that two ranks may differ in. Either side may take several rows.
type fact struct {
	name   string
	values []string
}

func (m *model) diffSheet(width int) sheet {
	a, b := m.selected(), m.now.Rank(m.counterpart())
	if a == nil || b == nil {
		return sheetOf(page.Note("There are not two ranks to compare."), width)
	}
	const labels = 12
	column := (width - labels - 2) / 2
	row := func(mark page.Span, name string, tone page.Tone, left, right string) page.Line {
		return page.Row(mark.Fit(2), page.Faint.Of(name).Fit(labels), tone.Of(left).Cut(column-2).Fit(column), tone.Of(right).Cut(column))
	}
	lines := []page.Line{row(page.Span{}, "", page.Strong, one(a.Rank).Phrase(), one(b.Rank).Phrase()+either(m.list.marked.Contains(b.Rank), " (marked)", " (space marks another)"))}
	theirs := m.now.facts(b)
	for i, ours := range m.now.facts(a) {
		for j, pair := range align(ours.values, theirs[i].values) {
			differs := pair[0] != pair[1]
			lines = append(lines, row(page.Warn.Of(either(differs, "≠", "")), either(j == 0, ours.name, ""), either(differs, page.Warn, page.Plain), pair[0], pair[1]))
		}
	}
	return sheetOf(lines, width)
}

// align pairs two lists so that what they have in common shares a row.
func align(left, right []string) (pairs [][2]string) {
	for len(left)+len(right) > 0 {
		var pair [2]string
		takeLeft, takeRight := len(left) > 0, len(right) > 0
		if takeLeft && takeRight && left[0] != right[0] {
			// A row that comes later on the other side waits for it.
			takeLeft = !slices.Contains(right, left[0])
			takeRight = !takeLeft || !slices.Contains(left, right[0])
		}
		if takeLeft {
			pair[0], left = left[0], left[1:]
		}
		if takeRight {
			pair[1], right = right[0], right[1:]
		}
		pairs = append(pairs, pair)
	}
	return pairs
}

// facts returns the same names for every rank, with no values for what a rank lacks.
func (now *moment) facts(r *inspect.Rank) []fact {
	const mostValues = 64
	at, lead := now.Position(r), now.Lead(r)
	var stack, syscall, pending, collectives, counts, rdma []string
	for _, line := range page.Frames(inspect.Stack{Frames: reversed(now.Path(lead))}, false) {
		stack = append(stack, line.String())
	}
	if lead.Syscall != nil {
		syscall = []string{lead.Syscall.Name}
	}
	if mpi := r.MPI; mpi != nil {
		if !r.FromOutside() {
			counts = []string{words.Plural(mpi.Calls, "call"), words.Count(mpi.Completed) + " completed"}
		}
		for _, q := range mpi.Requests[:min(len(mpi.Requests), mostValues)] {
			pending = append(pending, q.Call+either(page.HasTag(q), fmt.Sprintf(" peer %s tag %s", inspect.PeerName(q.Peer), inspect.TagName(q.Tag)), ""))
		}
		for _, c := range mpi.Comms[:min(len(mpi.Comms), mostValues)] {
			collectives = append(collectives, words.Count(c.Entered)+" on "+strings.TrimPrefix(now.CommName(c.ID), "the "))
		}
	}
	if v := r.Verbs; v != nil && len(v.QPs)+len(v.CQs)+v.Memory.Count > 0 {
		rdma = []string{words.Plural(len(v.QPs)+v.Omitted.QPs, "QP"), words.Plural(len(v.CQs)+v.Omitted.CQs, "CQ"), words.Bytes(v.Memory.Bytes) + " registered"}
		if !v.KernelOnly {
			rdma = append(rdma, words.Plural(v.Completions, "completion"))
		}
	}
	return []fact{
		{"state", []string{string(at.Activity)}}, {"stack", stack[:min(len(stack), mostValues)]}, {"blocked in", syscall}, {"pending", pending},
		{"collectives", collectives}, {"MPI", counts}, {"RDMA", rdma}, {"threads", []string{words.Count(len(r.Threads))}}, {"node", []string{r.Host}},
	}
}

func reversed[T any](items []T) []T {
	slices.Reverse(items)
	return items
}
