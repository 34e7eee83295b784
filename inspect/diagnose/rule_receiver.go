package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
)

const retryForEver = 7

// refusal is a send that the peer turns away for want of a receive.
type refusal struct {
	request *inspect.WorkRequest // nil if there is none
	peer    qpEnd
	lasts   bool // until the peer posts a receive
}

// unreadyReceivers finds a send that is retried because its peer has no receive posted.
func unreadyReceivers(a *analysis) {
	var faults []fault
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if !r.halted() || !r.traced() {
			continue
		}
		for _, end := range r.connected() {
			if refused := a.refusalOf(end); refused.request != nil && (a.waitsBelowMPI(r) || refused.peer.QP != nil && a.waitsBelowMPI(refused.peer.rank)) {
				faults = append(faults, a.unreadyReceiver(end, refused))
				break
			}
		}
	}
	a.reportFaults(inspect.ReceiverNotReady, faults)
}

func needsReceive(request inspect.WorkRequest) bool {
	return strings.HasPrefix(request.Opcode, "send") || strings.HasSuffix(request.Opcode, "with immediate")
}

func (a *analysis) refusalOf(e qpEnd) refusal {
	at := slices.IndexFunc(e.Sends.Requests, needsReceive)
	if at < 0 || a.unanswered(e) == nil {
		return refusal{}
	}
	peer, found := a.peerOf(e)
	var empty, ready bool
	if found && peer.receives() != nil {
		// Receives that have been used up count as outstanding until they are polled.
		posted, cq := peer.receives().Outstanding, peer.cq(peer.RecvCQ)
		empty = posted == 0
		ready = !empty && cq != nil && (isEmpty(peer.rank, cq) || cq.Waiting != nil && *cq.Waiting < posted)
	}
	counted := countsRefusals(a.portOf(e)) || countsRefusals(a.portOf(peer))
	request := e.uncompleted()
	if request == nil || !needsReceive(*request) {
		request, empty = &e.Sends.Requests[at], empty && counted
	}
	if ready || !empty && !counted || found && peer.State == "ERR" {
		return refusal{}
	}
	return refusal{request, peer, empty && e.RNRRetry == retryForEver && (counted || aheadOfPeer(e, peer))}
}

// countsRefusals knows the counters of rxe and irdma (rnr) and of mlx5 (out_of_buffer).
func countsRefusals(port *inspect.Port) bool {
	return port != nil && slices.ContainsFunc(port.Counters, func(c inspect.Counter) bool {
		return c.Delta > 0 && (strings.Contains(strings.ToLower(c.Name), "rnr") || c.Name == "out_of_buffer")
	})
}

func (a *analysis) unreadyReceiver(e qpEnd, refused refusal) fault {
	peer := refused.peer
	found := fault{rank: e.rank, partners: peer.ownerSet(), site: a.Position(e.rank.Rank).Site, remedies: flushes(e)}
	found.describe = func(f *finding) {
		whom := "its peer"
		if peer.QP != nil {
			whom = fmt.Sprint("rank ", peer.owner())
		}
		f.Summary = fmt.Sprintf("Rank %d has been trying to deliver %s for %s, but %s has no receive posted.",
			e.owner(), requestName(refused.request), span(e.rank.Age(refused.request.Posted)), whom)
		describeConnection(f, e, peer)
		describeSends(f, e, peer, refused.request)
		if e.RNRRetry == retryForEver {
			f.say("Its rnr_retry is 7, so it retries for ever and reports no error.")
		}
		if peer.QP != nil && peer.receives() != nil {
			f.show(peer.owner(), inspect.RDMALayer, peer.ID, "Rank %d has posted %s for it in all, and %s.",
				peer.owner(), plural(int(peer.receives().Posted), "receive"), a.doing(peer.rank, a.Lead(peer.rank.Rank)))
		}
		a.describePorts(f, e, peer)
		f.Advice = "Post the receive before the peer may send, or give the sender credits. With an rnr_retry below 7 the send would fail and not hang."
	}
	return found
}
