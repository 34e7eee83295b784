package report

import (
	"maps"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ui/internal/clean"
	"mpistuck/ui/internal/page"
)

// dot writes the wait-for graph. A node is a set of ranks that wait alike, or that are waited for.
func (r report) dot() {
	var culprits inspect.RankSet
	for _, f := range r.diagnosis.Findings {
		culprits = append(culprits, f.Culprits...)
	}
	culprits = culprits.Union(nil)
	r.printf("digraph waits {\n  label=%s;\n  labelloc=t;\n  node [shape=box, style=rounded];\n",
		dotString("job "+r.Job.ID+": "+string(r.diagnosis.Verdict)))
	graph := page.NewGraph(r.diagnosis.Waits)
	for i, ranks := range graph.Nodes {
		label, style := []string{ranks.Phrase()}, ""
		if rank := r.Rank(ranks[0].First); rank != nil && ranks.Len() == 1 {
			at := r.Position(rank)
			label = append(label, strings.Join(strings.Fields(string(at.Activity)+" "+at.Call+" "+at.Site.Place()), " "))
		}
		if len(ranks.Without(culprits)) == 0 {
			label, style = append(label, "(culprit)"), ", color=red, penwidth=2"
		}
		r.printf("  n%d [label=%s%s];\n", i, dotString(label...), style)
	}
	for from, edges := range graph.Edges {
		for _, edge := range edges {
			label, style := []string{edge.Wait.What}, ""
			if edge.Wait.To.Len() > 1 {
				label = append(label, "needs "+page.Awaited(edge.Wait))
			}
			if edge.Wait.Any {
				style = ", style=dashed"
			}
			for _, to := range edge.To {
				r.printf("  n%d -> n%d [label=%s%s];\n", from, to, dotString(label...), style)
			}
		}
	}
	r.printf("}\n")
}

// Graphviz expands backslash escapes and HTML entities in a label.
var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)

func dotString(lines ...string) string {
	for i, line := range lines {
		lines[i] = dotEscapes.Replace(page.Plain.Of(line).Cut(200).String())
	}
	return `"` + strings.Join(lines, `\n`) + `"`
}

// folded writes each distinct stack, outermost frame first, with the number of threads that have it.
func (r report) folded() {
	threads := map[inspect.StackID]int{}
	for rank := range r.chosen() {
		for i := range rank.Threads {
			threads[rank.Threads[i].Stack]++
		}
	}
	counts := map[string]int{}
	for id, n := range threads {
		var names []string
		for _, f := range slices.Backward(r.Stacks[id].Frames) {
			names = append(names, strings.ReplaceAll(clean.Text(f.Name()), ";", ":"))
		}
		if len(names) == 0 {
			names = []string{"[unobserved]"}
		}
		counts[strings.Join(names, ";")] += n
	}
	for _, stack := range slices.Sorted(maps.Keys(counts)) {
		r.printf("%s %d\n", stack, counts[stack])
	}
}
