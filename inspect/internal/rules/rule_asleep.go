package rules

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// sleepingEngines finds ranks whose progress engine has gone to sleep in poll. A write to shared
// memory or a completion in a CQ wakes no descriptor, so they miss what they wait for.
func sleepingEngines(a *analysis) {
	type likeness struct {
		inspect.Position
		syscall string
		forever bool
	}
	var found []finding
	index := map[likeness]int{}
	othersSpin := a.everyoneWaitsAndSomeSpin()
	for r := range a.Seen() {
		w := a.sleepingEngine(r, othersSpin)
		if w == nil {
			continue
		}
		t := w.Waiter.Thread
		key := likeness{r.Where(t), t.Syscall.Name, t.Syscall.Forever}
		if _, seen := index[key]; !seen {
			index[key] = len(found)
			found = append(found, finding{
				Finding:  inspect.Finding{Kind: inspect.ProgressAsleep},
				describe: func(f *finding) { a.describeSleepingEngine(f, r, t, w.Reason.(mpi.SleepingEngine).Engine) },
			})
		}
		f := &found[index[key]]
		f.Culprits = append(f.Culprits, r.Party.Ranks...)
		f.Remedies = append(f.Remedies, inspect.Remedy{Action: inspect.WakePoll, Rank: r.Number, Object: uint64(t.TID)})
		if f.doubt == "" && w.Doubt != nil {
			f.doubt = w.Doubt()
		}
	}
	for i := range found {
		found[i].Culprits = found[i].Culprits.Union(nil)
		found[i].affected = found[i].Culprits
	}
	a.report(found...)
}

// sleepingEngine returns the wait of a thread that sleeps where it should turn the engine, or nil.
func (a *analysis) sleepingEngine(r *waits.Rank, othersSpin bool) *waitgraph.Wait {
	for w, sleep := range waits.Of[mpi.SleepingEngine](r) {
		if t := w.Waiter.Thread; r.Stalled() && r.MayCallMPI(t) && (sleep.Engine != "" || a.oversleeps(r, t, othersSpin)) {
			return w
		}
	}
	return nil
}

// oversleeps is for an engine that cannot be seen. Some MPIs rightly block in poll, so the sleep
// counts only where nobody is left to wait for. In MPI_Init and MPI_Finalize that is the launcher.
func (a *analysis) oversleeps(r *waits.Rank, t *inspect.Thread, othersSpin bool) bool {
	call := r.Where(t).Call
	if call == "" || strings.HasPrefix(call, "MPI_Init") || call == "MPI_Finalize" {
		return false
	}
	if !r.Probed {
		return othersSpin
	}
	return waits.Has(r, func(c *mpi.Call) bool {
		awaitsLateRank := func(n mpi.Need) bool { return len(a.lateAmong(n.On)) > 0 && c.PeerOwesHalf(n) }
		return c.Thread == t && len(c.Blockers) == 0 && len(c.In(mpi.Opaque)) == 0 && !slices.ContainsFunc(c.In(mpi.Matched), awaitsLateRank)
	})
}

// everyoneWaitsAndSomeSpin tells from the stacks that this MPI does not wait by sleeping, and that
// no rank is merely late.
func (a *analysis) everyoneWaitsAndSomeSpin() bool {
	spins := false
	for r := range a.Seen() {
		if r.Probed {
			return false
		}
		p := r.Position()
		if spins = spins || p.Activity == inspect.Spins; p.Call == "" {
			return false
		}
	}
	return spins && len(a.Ranks) == a.Size()
}

func (a *analysis) describeSleepingEngine(f *finding, r *waits.Rank, t *inspect.Thread, engine string) {
	rank, tid, position := r.Number, uint64(t.TID), r.Where(t)
	limit := "no time limit"
	if !t.Syscall.Forever {
		limit = "a time limit of " + words.Span(*t.Syscall.Timeout)
	}
	f.Summary = fmt.Sprintf("The progress engine of %s is asleep in %s, with %s", f.Culprits.Phrase(), t.Syscall.Name, limit)
	if position.Call != "" {
		f.Summary += ", in " + position.Call
	}
	f.Summary += words.At(position.Site) + "."
	switch {
	case t.Engine != nil && t.Engine.Inside:
		f.show(rank, inspect.ProgressLayer, tid, "On rank %d, %s has been inside one turn for %s: it makes 0 turns a second, after %d in all.",
			rank, engine, words.Span(r.Age(t.Engine.Began)), t.Engine.Turns)
	case engine != "":
		f.show(rank, inspect.StackLayer, tid, "On rank %d, the thread is inside %s, and has not run in the %s that it was watched.", rank, engine, words.Span(t.Trend.InState))
	default:
		f.show(rank, inspect.StackLayer, tid, "On rank %d, the thread has not run in the %s that it was watched.", rank, words.Span(t.Trend.InState))
	}
	f.show(rank, inspect.StackLayer, tid, "Thread %d waits on %s. A write to shared memory wakes no descriptor.", t.TID, listDescriptors(t.Syscall.Descriptors))
	waiters := a.DirectWaiters(f.Culprits)
	a.describeWaits(f, waiters)
	if len(waiters) == 0 && !r.Observed() {
		a.describeGroups(f, a.Select(func(other *waits.Rank) bool { return !f.Culprits.Contains(other.Number) }))
	} else if len(waiters) > 0 {
		other := a.At(waiters[0].First)
		if lead := other.Lead(); lead.Trend.Engine == inspect.EngineSpinning {
			f.show(other.Number, inspect.ProgressLayer, uint64(lead.TID), "On rank %d, %s is spinning at %.0f turns a second.", other.Number, lead.Engine.Name, lead.Trend.TurnRate)
		}
	}
	f.Advice = "An event loop inside a progress engine must not block while work can arrive through memory. Give it a zero timeout or a timer, or have the writer signal a descriptor."
}

func listDescriptors(descriptors []inspect.Descriptor) string {
	var names []string
	for _, d := range descriptors[:min(len(descriptors), mostLines)] {
		names = append(names, fmt.Sprintf("%d (%s)", d.FD, d.Target))
	}
	switch more := len(descriptors) - len(names); {
	case len(names) == 0:
		return "no descriptor that could be read"
	case len(names) == 1:
		return "descriptor " + names[0]
	case more > 0:
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return "descriptors " + strings.Join(names, ", ")
}
