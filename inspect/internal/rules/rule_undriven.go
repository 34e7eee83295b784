package rules

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// undrivenMessages finds a rank that sleeps with no time limit, in an event loop of its own or in a fence of
// the launcher's, while a matched message needs it to call MPI.
func undrivenMessages(a *analysis) {
	needs := map[int][]int{}
	for r := range a.Seen() {
		for _, c := range callsOf(r) {
			for _, n := range c.Needs {
				if q := n.Request; a.explained[r.Number] == unexplained && q != nil && q.Peer >= 0 && hasOtherHalf(a.At(q.Peer), r.Number, q, n) {
					needs[q.Peer] = append(needs[q.Peer], r.Number)
				}
			}
		}
	}
	faults := map[inspect.Kind][]fault{}
	for r := range a.Seen() {
		if needs[r.Number] == nil || len(r.Threads) == 0 {
			continue
		}
		t, waiters := r.Lead(), inspect.NewRankSet(needs[r.Number]...)
		cause, _ := causeOf(r)
		inLoop := t.Syscall.IsPoll() && t.Syscall.Forever && cause.What == ""
		if !r.Stalled() || t.Trend.InState == 0 || t.InCall() || !inLoop && cause.What != "launcher" {
			continue
		}
		kind, found := inspect.Straggler, fault{rank: r, affected: waiters, doubt: "something other than MPI may wake it"}
		if inLoop {
			kind, found.remedies = inspect.ProgressAsleep, []inspect.Remedy{{Action: inspect.WakePoll, Rank: r.Number, Object: uint64(t.TID)}}
		}
		found.describe = func(f *finding) {
			f.Summary = fmt.Sprintf("MPI is not being driven there, though a matched message with %s needs that.", waiters.Phrase())
			f.Advice = "MPI moves a message only while both ranks call it. Complete the request before the sleep, or give the sleep a time limit and test the request again."
			if inLoop {
				f.Summary = fmt.Sprintf("Rank %d sleeps in %s%s with no time limit. %s", r.Number, t.Syscall.Name, words.At(r.Position().Site), f.Summary)
				f.show(r.Number, inspect.StackLayer, uint64(t.TID), "It waits on %s, which MPI does not signal.", listDescriptors(t.Syscall.Descriptors))
			} else {
				a.lead(f, r, t, cause)
			}
			a.describeWaits(f, waiters)
		}
		faults[kind] = append(faults[kind], found)
	}
	a.reportFaults(inspect.ProgressAsleep, faults[inspect.ProgressAsleep])
	a.reportFaults(inspect.Straggler, faults[inspect.Straggler])
}

// hasOtherHalf reports whether a peer has the counterpart of a rank's send or receive pending.
func hasOtherHalf(peer *waits.Rank, rank int, q *inspect.Request, n mpi.Need) bool {
	if q.Op != inspect.Send && q.Op != inspect.Recv || peer.Rank == nil || peer.MPI == nil || peer.HasLedger() && n.State != mpi.Matched {
		return false
	}
	return slices.ContainsFunc(peer.MPI.Requests, func(other inspect.Request) bool { return mpi.AreHalves(q, rank, &other) })
}
