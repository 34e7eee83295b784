package mpi

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

func ledgerBound(b *Backlog, receiver int) string {
	return fmt.Sprintf("the ledger cannot tell the tags of %d messages from rank %d to rank %d apart (it tells two in each of 16 buckets)", b.Count, b.From, receiver)
}

// senders is the target of a receive.
func (m *Matcher) senders(r *waits.Rank, request *inspect.Request) *waitgraph.Party {
	if request.Peer != inspect.AnyRank {
		return m.job.One(request.Peer)
	}
	comm := m.job.Comms[request.Comm]
	switch {
	case comm.Kind != inspect.Intercomm:
		return m.anyMember(request.Comm)
	case comm.Side.Contains(r.Number):
		return m.set(setKey{"any of the far side", request.Comm}, true, func() inspect.RankSet { return comm.Members.Without(comm.Side) })
	}
	return m.set(setKey{"any of the near side", request.Comm}, true, func() inspect.RankSet { return comm.Side })
}

func (m *Matcher) needOfReceive(r *waits.Rank, index int) Need {
	request, box := &m.requests(r)[index], m.Inbox(r.Number)
	if detail := m.details[request]; detail != nil && detail.Matched {
		return Need{State: Matched, On: m.job.One(request.Peer)}
	}
	if b := box.matched[index]; b != nil {
		return Need{State: Matched, On: m.job.One(b.From)}
	}
	n := Need{State: Firm, On: m.senders(r, request)}
	if request.Op == inspect.WindowStart {
		n.State = Soft
	}
	if b := box.unread(PatternOf(request)); b != nil {
		n.doubt = ledgerBound(b, r.Number)
	} else {
		n.doubt = m.anyForgotten(n.On, request.Comm)
	}
	return n
}

type commParty struct {
	*waitgraph.Party
	comm inspect.CommID
}

// anyForgotten says so if one of a receive's possible senders has no record of what it sent.
func (m *Matcher) anyForgotten(senders *waitgraph.Party, comm inspect.CommID) string {
	if senders.Ranks.Len() == 1 {
		return m.forgotten(senders.Ranks[0].First, comm)
	}
	doubt, known := m.forgetful[commParty{senders, comm}]
	for rank := range senders.Ranks.All() {
		if known || doubt != "" {
			break
		}
		doubt = m.forgotten(rank, comm)
	}
	m.forgetful[commParty{senders, comm}] = doubt
	return doubt
}

// forgotten says so if a rank has no record of a communicator that it belongs to. One that is
// still in MPI_Init has rightly none, and has sent nothing.
func (m *Matcher) forgotten(rank int, comm inspect.CommID) string {
	if r := m.job.At(rank); r.HasLedger() && r.MPI.Phase != inspect.Initializing && m.job.At(rank).CommState(comm) == nil {
		return fmt.Sprintf("rank %d has no record of %s: it has not made it yet, or freed it long ago", rank, m.job.CommName(comm))
	}
	return ""
}

// needOfSend is the same for a cancelled one, since the common MPIs ignore the cancel.
func (m *Matcher) needOfSend(r *waits.Rank, request *inspect.Request) Need {
	unmatched := Need{State: Soft, On: m.job.One(request.Peer), doubt: m.forgotten(request.Peer, request.Comm)}
	if request.Synchronous {
		unmatched.State = Firm
	}
	if request.Cancelled {
		unmatched.doubt = fmt.Sprintf("rank %d has cancelled its send, and MPI may yet honour that", r.Number)
	}
	matched, counted := Need{State: Matched, On: unmatched.On}, r.HasLedger() && m.job.At(request.Peer).HasLedger()
	switch {
	case request.Buffered:
		return Need{State: Done}
	case counted && m.job.At(request.Peer).CommState(request.Comm) == nil:
		return unmatched
	}
	sent, box := Envelope{request.Comm, r.Number, request.Tag}, m.Inbox(request.Peer)
	b := box.exact[sent]
	if unread := box.unread(sent); !counted || b == nil && unread != nil {
		if unread != nil {
			unmatched.doubt = ledgerBound(unread, request.Peer)
		}
		if m.hasPending(request.Peer, inspect.Recv, sent) || !counted && m.hasPending(request.Peer, inspect.Probe, sent) {
			return matched
		}
		return unmatched
	}
	// Messages do not overtake each other, so the unmatched ones are the last to be sent.
	if b != nil && m.sentAfter(r, request) < b.Count-b.Takers && (b.Takers == 0 || !postsInParallel(r)) {
		return unmatched
	}
	if b == nil && m.hasPending(request.Peer, inspect.Probe, sent) && isOnlyProbed(m.job.At(request.Peer).MPI.Requests, sent) {
		unmatched.State = Soft
		return unmatched
	}
	return matched
}

// isOnlyProbed reports whether MPI_Mprobe has taken such a message, and no MPI_Mrecv is under way.
func isOnlyProbed(requests []inspect.Request, sent Envelope) bool {
	return slices.ContainsFunc(requests, func(q inspect.Request) bool { return q.Op == inspect.Probe && q.Granted && PatternOf(&q) == sent }) &&
		!slices.ContainsFunc(requests, func(q inspect.Request) bool { return q.Op == inspect.Transfer })
}

// needsOfDetach takes any message of the rank's that has not been received for a buffered one. With
// one that may be on its way, nothing is known.
func (m *Matcher) needsOfDetach(r *waits.Rank) (needs []Need) {
	for _, channel := range r.MPI.Ledger {
		if len(channel.Sent) == 0 {
			continue
		}
		peer := m.job.At(channel.Peer)
		if !peer.HasLedger() || m.job.At(channel.Peer).CommState(channel.Comm) == nil ||
			slices.ContainsFunc(peer.MPI.Requests, func(q inspect.Request) bool { return q.Op == inspect.Transfer || q.Op == inspect.Probe && q.Granted }) {
			return []Need{{State: Opaque}}
		}
		for _, b := range m.Inbox(channel.Peer).Backlogs {
			switch {
			case b.From != r.Number || b.Comm != channel.Comm:
			case b.Takers > 0 || b.Tag == UnreadTag:
				return []Need{{State: Opaque}}
			default:
				send := &inspect.Request{Op: inspect.Send, Call: "the send", Site: b.Site, Comm: b.Comm, Peer: channel.Peer, Tag: b.Tag}
				needs = append(needs, Need{State: Soft, On: m.job.One(channel.Peer), Request: send})
			}
		}
	}
	if needs == nil {
		return []Need{{State: Opaque}}
	}
	return needs
}

// sentAfter is at most how many messages with the same envelope followed a send.
func (m *Matcher) sentAfter(r *waits.Rank, request *inspect.Request) int {
	bucket := inspect.TagBucket(request.Tag)
	later := int(int64(tallyOf(m.Channel(r.Number, request.Comm, request.Peer).Sent, bucket).Count - request.Ordinal))
	if later > 0 {
		later = max(0, later-m.otherTagsAfter(r.Number, r.MPI.Requests, request))
	}
	return later
}
