package rules

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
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
	for r := range a.Seen() {
		if a.explained[r.Number] != unexplained || !r.Traced() || !waitsBelowMPI(r) {
			continue
		}
		ends := verbs.Connected(r)
		if at := slices.IndexFunc(ends, func(e verbs.End) bool { return a.Unanswered(e) != nil }); at >= 0 {
			faults = append(faults, a.stalledConnection(ends[at]))
		}
	}
	a.reportFaults(inspect.TransportStall, faults)
}

// describeLinks tells of one connection between the culprits: one with an unanswered send, if any.
func (a *analysis) describeLinks(f *finding) {
	var example verbs.End
	for rank := range f.Culprits.All() {
		for _, end := range verbs.Connected(a.At(rank)) {
			if peer, found := a.PeerOf(end); !found || peer.Rank == end.Rank || !f.Culprits.Contains(peer.Rank.Number) {
				continue
			}
			if a.Unanswered(end) != nil {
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

func (a *analysis) describeLink(f *finding, e verbs.End) {
	peer, _ := a.PeerOf(e)
	describeConnection(f, e, peer)
	if request := a.Unanswered(e); request != nil {
		describeSends(f, e, peer, request)
	}
	a.describePorts(f, e, peer)
}

func (a *analysis) stalledConnection(e verbs.End) fault {
	peer, _ := a.PeerOf(e)
	return fault{
		rank: e.Rank, partners: peer.Owners(), site: e.Rank.Position().Site, doubt: "the transport may recover, or may only be very slow",
		describe: func(f *finding) {
			request := a.Unanswered(e)
			f.Summary = fmt.Sprintf("%s has had no answer to %s for %s.", words.Capital(e.FullName()), requestName(request), words.Span(e.Rank.Age(request.Posted)))
			a.describeLink(f, e)
			f.Advice = "Check that the peer's QP is connected and ready to receive, and then the link, the ports and any firewall between the two."
		},
	}
}
