package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
)

// qpErrors finds a QP that has failed, while one of its owners waits for something that MPI's own
// calls do not explain.
func qpErrors(a *analysis) {
	var explained, bare []fault
	for r := range a.Seen() {
		for _, end := range verbs.Connected(r) {
			failed := end.Failure != nil && !end.Failure.Flushed
			if !failed && !a.brokeUnderItsOwner(end) {
				continue
			}
			peer, found := a.PeerOf(end)
			unread := end.FromRing && verbs.Unread(r) != nil && a.IsAwaited(r.Number)
			if !unread && (!r.Stalled() || !waitsBelowMPI(r) && (!found || !waitsBelowMPI(peer.Rank))) {
				continue
			}
			if failed {
				explained = append(explained, a.qpError(end, peer))
			} else {
				bare = append(bare, a.qpError(end, peer))
			}
		}
	}
	a.reportFaults(inspect.QPError, explained)
	a.reportFaults(inspect.QPError, bare)
}

// brokeUnderItsOwner leaves out a QP that was drained on purpose, as every disconnect does.
func (a *analysis) brokeUnderItsOwner(e verbs.End) bool {
	if e.State != "ERR" || e.Type != "RC" || e.FromRing { // UCX closes an endpoint so
		return false
	}
	for _, id := range e.Rank.Verbs.CMIDs {
		if id.QPN == e.QPN && (id.State == "disconnected" || id.State == "disconnecting") {
			return false
		}
	}
	return e.Unobserved != "" || e.Failure == nil && e.Sends.Outstanding+e.Recvs.Outstanding > 0
}

func (a *analysis) qpError(e, peer verbs.End) fault {
	found := fault{rank: e.Rank, partners: peer.Owners(), site: e.Rank.Position().Site, remedies: flushes(e, peer), doubt: ringDoubt(e)}
	failure := e.Failure
	if failure != nil && failure.Flushed {
		failure = nil
	}
	if failure != nil {
		found.class = failure.Status
	}
	found.describe = func(f *finding) {
		f.Summary = words.Capital(e.FullName())
		if peer.QP != nil {
			f.Summary += fmt.Sprintf(", to rank %d,", peer.Rank.Number)
		}
		if failure == nil {
			f.Summary += " is in the error state, so nothing more can pass through it."
			f.say("No completion that gives the cause has been seen on it. The peer's may have one.")
		} else {
			f.Summary += fmt.Sprintf(" has failed with %q", failure.Status)
			if failure.Meaning != "" {
				f.Summary += ": " + failure.Meaning
			}
			f.Summary += "."
			if e.FromRing {
				f.show(e.Rank.Number, inspect.CQLayer, e.SendCQ, "Its CQE has syndrome %#x and vendor syndrome %#x.", failure.Syndrome, failure.VendorError)
				describeUnread(f, e.Rank)
			} else {
				f.show(e.Rank.Number, inspect.CQLayer, e.SendCQ, "The completion with that status was polled %s, for wr_id %#x, with vendor error %#x.", ago(e.Rank, failure.At), failure.WRID, failure.VendorError)
			}
		}
		describeConnection(f, e, peer)
		a.describePorts(f, e, peer)
		a.describeGroups(f, e.Owners().Union(peer.Owners()))
		f.Advice = "Check the status of every completion, and on an error tell the peer or end the job. A QP in the error state carries nothing until it is reset and connected again."
	}
	return found
}
