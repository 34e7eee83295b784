package report

import (
	"bufio"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
)

// Export writes the Snapshots of a recording as "perfetto" or "folded", or each as a graph in "dot".
func Export(w io.Writer, format string, snapshots iter.Seq[*inspect.Snapshot], options Options) error {
	r := report{Snapshot: &inspect.Snapshot{}, options: options, out: bufio.NewWriter(w)}
	switch format {
	case "perfetto":
		r.timeline(snapshots)
	case "folded":
		counts := map[string]int{}
		for r.Snapshot = range snapshots {
			r.countStacks(counts)
		}
		for _, stack := range slices.Sorted(maps.Keys(counts)) {
			r.printf("%s %d\n", stack, counts[stack])
		}
	case "dot":
		for r.Snapshot = range snapshots {
			r.stackTree()
		}
	default:
		return fmt.Errorf("there is no export format %q", format)
	}
	return r.out.Flush()
}

// countStacks adds the counts of one Snapshot's folded stacks.
func (r report) countStacks(counts map[string]int) {
	var text strings.Builder
	r.out = bufio.NewWriter(&text)
	r.folded()
	_ = r.out.Flush()
	for line := range strings.Lines(text.String()) {
		cut := strings.LastIndexByte(line, ' ')
		count, _ := strconv.Atoi(strings.TrimSpace(line[cut:]))
		counts[line[:cut]] += count
	}
}

// stackTree writes the merged stacks, with the ranks that take each branch on its edge.
func (r report) stackTree() {
	chosen := *r.Snapshot
	chosen.Ranks = nil
	for rank := range r.chosen() {
		chosen.Ranks = append(chosen.Ranks, *rank)
	}
	r.printf("digraph stacks {\n  node [shape=box, style=rounded];\n  n0 [label=%s, style=bold];\n", dotString("job "+r.Job.ID, r.Job.Program))
	nodes := 0
	var draw func(parent int, children []*inspect.StackNode, style string)
	draw = func(parent int, children []*inspect.StackNode, style string) {
		for _, child := range children {
			nodes++
			id, label, look := nodes, []string{child.Frame.Name()}, style
			if child.Frame.Line > 0 {
				label = append(label, child.Frame.Place())
			}
			if child.Call {
				look += ", color=blue, penwidth=2"
			}
			r.printf("  n%d [label=%s%s];\n  n%d -> n%d [label=%s%s];\n", id, dotString(label...), look, parent, id, dotString(child.Ranks.Phrase()), style)
			draw(id, child.Children, style)
		}
	}
	tree := chosen.StackTree()
	draw(0, tree.Program, "")
	draw(0, tree.Helpers, ", color=gray, fontcolor=gray")
	r.printf("}\n")
}
