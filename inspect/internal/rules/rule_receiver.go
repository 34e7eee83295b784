package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
)

// unreadyReceivers finds a send that is retried because its peer has no receive posted.
func unreadyReceivers(a *analysis) {
	var faults []fault
	for r := range a.Seen() {
		if !r.Stalled() || !r.Traced() {
			continue
		}
		for _, end := range verbs.Connected(r) {
			if refused := a.RefusalOf(end); refused.Request != nil && (waitsBelowMPI(r) || end.FromRing && len(r.Waits) > 0 || refused.Peer.QP != nil && waitsBelowMPI(refused.Peer.Rank)) {
				faults = append(faults, a.unreadyReceiver(end, refused))
				break
			}
		}
	}
	a.reportFaults(inspect.ReceiverNotReady, faults)
}

func (a *analysis) unreadyReceiver(e verbs.End, refused verbs.Refusal) fault {
	peer := refused.Peer
	found := fault{rank: e.Rank, partners: peer.Owners(), site: e.Rank.Position().Site, remedies: flushes(e), doubt: ringDoubt(e)}
	found.describe = func(f *finding) {
		whom := "its peer"
		if peer.QP != nil {
			whom = fmt.Sprint("rank ", peer.Rank.Number)
		}
		f.Summary = fmt.Sprintf("Rank %d has been trying to deliver %s for %s, but %s has no receive posted.",
			e.Rank.Number, requestName(refused.Request), ageOf(e, refused.Request), whom)
		describeConnection(f, e, peer)
		describeSends(f, e, peer, refused.Request)
		if e.RNRRetry == verbs.RetryForEver {
			f.say("Its rnr_retry is 7, so it retries for ever and reports no error.")
		}
		if e.FromRing {
			if !describeUnread(f, peer.Rank) {
				a.describeGroups(f, peer.Owners())
			}
		} else if peer.QP != nil && peer.Receives() != nil {
			f.show(peer.Rank.Number, inspect.RDMALayer, peer.ID, "Rank %d has posted %s for it in all, and %s.",
				peer.Rank.Number, words.Plural(peer.Receives().Posted, "receive"), peer.Rank.Doing(peer.Rank.Lead()))
		}
		a.describePorts(f, e, peer)
		f.Advice = "Post the receive before the peer may send, or give the sender credits. With an rnr_retry below 7 the send would fail and not hang."
		if e.FromRing {
			f.Advice = "The transport posts receives only while its rank calls MPI. Let that rank call MPI sooner, or send it less meanwhile. If it is in MPI, it has run out of buffers."
		}
	}
	return found
}
