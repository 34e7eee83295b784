package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// deadRanks finds processes that ended without being done with MPI.
func deadRanks(a *analysis) {
	// A process that never joined the job matters only if the job waits for it.
	dead := a.Select(func(r *waits.Rank) bool {
		return r.Dead() && !r.Finished() && r.Singleton == nil && (!neverJoined(r) || a.IsAwaited(r.Number))
	})
	waiters := a.DirectWaiters(dead)
	// Without the probe's word, a rank that ended may simply have been the first to finish.
	surely := a.Select(func(r *waits.Rank) bool { return dead.Contains(r.Number) && r.Observed() })
	needed := a.Select(func(r *waits.Rank) bool {
		return !r.Dead() && !r.Finished() && (waiters.Contains(r.Number) || !r.Observed() && inCommunication(r))
	})
	// One that has left a wrong message behind has more likely finished than died.
	for r := range a.Among(needed) {
		for _, c := range callsOf(r) {
			if _, stray := a.strayFor(c); stray != nil && len(surely) == 0 && hasVanished(a.At(stray.From)) {
				return
			}
		}
	}
	if len(dead) == 0 || len(surely) == 0 && len(needed) == 0 {
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.RankDead, Culprits: dead}, affected: needed}
	if len(needed) == 0 {
		f.affected, f.doubt = waiters, "no rank waits for it, other than in MPI_Finalize"
	}
	f.describe = func(f *finding) {
		f.Summary = fmt.Sprintf("%s ended without calling MPI_Finalize.", words.Capital(words.Subject(dead, "has", "have")))
		first := a.At(dead[0].First)
		if !first.Observed() {
			f.Summary = fmt.Sprintf("%s ended before mpistuck saw whether %s called MPI_Finalize.", words.Capital(words.Subject(dead, "has", "have")), words.Agree(dead, "it", "they"))
		}
		if neverJoined(first) {
			f.Summary = fmt.Sprintf("%s ended, and %s never seen to call MPI_Init.", words.Capital(words.Subject(dead, "has", "have")), words.Agree(dead, "was", "were"))
		}
		if lead := first.Lead(); lead.Call != nil {
			f.show(first.Number, inspect.MPILayer, 0, "Rank %d died in %s%s.", first.Number, lead.Call.Name, words.At(lead.Call.Site))
		} else if first.PID != 0 {
			f.show(first.Number, inspect.StackLayer, 0, "Rank %d was process %d on %s.", first.Number, first.PID, first.Host)
		}
		a.describeWaits(f, waiters)
		f.Advice = "Look for a crash in the job's output, and for the out-of-memory killer in the node's log. The job cannot finish, so end it."
	}
	a.report(f)
}

func neverJoined(r *waits.Rank) bool { return r.Phase == inspect.NotStarted }

// hasVanished reports whether a rank ended before it was seen.
func hasVanished(r *waits.Rank) bool { return r.Dead() && !r.Observed() }
