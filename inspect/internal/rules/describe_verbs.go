package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
)

// describePorts gives the state of the ends' ports, with the error counters that moved.
func (a *analysis) describePorts(f *finding, ends ...verbs.End) {
	var told []*inspect.Port
	for _, end := range ends {
		port := a.PortOf(end)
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
		f.show(end.Rank.Number, inspect.RDMALayer, 0, "Port %s:%d of %s is %s; %s.", port.Device, port.Number, end.Rank.Host, port.State,
			strings.Join(counters[:min(len(counters), mostLines)], ", "))
	}
}

// describeConnection names both ends of a QP, whose peer may be unknown.
func describeConnection(f *finding, e, peer verbs.End) {
	if e.PeerQPN == 0 {
		return
	}
	other := fmt.Sprintf("QP %d, which belongs to none of the ranks that were seen", e.PeerQPN)
	if peer.QP != nil {
		other = fmt.Sprintf("%s, which is in state %s", peer.FullName(), peer.State)
	} else if e.Peer != "" {
		other = fmt.Sprintf("QP %d at %s, which belongs to none of the ranks that were seen", e.PeerQPN, e.Peer)
	}
	f.show(e.Rank.Number, inspect.RDMALayer, e.ID, "%s is in state %s, and %s %s.", words.Capital(e.FullName()), e.State,
		map[bool]string{true: "sends to", false: "is connected to"}[e.FromRing && e.Type != "RC"], other)
}

func describeSends(f *finding, e, peer verbs.End, request *inspect.WorkRequest) {
	f.show(e.Rank.Number, inspect.RDMALayer, e.ID, "QP %d has %s outstanding, among them %s posted %s ago.",
		e.QPN, words.Plural(e.Sends.Outstanding, "request"), requestName(request), ageOf(e, request))
	if verbs.AheadOfPeer(e, peer) {
		f.show(e.Rank.Number, inspect.RDMALayer, e.ID, "Its next packet is number %d, while its peer still expects number %d.", e.SendPSN, peer.RecvPSN)
	}
}

func ageOf(e verbs.End, request *inspect.WorkRequest) string {
	if e.FromRing {
		return "at least " + words.Span(e.Rank.Age(request.Posted))
	}
	return words.Span(e.Rank.Age(request.Posted))
}

// describeUnread says so if completions wait for a rank that does not poll them, and reports whether they do.
func describeUnread(f *finding, r *waits.Rank) bool {
	cq := verbs.Unread(r)
	if cq != nil {
		f.show(r.Number, inspect.CQLayer, cq.ID, "CQ %d on %s has held %s for at least %s, unread: rank %d %s.", cq.ID, cq.Device,
			words.Plural(*cq.Waiting, "completion"), words.Span(r.Age(cq.WaitingSince)), r.Number, r.Doing(r.Lead()))
	}
	return cq != nil
}

// ringDoubt keeps a finding suspected that rests on an adapter's rings.
func ringDoubt(e verbs.End) string {
	if e.FromRing {
		return "the adapter's rings were read while the rank ran, and do not show its state in full"
	}
	return ""
}

func requestName(request *inspect.WorkRequest) string {
	article := "a"
	if strings.HasPrefix(request.Opcode, "RDMA") {
		article = "an"
	}
	return fmt.Sprintf("%s %s of %s", article, request.Opcode, words.Size(request.Bytes))
}

func ago(r *waits.Rank, moment inspect.Stamp) string {
	if age := r.Age(moment); age >= 100*time.Millisecond {
		return words.Span(age) + " ago"
	}
	return "just now"
}

// flushes returns the remedy for each end that has work requests to fail.
func flushes(ends ...verbs.End) []inspect.Remedy {
	var remedies []inspect.Remedy
	for _, e := range ends {
		if e.QP != nil && e.Rank.Traced() && !e.FromRing && e.Sends.Outstanding+e.Recvs.Outstanding > 0 {
			remedies = append(remedies, inspect.Remedy{Action: inspect.FlushQP, Rank: e.Rank.Number, Object: e.ID})
		}
	}
	return remedies
}
