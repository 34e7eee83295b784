// Package verbs turns threads that are blocked on CQs, events and registrations into Waits, and follows
// the connections between ranks.
package verbs

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
)

// Links finds the other ends of QPs, and the ports that they use.
type Links struct {
	job    *waits.Job
	ends   map[connection]End
	ports  map[string][]inspect.Port // by host
	owners map[inspect.Endpoint]int
}

// NewLinks costs nothing until it is asked.
func NewLinks(j *waits.Job) *Links { return &Links{job: j} }

// End is a QP with its owner.
type End struct {
	Rank *waits.Rank
	*inspect.QP
}

// connection names a connected QP. Its peer has the same with the sides swapped.
type connection struct {
	local, peer  string
	qpn, peerQPN uint32
}

// PeerOf returns the other end of a connection, if exactly one QP in the job fits.
func (l *Links) PeerOf(e End) (End, bool) {
	if e.FromRing && e.Type != "RC" {
		return l.endAt(inspect.Endpoint{Address: e.Peer, QPN: e.PeerQPN})
	}
	if l.ends == nil {
		l.ends = map[connection]End{}
		for r := range l.job.Seen() {
			for _, end := range Connected(r) {
				key := connection{end.Local, end.Peer, end.QPN, end.PeerQPN}
				if _, taken := l.ends[key]; taken {
					end = End{}
				}
				l.ends[key] = end
			}
		}
	}
	peer := l.ends[connection{e.Peer, e.Local, e.PeerQPN, e.QPN}]
	return peer, peer.QP != nil
}

func (l *Links) endAt(at inspect.Endpoint) (End, bool) {
	if l.owners == nil {
		l.owners = l.job.QPOwners()
	}
	rank, found := l.owners[at]
	if !found {
		return End{}, false
	}
	qps := l.job.At(rank).Verbs.QPs
	return End{l.job.At(rank), &qps[slices.IndexFunc(qps, func(qp inspect.QP) bool { return qp.QPN == at.QPN && qp.Local == at.Address })]}, true
}

// Connected returns the QPs of a rank that have a peer. A UD or DC QP has that of one of its sends.
func Connected(r *waits.Rank) []End {
	if r.Rank == nil || r.Verbs == nil {
		return nil
	}
	var ends []End
	for i := range r.Verbs.QPs {
		if qp := &r.Verbs.QPs[i]; qp.PeerQPN != 0 {
			ends = append(ends, End{r, qp})
		} else if to := aim(qp); to.QPN != 0 || qp.FromRing && qp.Failure != nil {
			aimed := *qp
			aimed.Peer, aimed.PeerQPN = to.Address, to.QPN
			ends = append(ends, End{r, &aimed})
		}
	}
	return ends
}

// aim is where a UD or DC QP's failed send went, or else where its oldest signalled one goes, or its latest.
func aim(qp *inspect.QP) (to inspect.Endpoint) {
	if qp.Failure != nil {
		return qp.Failure.To
	}
	for _, request := range qp.Sends.Requests {
		if to = qp.Destination(request); request.Signalled {
			break
		}
	}
	return to
}

// Name is as "QP 17 on mlx5_0:1".
func (e End) Name() string { return fmt.Sprintf("QP %d on %s:%d", e.QPN, e.Device, e.Port) }

// FullName has the owner too.
func (e End) FullName() string { return fmt.Sprintf("rank %d's %s", e.Rank.Number, e.Name()) }

func (e End) cq(id uint64) *inspect.CQ {
	cqs := e.Rank.Verbs.CQs
	if at := slices.IndexFunc(cqs, func(cq inspect.CQ) bool { return cq.ID == id && cq.Unobserved == "" }); at >= 0 {
		return &cqs[at]
	}
	return nil
}

func (e End) mayReceive() bool {
	return e.State != "RESET" && e.State != "INIT" && (e.SRQ != 0 || e.Recvs.Outstanding > 0)
}

