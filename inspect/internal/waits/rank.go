package waits

import (
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/internal/words"
)

// Rank is one rank of a Job.
type Rank struct {
	*inspect.Rank // nil if it was not seen
	Job           *Job
	Number        int
	Phase         inspect.Phase // empty if nothing shows its use of MPI
	Party         *waitgraph.Party
	Waits         []*waitgraph.Wait // of its threads, the Local ones aside
	Worker        *inspect.Thread   // another thread, which is at work while those wait
	Cycle         int               // 1 + its index in the graph's Cycles, or 0

	threads []*waitgraph.Party // in the order of Threads; nil until one is needed
	located *inspect.Thread    // the latest that Place was asked about
	place   *inspect.Position
}

// PartyOf returns the party of one of the rank's threads.
func (r *Rank) PartyOf(t *inspect.Thread) *waitgraph.Party {
	if r.threads == nil {
		r.threads = make([]*waitgraph.Party, len(r.Threads))
	}
	at := 0
	for &r.Threads[at] != t {
		at++
	}
	if r.threads[at] == nil {
		r.threads[at] = &waitgraph.Party{Thread: t, Rank: r.Number}
	}
	return r.threads[at]
}

// Add records that one of the rank's threads waits.
func (r *Rank) Add(t *inspect.Thread, w *waitgraph.Wait) {
	if w.Waiter = r.PartyOf(t); !w.Local {
		r.Waits = append(r.Waits, w)
	}
	r.Job.Add(w)
}

// Observed reports whether anything shows the rank's use of MPI.
func (r *Rank) Observed() bool { return r.Phase != "" }

// HasLedger reports whether the probe has counted its messages and collectives in the job's world.
func (r *Rank) HasLedger() bool {
	return r.Rank != nil && r.MPI != nil && !r.FromOutside() && r.Singleton == nil
}

// CommState returns the probe's record of a communicator, or nil.
func (r *Rank) CommState(id inspect.CommID) *inspect.CommState {
	for i := 0; r.HasLedger() && i < len(r.MPI.Comms); i++ {
		if r.MPI.Comms[i].ID == id {
			return &r.MPI.Comms[i]
		}
	}
	return nil
}

// Traced reports whether the probe follows its use of verbs.
func (r *Rank) Traced() bool { return r.Rank != nil && r.Verbs != nil && !r.Verbs.KernelOnly }

// Dead reports whether it was seen to have ended.
func (r *Rank) Dead() bool { return r.Rank != nil && r.State.Dead() }

// Stopped reports whether something other than mpistuck has stopped it.
func (r *Rank) Stopped() bool {
	return r.Rank != nil && !r.Held && (r.State == inspect.Stopped || r.State == inspect.Traced)
}

// Stalled reports whether it was free to run, and completed nothing.
func (r *Rank) Stalled() bool {
	return r.Rank != nil && !r.Dead() && !r.Stopped() && !r.Held && !r.Trend.Progressed
}

// Finished reports whether it is done with MPI, of its own accord.
func (r *Rank) Finished() bool {
	return r.Phase == inspect.Finalizing || r.Phase == inspect.Finalized || r.Dead() && r.MPI != nil && r.MPI.Exited
}

// Waited reports whether it spent the window waiting, and completed nothing.
func (r *Rank) Waited() bool {
	if r.Dead() || r.Trend.Progressed {
		return false
	}
	return len(r.Waits) > 0 || r.Stopped() || r.Trend.Known && !r.Finished() && (r.Position().Call != "" || r.Lead().Trend.InState > 0)
}

// Lead returns the thread that best stands for the rank.
func (r *Rank) Lead() *inspect.Thread { return r.Job.Lead(r.Rank) }

// Position is that of the Lead.
func (r *Rank) Position() inspect.Position { return r.Where(r.Lead()) }

// Where returns the position of a thread.
func (r *Rank) Where(t *inspect.Thread) inspect.Position { return *r.Place(t) }

// Place is Where as a pointer that all threads at that position share, and so is a cheap key.
func (r *Rank) Place(t *inspect.Thread) *inspect.Position {
	if r.located == t {
		return r.place
	}
	j := r.Job
	if position := j.locator.Where(r.Rank, t); position != *j.latest {
		if j.latest = j.positions[position]; j.latest == nil {
			j.latest = new(position)
			j.positions[position] = j.latest
		}
	}
	r.located, r.place = t, j.latest
	return r.place
}

// Stack returns the stack of a thread.
func (r *Rank) Stack(t *inspect.Thread) inspect.Stack { return r.Job.Stacks[t.Stack] }

