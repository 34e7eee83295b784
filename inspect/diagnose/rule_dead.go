package diagnose

import (
	"fmt"

	"mpistuck/inspect"
)

// deadRanks finds processes that ended without being done with MPI.
func deadRanks(a *analysis) {
	// A process that never joined the job matters only if the job waits for it.
	dead := a.where(func(r *rankState) bool {
		return r.dead() && !r.finished() && (!neverJoined(r) || len(a.targetsOf[r.Rank.Rank]) > 0)
	})
	waiters := a.directWaiters(dead)
	// Without the probe's word, a rank that ended may simply have been the first to finish.
	surely := a.where(func(r *rankState) bool { return dead.Contains(r.Rank.Rank) && r.observed() })
	needed := a.where(func(r *rankState) bool {
		return !r.dead() && !r.finished() && (waiters.Contains(r.Rank.Rank) || !r.observed() && a.inCommunication(r))
	})
	if len(dead) == 0 || len(surely) == 0 && len(needed) == 0 {
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.RankDead, Culprits: dead}, witnesses: needed}
	if len(needed) == 0 {
		f.witnesses, f.doubt = waiters, "no rank waits for it, other than in MPI_Finalize"
	}
	f.describe = func(f *finding) {
		f.Summary = fmt.Sprintf("%s ended without calling MPI_Finalize.", capital(subject(dead, "has", "have")))
		first := a.at(dead[0].First)
		if neverJoined(first) {
			f.Summary = fmt.Sprintf("%s ended, and %s never seen to call MPI_Init.", capital(subject(dead, "has", "have")), agree(dead, "was", "were"))
		}
		if lead := a.Lead(first.Rank); lead.Call != nil {
			f.show(first.Rank.Rank, inspect.MPILayer, 0, "Rank %d died in %s%s.", first.Rank.Rank, lead.Call.Name, at(lead.Call.Site))
		} else if first.PID != 0 {
			f.show(first.Rank.Rank, inspect.StackLayer, 0, "Rank %d was process %d on %s.", first.Rank.Rank, first.PID, first.Host)
		}
		a.describeWaits(f, waiters)
		f.Advice = "Look for a crash in the job's output, and for the out-of-memory killer in the node's log. The job cannot finish, so end it."
	}
	a.report(f)
}

func neverJoined(r *rankState) bool { return r.observed() && r.MPI.Phase == inspect.NotStarted }

// inCommunication reports whether the stack shows a rank waiting in MPI, before MPI_Finalize.
func (a *analysis) inCommunication(r *rankState) bool {
	call := a.Position(r.Rank).Call
	return call != "" && call != "MPI_Finalize" && a.waited(r)
}
