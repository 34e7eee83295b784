package rules

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// stoppedRanks finds processes that a signal or a debugger has stopped.
func stoppedRanks(a *analysis) {
	// A thread that a sample catches in the stop of another tool's sample has run since the last one.
	stopped := a.Select(func(r *waits.Rank) bool {
		return r.State == inspect.Stopped && r.Stopped() || r.Stopped() && r.Lead().Trend.InState > 0
	})
	if len(stopped) == 0 {
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.RankStopped, Culprits: stopped}, affected: a.DirectWaiters(stopped)}
	switch {
	case stopped.Len() == len(a.Ranks):
		f.doubt = "every rank is stopped, as when a scheduler suspends a job"
	case len(f.affected) == 0:
		f.doubt = "no rank is known to wait for it"
	}
	for rank := range stopped.All() {
		if a.At(rank).State == inspect.Stopped {
			f.Remedies = append(f.Remedies, inspect.Remedy{Action: inspect.Continue, Rank: rank})
		}
	}
	f.describe = func(f *finding) {
		by := "by a signal"
		f.Advice = "Find out what stopped it: SIGSTOP, or terminal input or output from the background. SIGCONT lets it go on."
		if len(f.Remedies) == 0 {
			by, f.Advice = "under a debugger", "Continue or detach the debugger."
		}
		if tracers := a.tracers(stopped); len(tracers) > 0 {
			f.Cause = &inspect.Cause{What: "held", Detail: strings.Join(tracers, ", ")}
			if len(f.Remedies) == 0 {
				by = "under " + f.Cause.Detail
			} else {
				by += ", or under " + f.Cause.Detail
			}
		}
		f.Summary = fmt.Sprintf("%s stopped %s.", words.Capital(words.Subject(stopped, "is", "are")), by)
		a.describeGroups(f, stopped)
		a.describeWaits(f, f.affected)
	}
	a.report(f)
}

// tracers names the debuggers that hold some ranks.
func (a *analysis) tracers(ranks inspect.RankSet) []string {
	var names []string
	for rank := range ranks.All() {
		r := a.At(rank)
		if r.Tracer == nil {
			continue
		}
		name := fmt.Sprintf("%s (pid %d)", r.Tracer.Name, r.Tracer.PID)
		if len(a.Nodes) > 1 {
			name += " on " + r.Host
		}
		if slices.Contains(names, name) {
			continue
		}
		if len(names) == mostLines {
			return append(names, "and more")
		}
		names = append(names, name)
	}
	return names
}
