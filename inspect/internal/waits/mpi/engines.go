package mpi

import (
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

// longTimeout is the time limit from which a poll counts as sleep, and not as a pause between turns.
const longTimeout = 5 * time.Second

// engineFunctions make one turn of a progress engine, and are meant to return at once.
var engineFunctions = []string{"opal_progress", "ucp_worker_progress", "MPIDI_progress_test"}

// SleepingEngine is the Reason of a thread that sleeps in poll inside MPI.
type SleepingEngine struct {
	waitgraph.Text
	Engine string // in one of whose turns it is; empty if none can be seen
}

// Engines adds a Wait for each such thread. Any rank that can still act is taken to be able to wake it.
func Engines(j *waits.Job) {
	anyone := j.AnyOf(j.Everyone())
	for r := range j.Seen() {
		for i := range r.Threads {
			t := &r.Threads[i]
			if !sleepsInPoll(r, t) {
				continue
			}
			if engine := engineAround(r, t); engine != "" || r.Where(t).Call != "" {
				w := &waitgraph.Wait{Local: true, On: []*waitgraph.Party{anyone}, Strength: waitgraph.Certain, Reason: SleepingEngine{"a sleep in poll", engine}}
				doubtSleep(w, r, t)
				r.Add(t, w)
			}
		}
	}
}

func sleepsInPoll(r *waits.Rank, t *inspect.Thread) bool {
	call := t.Syscall
	if !call.IsPoll() || !call.Forever && (call.Timeout == nil || *call.Timeout < longTimeout) {
		return false
	}
	if !r.Trend.Known {
		return t.Engine != nil && t.Engine.Inside && r.Age(t.Engine.Began) >= waits.LongCall
	}
	return t.Trend.InState > 0
}

func engineAround(r *waits.Rank, t *inspect.Thread) string {
	if t.Engine != nil && t.Engine.Inside {
		return t.Engine.Name
	}
	for _, name := range engineFunctions {
		if r.Stack(t).Has(name) {
			return name
		}
	}
	return ""
}

// doubtSleep notes what could end the thread's sleep, other than another rank.
func doubtSleep(w *waitgraph.Wait, r *waits.Rank, t *inspect.Thread) {
	switch {
	case !r.Probed:
		w.Weaken(waitgraph.Likely, "without the probe, it cannot be seen whether another rank will yet wake it")
	case !t.Syscall.Forever:
		w.Weaken(waitgraph.Likely, "the %s has a time limit, and the engine turns again after it", t.Syscall.Name)
	case t.Engine == nil || !t.Engine.Inside:
		w.Weaken(waitgraph.Likely, "some MPIs sleep there by design, until the network wakes them")
	case len(t.Syscall.Descriptors) == 0:
		w.Weaken(waitgraph.Likely, "no descriptor that it waits on could be read")
	case t.Syscall.Omitted > 0:
		w.Weaken(waitgraph.Likely, "it waits on more descriptors than are listed")
	}
	for _, d := range t.Syscall.Descriptors {
		if pipe := pipeOf(r, d); len(pipe.Holders) > 0 {
			w.Weaken(waitgraph.Likely, "process %d also holds descriptor %d (%s), and may write to it", pipe.Holders[0], d.FD, d.Target)
		} else if !pipe.Private { // even an eventfd, which the kernel signals for io_uring and for devices
			w.Weaken(waitgraph.Likely, "descriptor %d (%s) may become ready without any rank's doing", d.FD, d.Target)
		}
	}
	// No library's thread knows of the descriptors of a system call that the program made itself.
	frames := r.Stack(t).Frames
	caller := slices.IndexFunc(frames, func(f inspect.Frame) bool { return f.Origin() != inspect.SystemCode })
	librarysOwn := caller < 0 || frames[caller].Origin() != inspect.ProgramCode
	for i := range r.Threads {
		other := &r.Threads[i]
		stack := r.Stack(other)
		isProbe := slices.ContainsFunc(stack.Frames, func(f inspect.Frame) bool { return f.Origin() == inspect.ProbeCode }) && stack.IsRuntime()
		if other != t && (i == 0 || r.IsProgramThread(other) || r.MayRunCallbacks(other) || librarysOwn && !isProbe) {
			w.Weaken(waitgraph.Likely, "thread %d of rank %d may yet wake it", other.TID, r.Number)
		}
	}
}

func pipeOf(r *waits.Rank, d inspect.Descriptor) inspect.Pipe {
	for i := 0; r.Process != nil && i < len(r.Process.Pipes); i++ {
		if r.Process.Pipes[i].FD == d.FD {
			return r.Process.Pipes[i]
		}
	}
	return inspect.Pipe{}
}
