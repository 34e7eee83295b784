// Package torch turns the calls of torch.distributed that threads sleep in into Waits. Only Python's
// frames show those, so their groups and peers are unknown.
package torch

import (
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// Call is the Reason of such a thread.
type Call struct {
	Name string
	Site inspect.Frame
}

// Label names the call and its place.
func (c Call) Label(int) string { return c.Name + words.At(c.Site) }

// IsPointToPoint reports whether it is a send or a receive, and so no collective.
func (c Call) IsPointToPoint() bool { return c.Name == "send" || c.Name == "recv" }

// Calls adds a Wait for each rank in one. It is for the ranks that are not in the same.
func Calls(j *waits.Job) {
	inside, calls := map[string][]int{}, map[int]Call{}
	for r := range j.Seen() {
		if !r.Stalled() || len(r.Threads) == 0 || r.Threads[0].InCall() || r.Threads[0].Trend.InState == 0 {
			continue
		}
		stack := r.Stack(&r.Threads[0])
		for _, f := range slices.Backward(stack.Frames) {
			if strings.HasSuffix(f.File, "/torch/distributed/distributed_c10d.py") && !strings.HasPrefix(f.Function, "_") && f.Function != "wrapper" {
				site, _ := stack.OwnCall()
				inside[f.Function], calls[r.Number] = append(inside[f.Function], r.Number), Call{f.Function, site}
				break
			}
		}
	}
	absent := map[string]*waitgraph.Party{}
	for name, ranks := range inside {
		absent[name] = j.AnyOf(j.Everyone().Without(inspect.NewRankSet(ranks...)))
	}
	for r := range j.Seen() {
		if call, in := calls[r.Number]; in && len(absent[call.Name].Ranks) > 0 {
			w := &waitgraph.Wait{On: []*waitgraph.Party{absent[call.Name]}, Reason: call, Call: call.Name, Age: r.Threads[0].Trend.InState, Strength: waitgraph.Guessed}
			w.Weaken(waitgraph.Guessed, "the group and the peer of rank %d's %s cannot be seen", r.Number, call.Name)
			r.Add(&r.Threads[0], w)
		}
	}
}
