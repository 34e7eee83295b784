package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
)

// qpEnd is a QP with its owner.
type qpEnd struct {
	rank *rankState
	*inspect.QP
}

// connection names a connected QP. Its peer has the same with the sides swapped.
type connection struct {
	local, peer  string
	qpn, peerQPN uint32
}

// peerOf returns the other end of a connection, if exactly one QP in the job fits.
func (a *analysis) peerOf(e qpEnd) (qpEnd, bool) {
	if a.verbs.ends == nil {
		a.verbs.ends = map[connection]qpEnd{}
		for rank := range a.ranks {
			for _, end := range a.ranks[rank].connected() {
				key := connection{end.Local, end.Peer, end.QPN, end.PeerQPN}
				if _, taken := a.verbs.ends[key]; taken {
					end = qpEnd{}
				}
				a.verbs.ends[key] = end
			}
		}
	}
	peer := a.verbs.ends[connection{e.Peer, e.Local, e.PeerQPN, e.QPN}]
	return peer, peer.QP != nil
}

func (r *rankState) connected() []qpEnd {
	if r.Rank == nil || r.Verbs == nil {
		return nil
	}
	var ends []qpEnd
	for i := range r.Verbs.QPs {
		if qp := &r.Verbs.QPs[i]; qp.PeerQPN != 0 {
			ends = append(ends, qpEnd{r, qp})
		}
	}
	return ends
}

func (e qpEnd) owner() int { return e.rank.Rank.Rank }

func (e qpEnd) name() string { return fmt.Sprintf("QP %d on %s:%d", e.QPN, e.Device, e.Port) }

func (e qpEnd) fullName() string { return fmt.Sprintf("rank %d's %s", e.owner(), e.name()) }

func (e qpEnd) cq(id uint64) *inspect.CQ {
	cqs := e.rank.Verbs.CQs
	if at := slices.IndexFunc(cqs, func(cq inspect.CQ) bool { return cq.ID == id && cq.Unobserved == "" }); at >= 0 {
		return &cqs[at]
	}
	return nil
}

func (e qpEnd) mayReceive() bool {
	return e.State != "RESET" && e.State != "INIT" && (e.SRQ != 0 || e.Recvs.Outstanding > 0)
}

// receives returns the queue that the QP takes its receives from, or nil if that is unobserved.
func (e qpEnd) receives() *inspect.WorkQueue {
	if e.SRQ == 0 && e.Unobserved == "" {
		return &e.Recvs
	}
	for i := range e.rank.Verbs.SRQs {
		if srq := &e.rank.Verbs.SRQs[i]; srq.ID == e.SRQ && srq.Unobserved == "" {
			return &srq.Recvs
		}
	}
	return nil
}

// comparablePSNs is false for a driver that reports none, and so gives zeros.
func comparablePSNs(from, to qpEnd) bool {
	return to.QP != nil && from.HasPSNs && to.HasPSNs && from.SendPSN|to.RecvPSN != 0
}

func aheadOfPeer(from, to qpEnd) bool { return comparablePSNs(from, to) && from.SendPSN != to.RecvPSN }

// underWay reports whether something that one end has posted may yet reach the other unaided.
func (a *analysis) underWay(from, to qpEnd) bool {
	switch {
	case from.State == "ERR" || from.Unobserved == "" && from.Sends.Outstanding == 0:
		return false
	case a.refusalOf(from).lasts:
		return false
	}
	return from.Unobserved != "" || !comparablePSNs(from, to) || aheadOfPeer(from, to) || from.rank.Age(from.Sends.LastPost) < longCall
}

// awaitsAck reports whether a signalled send may still complete, though the peer has all of it.
func (a *analysis) awaitsAck(e qpEnd, cq *inspect.CQ) bool {
	signalled := e.Sends.Signalled + e.Sends.Unrecorded // at most
	return e.State != "ERR" && signalled > 0 && (cq.Waiting == nil || *cq.Waiting < signalled) && !a.refusalOf(e).lasts
}

// overdue reports whether a send has had time to complete, behind all that was posted before it.
func (e qpEnd) overdue(request *inspect.WorkRequest) bool {
	var bytes float64
	for _, other := range e.Sends.Requests {
		bytes += float64(other.Bytes)
	}
	return (e.rank.Age(request.Posted) - longCall).Seconds() >= bytes/slowestLink
}

// uncompleted returns the oldest signalled send, if it is overdue and its completion is not merely
// lying in the CQ.
func (e qpEnd) uncompleted() *inspect.WorkRequest {
	at := slices.IndexFunc(e.Sends.Requests, func(request inspect.WorkRequest) bool { return request.Signalled })
	if at < 0 || e.Type != "RC" || e.State != "RTS" || e.Unobserved != "" || !e.overdue(&e.Sends.Requests[at]) {
		return nil
	}
	if cq := e.cq(e.SendCQ); cq == nil || !isEmpty(e.rank, cq) {
		return nil
	}
	return &e.Sends.Requests[at]
}

