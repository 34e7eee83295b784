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
		f := finding{Finding: a.findings[i]}
		if f.Kind == inspect.TransportStall {
			a.describeLinks(&f)
		}
		if f.Kind == inspect.TransportStall || f.Kind == inspect.Straggler || f.Kind == inspect.ProgressAsleep {
			a.describeUnpolled(&f)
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

func (a *analysis) describeUnpolled(f *finding) {
	for r := range a.Among(f.Culprits) {
		if describeUnread(f, r) {
			f.Summary += fmt.Sprintf(" The adapter has delivered %s to rank %d, which does not poll.", words.Plural(*verbs.Unread(r).Waiting, "completion"), r.Number)
			return
		}
	}
}

// describeLinks tells of one connection between the culprits: one with an unanswered send, if any.
func (a *analysis) describeLinks(f *finding) {
	var example verbs.End
	for rank := range f.Culprits.All() {
		for _, end := range verbs.Connected(a.At(rank)) {
			peer, found := a.PeerOf(end)
			if !found || peer.Rank == end.Rank || !f.Culprits.Contains(peer.Rank.Number) {
				continue
			}
			if request := a.Unanswered(end); request != nil {
				if a.describeLink(f, end); end.FromRing {
					f.Summary += fmt.Sprintf(" The adapter has not completed %s on %s, to rank %d.", requestName(request), end.FullName(), peer.Rank.Number)
				}
				return
			}
			if example.QP == nil || end.Sends.Outstanding > example.Sends.Outstanding && (end.Type != "UD" || example.Type == "UD") || example.Type == "UD" && end.Type != "UD" {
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
	} else if e.FromRing && e.Sends.Outstanding > 0 {
		f.show(e.Rank.Number, inspect.RDMALayer, e.ID, "QP %d has %s with no completion. None asks for one, so the rings cannot tell whether they were carried out.",
			e.QPN, words.Plural(e.Sends.Outstanding, "request"))
	}
	a.describePorts(f, e, peer)
}

func (a *analysis) stalledConnection(e verbs.End) fault {
	peer, _ := a.PeerOf(e)
	return fault{
		rank: e.Rank, partners: peer.Owners(), site: e.Rank.Position().Site, doubt: "the transport may recover, or may only be very slow",
		describe: func(f *finding) {
			request := a.Unanswered(e)
			f.Summary = fmt.Sprintf("%s has had no answer to %s for %s.", words.Capital(e.FullName()), requestName(request), ageOf(e, request))
			a.describeLink(f, e)
			f.Advice = "Check that the peer's QP is connected and ready to receive, and then the link, the ports and any firewall between the two."
		},
	}
}
