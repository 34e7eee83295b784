package verbs

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

// verbsUsers has, for a rank, the party that acts when the rank may make a verbs call. That is wider
// than the rank's own: MPI's thread level and MPI_Finalize forbid no verb.
type verbsUsers map[int]*waitgraph.Party

func (u verbsUsers) among(j *waits.Job, ranks inspect.RankSet) (parties []*waitgraph.Party) {
	for rank := range ranks.All() {
		if u[rank] == nil {
			u[rank] = userOf(j.At(rank))
		}
		parties = append(parties, u[rank])
	}
	return parties
}

func userOf(r *waits.Rank) *waitgraph.Party {
	for i := range r.Threads {
		switch t := &r.Threads[i]; {
		case r.Dead() || r.Stopped() || i > 0 && t.Sequence == 0 && !r.IsProgramThread(t):
		case r.Finished() && !restsInFinalize(r, t):
			return waitgraph.Outside("rank %d is done with MPI, but may still use verbs", r.Number)
		case !r.Finished() && !r.MayCallMPI(t):
			return waitgraph.Outside("thread %d of rank %d may still use verbs", t.TID, r.Number)
		}
	}
	return r.Party
}

// restsInFinalize reports whether MPI_Finalize keeps a thread, and not in a callback of the program's.
func restsInFinalize(r *waits.Rank, t *inspect.Thread) bool {
	frames := r.Stack(t).Frames
	inner := slices.IndexFunc(frames, func(f inspect.Frame) bool { return f.Origin() == inspect.ProgramCode || f.Origin() == inspect.MPICode })
	return r.Phase == inspect.Finalizing && t.InCall() && r.Age(t.Call.Since) >= waits.LongCall && inner >= 0 && frames[inner].Origin() == inspect.MPICode
}