// Receives returns the queue that the QP takes its receives from, or nil if that is unobserved.
func (e End) Receives() *inspect.WorkQueue {
	if e.SRQ == 0 && e.Unobserved == "" {
		return &e.Recvs
	}
	for i := range e.Rank.Verbs.SRQs {
		if srq := &e.Rank.Verbs.SRQs[i]; srq.ID == e.SRQ && srq.Unobserved == "" {
			return &srq.Recvs
		}
	}
	return nil
}

// comparablePSNs is false for a driver that reports none, and so gives zeros.
func comparablePSNs(from, to End) bool {
	return to.QP != nil && from.HasPSNs && to.HasPSNs && from.SendPSN|to.RecvPSN != 0
}

// AheadOfPeer reports whether one end has sent packets that the other has not accepted.
func AheadOfPeer(from, to End) bool { return comparablePSNs(from, to) && from.SendPSN != to.RecvPSN }

// underWay reports whether something that one end has posted may yet reach the other unaided.
func (l *Links) underWay(from, to End) bool {
	switch {
	case from.State == "ERR" || from.Unobserved == "" && from.Sends.Outstanding == 0:
		return false
	case l.RefusalOf(from).lasts:
		return false
	}
	return from.Unobserved != "" || !comparablePSNs(from, to) || AheadOfPeer(from, to) || from.Rank.Age(from.Sends.LastPost) < waits.LongCall
}

// awaitsAck reports whether a signalled send may still complete, though the peer has all of it.
func (l *Links) awaitsAck(e End, cq *inspect.CQ) bool {
	signalled := e.Sends.Signalled + e.Sends.Unrecorded // at most
	return e.State != "ERR" && signalled > 0 && (cq.Waiting == nil || *cq.Waiting < signalled) && !l.RefusalOf(e).lasts
}

// shortestLook is how long a ring must stand still before that says anything.
const shortestLook = 200 * time.Millisecond

// Unread returns the CQ in whose ring the most completions have lain unread through the window, or nil.
func Unread(r *waits.Rank) (most *inspect.CQ) {
	for i := 0; r.Traced() && i < len(r.Verbs.CQs); i++ {
		cq := &r.Verbs.CQs[i]
		if cq.WaitingSince != 0 && cq.Waiting != nil && r.Age(cq.WaitingSince) >= shortestLook && (most == nil || *cq.Waiting > *most.Waiting) {
			most = cq
		}
	}
	return most
}

// overdue reports whether a send has had time to complete, behind all that was posted before it.
func (e End) overdue(request *inspect.WorkRequest) bool {
	var bytes float64
	for _, other := range e.Sends.Requests {
		bytes += float64(other.Bytes)
	}
	patience := waits.LongCall
	if e.FromRing { // the age is only that of the first look at it
		patience = shortestLook
	}
	return (e.Rank.Age(request.Posted) - patience).Seconds() >= bytes/waits.SlowestLink
}

// uncompleted returns the oldest signalled send, if it is overdue and its completion is not merely
// lying in the CQ.
func (e End) uncompleted() *inspect.WorkRequest {
	at := slices.IndexFunc(e.Sends.Requests, func(request inspect.WorkRequest) bool { return request.Signalled })
	if at < 0 || e.Type != "RC" && !e.FromRing || e.State != "RTS" || e.Unobserved != "" || !e.overdue(&e.Sends.Requests[at]) {
		return nil
	}
	if cq := e.cq(e.SendCQ); !e.FromRing && (cq == nil || !isEmpty(e.Rank, cq)) {
		return nil
	}
	return &e.Sends.Requests[at]
}

// isEmpty reports whether a CQ was seen to be empty, or was drained just now, or would have woken
// its sleeper.
func isEmpty(r *waits.Rank, cq *inspect.CQ) bool {
	if cq.Waiting != nil {
		return *cq.Waiting == 0
	}
	if len(cq.Recent) == 0 || cq.Undrained {
		return false
	}
	last := cq.Recent[len(cq.Recent)-1]
	return last.Kind == inspect.CQPoll && (r.Age(last.At) < waits.LongCall/2 || cq.Armed && !cq.SolicitedOnly && len(cq.Sleepers) > 0)
}

