package rules

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/torch"
)

// betweenWorlds are the collectives that a world and the one that it has spawned make together.
var betweenWorlds = []string{"MPI_Comm_disconnect", "MPI_Intercomm_merge", "MPI_Comm_dup", "MPI_Barrier", "MPI_Bcast", "MPI_Reduce", "MPI_Allreduce", "MPI_Gather", "MPI_Scatter"}

// worldMismatches finds two worlds that each wait in another collective. Which communicator joins
// them cannot be seen, so it takes each world's being in a call that is not on one of its own.
func worldMismatches(a *analysis) {
	if len(a.Ranks) == 0 || a.Ranks[0].World.Size == 0 {
		return
	}
	a.reportUnlikeCalls("the communicator between two worlds is not followed", func(r *waits.Rank) choice {
		for _, c := range callsOf(r) {
			for _, n := range c.Needs {
				if n.Request != nil && n.Request.Op == inspect.Collective && n.Request.Comm != 0 && !a.Comms[n.Request.Comm].Foreign && a.Comms[n.Request.Comm].Kind != inspect.Intercomm {
					return choice{}
				}
			}
		}
		if p := r.Position(); r.Waited() && slices.Contains(betweenWorlds, p.Call) {
			return choice{call: p.Call, site: p.Site}
		}
		return choice{}
	})
}

// torchMismatches finds ranks that sleep in different calls of torch.distributed.
func torchMismatches(a *analysis) {
	a.reportUnlikeCalls("the groups and peers of these calls cannot be seen", func(r *waits.Rank) choice {
		for _, call := range waits.Of[torch.Call](r) {
			return choice{call: call.Name, site: call.Site, pointToPoint: call.IsPointToPoint()}
		}
		return choice{}
	})
}

// reportUnlikeCalls reports a mismatch if every rank has a call, and they are not all the same.
func (a *analysis) reportUnlikeCalls(doubt string, callOf func(*waits.Rank) choice) {
	var choices []choice
	for r := range a.Seen() {
		c := callOf(r)
		if c.call == "" {
			return
		}
		c.ranks = inspect.NewRankSet(r.Number)
		choices = append(choices, c)
	}
	if slices.ContainsFunc(choices, func(c choice) bool { return c.call != choices[0].call }) {
		f := a.mismatch(mergeChoices(choices), a.Everyone(), nil)
		f.doubt = doubt
		a.report(f)
	}
}
