package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
)

// longTimeout is the time limit from which a poll counts as sleep, and not as a pause between turns.
const longTimeout = 5 * time.Second

// engineFunctions make one turn of a progress engine, and are meant to return at once.
var engineFunctions = []string{"opal_progress", "ucp_worker_progress", "MPIDI_progress_test"}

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
	for rank := range a.ranks {
		r := &a.ranks[rank]
		t := a.sleepingEngine(r, othersSpin)
		if t == nil {
			continue
		}
		key := likeness{a.Where(r.Rank, t), t.Syscall.Name, t.Syscall.Forever}
		if _, seen := index[key]; !seen {
			index[key] = len(found)
			found = append(found, finding{
				Finding:  inspect.Finding{Kind: inspect.ProgressAsleep},
				describe: func(f *finding) { a.describeSleepingEngine(f, r, t) },
			})
		}
		f := &found[index[key]]
		f.Culprits = append(f.Culprits, inspect.Span{First: rank, Last: rank})
		f.Remedies = append(f.Remedies, inspect.Remedy{Action: inspect.WakePoll, Rank: rank, Object: uint64(t.TID)})
		if f.doubt == "" {
			f.doubt = a.mayWake(r, t)
		}
	}
	for i := range found {
		found[i].Culprits = found[i].Culprits.Union(nil)
		found[i].witnesses = found[i].Culprits
	}
	a.report(found...)
}

// sleepingEngine returns the thread of a rank that sleeps where it should turn the engine, or nil.
func (a *analysis) sleepingEngine(r *rankState, othersSpin bool) *inspect.Thread {
	if !r.stalled() {
		return nil
	}
	for i := range r.Threads {
		t := &r.Threads[i]
		if !sleepsInPoll(r, t) || !a.mayCallMPI(r, t) {
			continue
		}
		if a.engineAround(t) != "" || a.oversleeps(r, t, othersSpin) {
			return t
		}
	}
	return nil
}

func sleepsInPoll(r *rankState, t *inspect.Thread) bool {
	call := t.Syscall
	if !call.IsPoll() || !call.Forever && (call.Timeout == nil || *call.Timeout < longTimeout) {
		return false
	}
	if !r.Trend.Known {
		return t.Engine != nil && t.Engine.Inside && r.Age(t.Engine.Began) >= longCall
	}
	return t.Trend.InState > 0
}

// engineAround names the engine in one of whose turns the thread is, or is empty.
func (a *analysis) engineAround(t *inspect.Thread) string {
	if t.Engine != nil && t.Engine.Inside {
		return t.Engine.Name
	}
	for _, name := range engineFunctions {
		if a.Stacks[t.Stack].Has(name) {
			return name
		}
	}
	return ""
}

// oversleeps is for an engine that cannot be seen. Some MPIs rightly block in poll, so the sleep
// counts only where nobody is left to wait for. In MPI_Init and MPI_Finalize that is the launcher.
func (a *analysis) oversleeps(r *rankState, t *inspect.Thread, othersSpin bool) bool {
	call := a.Where(r.Rank, t).Call
	if call == "" || strings.HasPrefix(call, "MPI_Init") || call == "MPI_Finalize" {
		return false
	}
	if !r.Probed {
		return othersSpin
	}
	return slices.ContainsFunc(r.waits, func(w *wait) bool {
		return w.thread == t && len(w.blockers) == 0 && len(w.needsOf(opaque)) == 0 && !a.awaitsLateRank(w)
	})
}

func (a *analysis) awaitsLateRank(w *wait) bool {
	return slices.ContainsFunc(w.needsOf(moving), func(n need) bool { return len(a.lateAmong(n.on)) > 0 && a.owesHalf(w, n) })
}

// everyoneWaitsAndSomeSpin tells from the stacks that this MPI does not wait by sleeping, and that
// no rank is merely late.
func (a *analysis) everyoneWaitsAndSomeSpin() bool {
	spins := false
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if r.Rank == nil || r.Probed {
			return false
		}
		p := a.Position(r.Rank)
		if spins = spins || p.Activity == inspect.Spins; p.Call == "" {
			return false
		}
	}
	return spins
}

