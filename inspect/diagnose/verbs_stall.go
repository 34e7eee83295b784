package diagnose

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// stalledConnections names the QPs and ports beneath a stall of matched MPI calls, and finds the
// same stall in a program that uses verbs itself.
func stalledConnections(a *analysis) {
	for i := range a.findings {
		if f := (finding{Finding: a.findings[i]}); f.Kind == inspect.TransportStall {
			a.describeLinks(&f)
			a.amend(i, f)
		}
	}
	var faults []fault
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if r.explained != unexplained || !r.traced() || !a.waitsBelowMPI(r) {
			continue
		}
		ends := r.connected()
		if at := slices.IndexFunc(ends, func(e qpEnd) bool { return a.unanswered(e) != nil }); at >= 0 {
			faults = append(faults, a.stalledConnection(ends[at]))
		}
	}
	a.reportFaults(inspect.TransportStall, faults)
}

// describeLinks tells of one connection between the culprits: one with an unanswered send, if any.
func (a *analysis) describeLinks(f *finding) {
	var example qpEnd
	for rank := range f.Culprits.All() {
		for _, end := range a.ranks[rank].connected() {
			if peer, found := a.peerOf(end); !found || peer.rank == end.rank || !f.Culprits.Contains(peer.owner()) {
				continue
			}
			if a.unanswered(end) != nil {
				a.describeLink(f, end)
				return
			}
			if example.QP == nil || end.Sends.Outstanding > example.Sends.Outstanding {
				example = end
			}
		}
	}
	if example.QP != nil {
		a.describeLink(f, example)
	}
}

func (a *analysis) describeLink(f *finding, e qpEnd) {
	peer, _ := a.peerOf(e)
	describeConnection(f, e, peer)
	if request := a.unanswered(e); request != nil {
		describeSends(f, e, peer, request)
	}
	a.describePorts(f, e, peer)
}

func (a *analysis) stalledConnection(e qpEnd) fault {
	peer, _ := a.peerOf(e)
	return fault{
		rank: e.rank, partners: peer.ownerSet(), site: a.Position(e.rank.Rank).Site, doubt: "the transport may recover, or may only be very slow",
		describe: func(f *finding) {
			request := a.unanswered(e)
			f.Summary = fmt.Sprintf("%s has had no answer to %s for %s.", capital(e.fullName()), requestName(request), span(e.rank.Age(request.Posted)))
			a.describeLink(f, e)
			f.Advice = "Check that the peer's QP is connected and ready to receive, and then the link, the ports and any firewall between the two."
		},
	}
}