// Unanswered returns a send that the peer should long have acknowledged. Where sends are
// unsignalled, only the packet sequence numbers show that.
func (l *Links) Unanswered(e End) *inspect.WorkRequest {
	if request := e.uncompleted(); request != nil || len(e.Sends.Requests) == 0 || e.Type != "RC" || e.State != "RTS" {
		return request
	}
	last := &e.Sends.Requests[len(e.Sends.Requests)-1]
	if !e.overdue(last) || e.Rank.Age(e.Sends.LastPost) < waits.LongCall {
		return nil
	}
	if peer, _ := l.PeerOf(e); !AheadOfPeer(e, peer) {
		return nil
	}
	return last
}

// PortOf returns the port of an end, or nil.
func (l *Links) PortOf(e End) *inspect.Port {
	if e.QP == nil {
		return nil
	}
	if l.ports == nil {
		l.ports = map[string][]inspect.Port{}
		for _, node := range l.job.Nodes {
			l.ports[node.Host] = node.Ports
		}
	}
	ports := l.ports[e.Rank.Host]
	if at := slices.IndexFunc(ports, func(p inspect.Port) bool { return p.Device == e.Device && p.Number == e.Port }); at >= 0 {
		return &ports[at]
	}
	return nil
}

// Owners is the owner as a set, which is empty for an end that was not found.
func (e End) Owners() inspect.RankSet {
	if e.QP == nil {
		return nil
	}
	return inspect.NewRankSet(e.Rank.Number)
}

// RetryForEver is the rnr_retry that sets no limit.
const RetryForEver = 7

// Refusal is a send that the peer turns away for want of a receive.
type Refusal struct {
	Request *inspect.WorkRequest // nil if there is none
	Peer    End
	lasts   bool // until the peer posts a receive
}

func needsReceive(request inspect.WorkRequest) bool {
	return strings.HasPrefix(request.Opcode, "send") || strings.HasSuffix(request.Opcode, "with immediate")
}

// RefusalOf returns the send of an end that its peer turns away, if any.
func (l *Links) RefusalOf(e End) Refusal {
	at := slices.IndexFunc(e.Sends.Requests, needsReceive)
	if at >= 0 && e.FromRing {
		return l.refusalInRings(e)
	}
	if at < 0 || l.Unanswered(e) == nil {
		return Refusal{}
	}
	peer, found := l.PeerOf(e)
	var empty, ready bool
	if found && peer.Receives() != nil {
		// Receives that have been used up count as outstanding until they are polled.
		posted, cq := peer.Receives().Outstanding, peer.cq(peer.RecvCQ)
		empty = posted == 0
		ready = !empty && cq != nil && (isEmpty(peer.Rank, cq) || cq.Waiting != nil && *cq.Waiting < posted)
	}
	counted := countsRefusals(l.PortOf(e)) || countsRefusals(l.PortOf(peer))
	request := e.uncompleted()
	if request == nil || !needsReceive(*request) {
		request, empty = &e.Sends.Requests[at], empty && counted
	}
	if ready || !empty && !counted || found && peer.State == "ERR" {
		return Refusal{}
	}
	return Refusal{request, peer, empty && e.RNRRetry == RetryForEver && (counted || AheadOfPeer(e, peer))}
}

// refusalInRings needs no counter: the rings show that the adapter has no receive left to use.
func (l *Links) refusalInRings(e End) Refusal {
	peer, found := l.PeerOf(e)
	if !found || e.State != "RTS" || peer.Receives() == nil || peer.Receives().Outstanding > 0 {
		return Refusal{}
	}
	request := e.uncompleted()
	for i := 0; i < len(e.Sends.Requests) && (request == nil || !needsReceive(*request)); i++ {
		request = &e.Sends.Requests[i]
	}
	if !e.overdue(request) {
		return Refusal{}
	}
	return Refusal{Request: request, Peer: peer}
}

// countsRefusals knows the counters of rxe and irdma (rnr) and of mlx5 (out_of_buffer).
func countsRefusals(port *inspect.Port) bool {
	return port != nil && slices.ContainsFunc(port.Counters, func(c inspect.Counter) bool {
		return c.Delta > 0 && (strings.Contains(strings.ToLower(c.Name), "rnr") || c.Name == "out_of_buffer")
	})
}