// mayWake says what could end the thread's sleep, other than another rank. It is empty if nothing can.
func (a *analysis) mayWake(r *rankState, t *inspect.Thread) string {
	switch {
	case !r.Probed:
		return "without the probe, it cannot be seen whether another rank will yet wake it"
	case !t.Syscall.Forever:
		return fmt.Sprintf("the %s has a time limit, and the engine turns again after it", t.Syscall.Name)
	case t.Engine == nil || !t.Engine.Inside:
		return "some MPIs sleep there by design, until the network wakes them"
	case len(t.Syscall.Descriptors) == 0:
		return "no descriptor that it waits on could be read"
	case t.Syscall.Omitted > 0:
		return "it waits on more descriptors than are listed"
	}
	for _, d := range t.Syscall.Descriptors {
		if pipe := pipeOf(r, d); len(pipe.Holders) > 0 {
			return fmt.Sprintf("process %d also holds descriptor %d (%s), and may write to it", pipe.Holders[0], d.FD, d.Target)
		} else if !pipe.Private { // even an eventfd, which the kernel signals for io_uring and for devices
			return fmt.Sprintf("descriptor %d (%s) may become ready without any rank's doing", d.FD, d.Target)
		}
	}
	librarysOwn := !a.calledByProgram(t)
	for i := range r.Threads {
		other := &r.Threads[i]
		stack := a.Stacks[other.Stack]
		isProbe := slices.ContainsFunc(stack.Frames, func(f inspect.Frame) bool { return f.Origin() == inspect.ProbeCode }) && stack.IsRuntime()
		if other != t && (i == 0 || a.isProgramThread(other) || !other.Library && mayRunCallbacks(stack) || librarysOwn && !isProbe) {
			return fmt.Sprintf("thread %d of rank %d may yet wake it", other.TID, r.Rank.Rank)
		}
	}
	return ""
}

func pipeOf(r *rankState, d inspect.Descriptor) inspect.Pipe {
	for i := 0; r.Process != nil && i < len(r.Process.Pipes); i++ {
		if r.Process.Pipes[i].FD == d.FD {
			return r.Process.Pipes[i]
		}
	}
	return inspect.Pipe{}
}

// calledByProgram reports whether the program's own code made a thread's system call. No library's
// thread then knows of its descriptors.
func (a *analysis) calledByProgram(t *inspect.Thread) bool {
	frames := a.Stacks[t.Stack].Frames
	caller := slices.IndexFunc(frames, func(f inspect.Frame) bool { return f.Origin() != inspect.SystemCode })
	return caller >= 0 && frames[caller].Origin() == inspect.ProgramCode
}

// proveSleepingEngine lets any rank that can still act wake the thread.
func (a *analysis) proveSleepingEngine(p *proof, n node, r *rankState, t *inspect.Thread) bool {
	if !sleepsInPoll(r, t) || a.mayWake(r, t) != "" {
		return false
	}
	anyone := a.set(setKey{what: "who could wake an engine"}, true, func() inspect.RankSet {
		return inspect.RankSet{{First: 0, Last: len(a.ranks) - 1}}
	})
	p.await(n, false, p.target(&anyone.certain, anyone))
	return true
}

func (a *analysis) describeSleepingEngine(f *finding, r *rankState, t *inspect.Thread) {
	rank, tid, position := r.Rank.Rank, uint64(t.TID), a.Where(r.Rank, t)
	limit := "no time limit"
	if !t.Syscall.Forever {
		limit = "a time limit of " + span(*t.Syscall.Timeout)
	}
	f.Summary = fmt.Sprintf("The progress engine of %s is asleep in %s, with %s", f.Culprits.Phrase(), t.Syscall.Name, limit)
	if position.Call != "" {
		f.Summary += ", in " + position.Call
	}
	f.Summary += at(position.Site) + "."
	switch engine := a.engineAround(t); {
	case t.Engine != nil && t.Engine.Inside:
		f.show(rank, inspect.ProgressLayer, tid, "On rank %d, %s has been inside one turn for %s: it makes 0 turns a second, after %d in all.",
			rank, engine, span(r.Age(t.Engine.Began)), t.Engine.Turns)
	case engine != "":
		f.show(rank, inspect.StackLayer, tid, "On rank %d, the thread is inside %s, and has not run in the %s that it was watched.", rank, engine, span(t.Trend.InState))
	default:
		f.show(rank, inspect.StackLayer, tid, "On rank %d, the thread has not run in the %s that it was watched.", rank, span(t.Trend.InState))
	}
	f.show(rank, inspect.StackLayer, tid, "Thread %d waits on %s. A write to shared memory wakes no descriptor.", t.TID, listDescriptors(t.Syscall.Descriptors))
	waiters := a.directWaiters(f.Culprits)
	a.describeWaits(f, waiters)
	if len(waiters) == 0 && !r.observed() {
		a.describeGroups(f, a.where(func(other *rankState) bool { return !f.Culprits.Contains(other.Rank.Rank) }))
	} else if len(waiters) > 0 {
		other := &a.ranks[waiters[0].First]
		if lead := a.Lead(other.Rank); lead.Trend.Engine == inspect.EngineSpinning {
			f.show(other.Rank.Rank, inspect.ProgressLayer, uint64(lead.TID), "On rank %d, %s is spinning at %.0f turns a second.", other.Rank.Rank, lead.Engine.Name, lead.Trend.TurnRate)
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