// isEmpty reports whether a CQ was seen to be empty, or was drained just now, or would have woken
// its sleeper.
func isEmpty(r *rankState, cq *inspect.CQ) bool {
	if cq.Waiting != nil {
		return *cq.Waiting == 0
	}
	if len(cq.Recent) == 0 || cq.Undrained {
		return false
	}
	last := cq.Recent[len(cq.Recent)-1]
	return last.Kind == inspect.CQPoll && (r.Age(last.At) < longCall/2 || cq.Armed && !cq.SolicitedOnly && len(cq.Sleepers) > 0)
}

// unanswered returns a send that the peer should long have acknowledged. Where sends are
// unsignalled, only the packet sequence numbers show that.
func (a *analysis) unanswered(e qpEnd) *inspect.WorkRequest {
	if request := e.uncompleted(); request != nil || len(e.Sends.Requests) == 0 || e.Type != "RC" || e.State != "RTS" {
		return request
	}
	last := &e.Sends.Requests[len(e.Sends.Requests)-1]
	if !e.overdue(last) || e.rank.Age(e.Sends.LastPost) < longCall {
		return nil
	}
	if peer, _ := a.peerOf(e); !aheadOfPeer(e, peer) {
		return nil
	}
	return last
}

func (a *analysis) portOf(e qpEnd) *inspect.Port {
	if e.QP == nil {
		return nil
	}
	if a.verbs.ports == nil {
		a.verbs.ports = map[string][]inspect.Port{}
		for _, node := range a.Nodes {
			a.verbs.ports[node.Host] = node.Ports
		}
	}
	ports := a.verbs.ports[e.rank.Host]
	if at := slices.IndexFunc(ports, func(p inspect.Port) bool { return p.Device == e.Device && p.Number == e.Port }); at >= 0 {
		return &ports[at]
	}
	return nil
}

// describePorts gives the state of the ends' ports, with the error counters that moved.
func (a *analysis) describePorts(f *finding, ends ...qpEnd) {
	var told []*inspect.Port
	for _, end := range ends {
		port := a.portOf(end)
		if port == nil || slices.Contains(told, port) {
			continue
		}
		told = append(told, port)
		var moved, standing []string
		for _, counter := range port.Counters {
			if counter.Trouble && counter.Delta > 0 {
				moved = append(moved, fmt.Sprintf("%s rose by %d", counter.Name, counter.Delta))
			} else if counter.Trouble {
				standing = append(standing, fmt.Sprintf("%s stands at %d", counter.Name, counter.Value))
			}
		}
		counters := append(moved, standing...)
		if len(counters) == 0 {
			counters = []string{"it has counted no errors"}
		}
		f.show(end.owner(), inspect.RDMALayer, 0, "Port %s:%d of %s is %s; %s.", port.Device, port.Number, end.rank.Host, port.State,
			strings.Join(counters[:min(len(counters), mostLines)], ", "))
	}
}

// describeConnection names both ends of a QP, whose peer may be unknown.
func describeConnection(f *finding, e, peer qpEnd) {
	other := fmt.Sprintf("QP %d, which belongs to none of the ranks that were seen", e.PeerQPN)
	if peer.QP != nil {
		other = fmt.Sprintf("%s, which is in state %s", peer.fullName(), peer.State)
	} else if e.Peer != "" {
		other = fmt.Sprintf("QP %d at %s, which belongs to none of the ranks that were seen", e.PeerQPN, e.Peer)
	}
	f.show(e.owner(), inspect.RDMALayer, e.ID, "%s is in state %s, and is connected to %s.", capital(e.fullName()), e.State, other)
}

func describeSends(f *finding, e, peer qpEnd, request *inspect.WorkRequest) {
	f.show(e.owner(), inspect.RDMALayer, e.ID, "QP %d has %s outstanding, among them %s posted %s ago.",
		e.QPN, plural(e.Sends.Outstanding, "request"), requestName(request), span(e.rank.Age(request.Posted)))
	if aheadOfPeer(e, peer) {
		f.show(e.owner(), inspect.RDMALayer, e.ID, "Its next packet is number %d, while its peer still expects number %d.", e.SendPSN, peer.RecvPSN)
	}
}

func requestName(request *inspect.WorkRequest) string {
	article := "a"
	if strings.HasPrefix(request.Opcode, "RDMA") {
		article = "an"
	}
	return fmt.Sprintf("%s %s of %s", article, request.Opcode, byteSize(request.Bytes))
}

func byteSize(bytes uint64) string {
	if bytes < 10<<10 {
		return plural(int(bytes), "byte")
	}
	size, units := float64(bytes)/1024, "KMGTPE"
	for size >= 1024 {
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[:1] + "iB"
}

func ago(r *rankState, moment inspect.Stamp) string {
	if age := r.Age(moment); age >= 100*time.Millisecond {
		return span(age) + " ago"
	}
	return "just now"
}

// flushes returns the remedy for each end that has work requests to fail.
func flushes(ends ...qpEnd) []inspect.Remedy {
	var remedies []inspect.Remedy
	for _, e := range ends {
		if e.QP != nil && e.rank.traced() && e.Sends.Outstanding+e.Recvs.Outstanding > 0 {
			remedies = append(remedies, inspect.Remedy{Action: inspect.FlushQP, Rank: e.owner(), Object: e.ID})
		}
	}
	return remedies
}

func (e qpEnd) ownerSet() inspect.RankSet {
	if e.QP == nil {
		return nil
	}
	return inspect.NewRankSet(e.owner())
}