// CallOf returns the MPI call that a thread stayed in through the window, or nil. Without the probe,
// one sample cannot tell a wait from a call that is about to return, and the call may be older.
func (r *Rank) CallOf(t *inspect.Thread) (call *inspect.Call, age time.Duration) {
	var stays bool
	switch seen := r.SeenCall(t.TID); {
	case !r.Stalled() || !r.Observed():
	case seen != nil:
		call, age = &seen.Call, r.Trend.Quiet
		stays = r.Trend.Known && t.Trend.Unchanged && (call.Waits != inspect.Polls || t.Trend.Ran || t.Syscall != nil)
	case t.InCall():
		call, age = t.Call, r.Age(t.Call.Since)
		stays = !r.Trend.Known && age >= LongCall || r.Trend.Known && t.Trend.Unchanged && !r.Job.locator.LeftCall(t)
	}
	if !stays {
		return nil, 0
	}
	return call, age
}

// Doing says where a thread is, to follow its name: "is asleep in read at io.c:12".
func (r *Rank) Doing(t *inspect.Thread) string { return "is " + Whereabouts(r.Where(t), t) }

// Whereabouts is Doing without the verb.
func Whereabouts(p inspect.Position, t *inspect.Thread) string {
	at := words.At(p.Site)
	if p.API != "" {
		at = ", under " + p.API + at
	}
	switch {
	case p.Activity == inspect.IsDead || p.Activity == inspect.IsFinished:
		return "gone"
	case p.Activity == inspect.IsHeld:
		return "held by mpistuck" + at
	case p.Activity == inspect.IsStopped && p.Call == "":
		return "stopped outside MPI" + at
	case p.Activity == inspect.Works:
		return "busy communicating with others"
	case p.Call != "" && (t.Call == nil || t.Call.Waits == inspect.Unmodelled) && t.Sequence != 0:
		return "in " + p.Call + at + ", which the probe does not model"
	case p.Call != "":
		return "in " + p.Call + at
	case t.Syscall != nil:
		return "outside MPI, asleep in " + t.Syscall.Name + at
	case p.Activity == inspect.Runs:
		return "running outside MPI" + at
	}
	return "outside MPI" + at
}

// ownWait says when the rank may start something new: once any thread goes on that may call MPI.
func (r *Rank) ownWait() *waitgraph.Wait {
	w := &waitgraph.Wait{Waiter: r.Party, Any: true, Strength: waitgraph.Certain}
	ended := r.Dead() || r.Finished()
	if r.Worker = r.findWorker(); r.Worker != nil {
		w.On = append(w.On, r.PartyOf(r.Worker))
	}
	for i := 0; !ended && r.Worker == nil && i < len(r.Waits); i++ {
		w.On = append(w.On, r.Waits[i].Waiter)
	}
	w.Local = !ended && len(w.On) == 0
	switch {
	case r.Rank == nil:
		w.Weaken(waitgraph.Likely, "rank %d was not seen", r.Number)
	case !r.Trend.Known:
		w.Weaken(waitgraph.Likely, "a proof takes two samples")
	case r.Process != nil && len(r.Process.Calls) > 0:
		w.Weaken(waitgraph.Likely, "on rank %d, which runs without the probe, a message may be under way unseen", r.Number)
	case r.MPI != nil && r.MPI.Inexact != "" && !r.FromOutside():
		w.Weaken(waitgraph.Likely, "on rank %d, %s", r.Number, r.MPI.Inexact)
	case r.Held:
		w.Weaken(waitgraph.Likely, "rank %d is held by mpistuck", r.Number)
	case r.Trend.Progressed || r.Trend.CallRate > 0:
		w.Weaken(waitgraph.Likely, "rank %d is still making calls", r.Number)
	case ended:
	case r.Stopped() && (r.State == inspect.Traced || r.Lead().Trend.InState == 0):
		w.Weaken(waitgraph.Likely, "rank %d may be let go at any moment", r.Number)
	case r.Stopped(): // nothing in the job will continue it
	case r.HandlerDoubt() != "":
		w.Weaken(waitgraph.Likely, "%s", r.HandlerDoubt())
	case len(r.Threads) == 0:
		w.Weaken(waitgraph.Likely, "the threads of rank %d could not be read", r.Number)
	default:
		for i := range r.Threads {
			if t := &r.Threads[i]; r.MayCallMPI(t) && !slices.Contains(w.On, r.PartyOf(t)) {
				w.Else = append(w.Else, r.PartyOf(t))
			}
		}
	}
	return w
}
