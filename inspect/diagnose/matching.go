package diagnose

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// inbox is the outcome of matching a rank's pending receives against its backlogs. Where MPI has a
// choice, every receive that could have been matched counts as matched.
type inbox struct {
	backlogs []backlog
	exact    map[envelope]*backlog
	matched  map[int]*backlog // by request index: a backlog that it may have taken from
	// undecided counts, by pattern, the wildcard receives that took one of several messages.
	undecided map[envelope]int
	unordered bool
}

// postsInParallel reports whether the order in which a rank's requests reached MPI is unknown.
func postsInParallel(r *rankState) bool { return r.MPI.Multiple && r.MPI.Callers > 1 }

func takesMessages(op inspect.Op) bool {
	return op == inspect.Recv || op == inspect.Probe || op == inspect.WindowStart || op == inspect.WindowWait
}

func (a *analysis) inbox(receiver int) *inbox {
	if box := a.ledger.inboxes[receiver]; box != nil {
		return box
	}
	if a.ledger.inboxes == nil {
		a.ledger.inboxes = map[int]*inbox{}
	}
	box := &inbox{backlogs: a.backlogs(receiver)}
	a.ledger.inboxes[receiver] = box
	if len(box.backlogs) == 0 {
		return box
	}
	box.exact, box.matched, box.undecided = map[envelope]*backlog{}, map[int]*backlog{}, map[envelope]int{}
	for i := range box.backlogs {
		box.exact[box.backlogs[i].envelope] = &box.backlogs[i]
	}
	box.unordered = postsInParallel(a.at(receiver))
	requests := a.at(receiver).MPI.Requests
	for i := range requests {
		if takesMessages(requests[i].Op) && !requests[i].Granted {
			box.match(i, &requests[i])
		}
	}
	return box
}

func (box *inbox) candidates(pattern envelope) []*backlog {
	if !pattern.wild() {
		if b := box.exact[pattern]; b != nil && b.left > 0 {
			return []*backlog{b}
		}
		return nil
	}
	var found []*backlog
	for i := range box.backlogs {
		if b := &box.backlogs[i]; b.left > 0 && pattern.fits(b.envelope) {
			found = append(found, b)
		}
	}
	return found
}

// match must see the receives in the order in which they were posted, which is MPI's.
func (box *inbox) match(index int, request *inspect.Request) {
	pattern := patternOf(request)
	candidates := box.candidates(pattern)
	available := 0
	for _, b := range candidates {
		available += b.left
	}
	if available <= box.undecided[pattern] {
		return
	}
	box.matched[index] = candidates[0]
	if request.Op == inspect.Probe {
		return
	}
	for _, b := range candidates {
		b.takers++
	}
	switch {
	case request.Cancelled || box.unordered: // it may have taken nothing
	case len(candidates) > 1 || box.unread(pattern) != nil:
		box.undecided[pattern]++
	default:
		candidates[0].left--
		// The message may have gone to an earlier wildcard instead, which then took no other.
		for earlier, count := range box.undecided {
			if count > 0 && earlier != pattern && earlier.fits(candidates[0].envelope) {
				box.undecided[earlier]--
			}
		}
	}
}

// unread returns a backlog with unknown tags that may hold a message for the pattern.
func (box *inbox) unread(pattern envelope) *backlog {
	for i := range box.backlogs {
		b := &box.backlogs[i]
		if b.tag == unreadTag && pattern.fits(envelope{b.comm, b.from, pattern.tag}) &&
			(pattern.tag == inspect.AnyTag || b.bucket == inspect.TagBucket(pattern.tag)) {
			return b
		}
	}
	return nil
}

func ledgerBound(b *backlog, receiver int) string {
	return fmt.Sprintf("the ledger cannot tell the tags of %d messages from rank %d to rank %d apart (it tells two in each of 16 buckets)", b.count, b.from, receiver)
}

// senders is the target of a receive.
func (a *analysis) senders(r *rankState, request *inspect.Request) *target {
	if request.Peer != inspect.AnyRank {
		return a.one(request.Peer)
	}
	comm := a.Comms[request.Comm]
	switch {
	case comm.Kind != inspect.Intercomm:
		return a.set(setKey{"any member", request.Comm}, true, func() inspect.RankSet { return comm.Members })
	case comm.Side.Contains(r.Rank.Rank):
		return a.set(setKey{"any of the far side", request.Comm}, true, func() inspect.RankSet { return comm.Members.Without(comm.Side) })
	}
	return a.set(setKey{"any of the near side", request.Comm}, true, func() inspect.RankSet { return comm.Side })
}

func (a *analysis) needOfReceive(r *rankState, index int) need {
	request, box := &r.MPI.Requests[index], a.inbox(r.Rank.Rank)
	if b := box.matched[index]; b != nil {
		return need{strength: moving, on: a.one(b.from)}
	}
	n := need{strength: firm, on: a.senders(r, request)}
	if request.Op == inspect.WindowStart {
		n.strength = soft
	}
	if b := box.unread(patternOf(request)); b != nil {
		n.doubt = ledgerBound(b, r.Rank.Rank)
	} else {
		n.doubt = a.anyForgotten(n.on, request.Comm)
	}
	return n
}

type commTarget struct {
	*target
	comm inspect.CommID
}

// anyForgotten says so if one of a receive's possible senders has no record of what it sent.
func (a *analysis) anyForgotten(senders *target, comm inspect.CommID) string {
	if senders.ranks.Len() == 1 {
		return a.forgotten(senders.ranks[0].First, comm)
	}
	doubt, known := a.ledger.forgetful[commTarget{senders, comm}]
	for rank := range senders.ranks.All() {
		if known || doubt != "" {
			break
		}
		doubt = a.forgotten(rank, comm)
	}
	a.ledger.forgetful[commTarget{senders, comm}] = doubt
	return doubt
}

// forgotten says so if a rank has no record of a communicator that it belongs to. One that is
// still in MPI_Init has rightly none, and has sent nothing.
func (a *analysis) forgotten(rank int, comm inspect.CommID) string {
	if r := a.at(rank); r.observed() && r.MPI.Phase != inspect.Initializing && a.commState(rank, comm) == nil {
		return fmt.Sprintf("rank %d has no record of %s: it has not made it yet, or freed it long ago", rank, a.CommName(comm))
	}
	return ""
}

func (a *analysis) needOfSend(r *rankState, index int) need {
	request := &r.MPI.Requests[index]
	unmatched := need{strength: soft, on: a.one(request.Peer), doubt: a.forgotten(request.Peer, request.Comm)}
	if request.Synchronous {
		unmatched.strength = firm
	}
	switch {
	case request.Buffered:
		return need{strength: done}
	case !a.at(request.Peer).observed() || unmatched.doubt != "":
		return unmatched
	}
	sent, box := envelope{request.Comm, r.Rank.Rank, request.Tag}, a.inbox(request.Peer)
	b := box.exact[sent]
	if unread := box.unread(sent); b == nil && unread != nil {
		unmatched.doubt = ledgerBound(unread, request.Peer)
		if slices.ContainsFunc(a.at(request.Peer).MPI.Requests, func(q inspect.Request) bool { return q.Op == inspect.Recv && patternOf(&q).fits(sent) }) {
			return need{strength: moving, on: unmatched.on}
		}
		return unmatched
	}
	// Messages do not overtake each other, so the unmatched ones are the last to be sent.
	if b != nil && a.sentAfter(r, index) < b.count-b.takers && (b.takers == 0 || !postsInParallel(r)) {
		return unmatched
	}
	if b == nil && isOnlyProbed(a.at(request.Peer).MPI.Requests, sent) {
		return need{strength: soft, on: unmatched.on}
	}
	return need{strength: moving, on: unmatched.on}
}

// needOfCancelledSend is that of any send, since the common MPIs ignore the cancel.
func (a *analysis) needOfCancelledSend(r *rankState, index int) need {
	n := a.needOfSend(r, index)
	n.doubt = fmt.Sprintf("rank %d has cancelled its send, and MPI may yet honour that", r.Rank.Rank)
	return n
}

// isOnlyProbed reports whether MPI_Mprobe has taken such a message, and no MPI_Mrecv is under way.
func isOnlyProbed(requests []inspect.Request, sent envelope) bool {
	return slices.ContainsFunc(requests, func(q inspect.Request) bool { return q.Op == inspect.Probe && q.Granted && patternOf(&q) == sent }) &&
		!slices.ContainsFunc(requests, func(q inspect.Request) bool { return q.Op == inspect.Transfer })
}

// needsOfDetach takes any message of the rank's that has not been received for a buffered one. With
// one that may be on its way, nothing is known.
func (a *analysis) needsOfDetach(r *rankState) (needs []need) {
	for _, channel := range r.MPI.Ledger {
		if len(channel.Sent) == 0 {
			continue
		}
		peer := a.at(channel.Peer)
		if !peer.observed() || a.commState(channel.Peer, channel.Comm) == nil ||
			slices.ContainsFunc(peer.MPI.Requests, func(q inspect.Request) bool { return q.Op == inspect.Transfer || q.Op == inspect.Probe && q.Granted }) {
			return []need{{strength: opaque}}
		}
		for _, b := range a.inbox(channel.Peer).backlogs {
			switch {
			case b.from != r.Rank.Rank || b.comm != channel.Comm:
			case b.takers > 0 || b.tag == unreadTag:
				return []need{{strength: opaque}}
			default:
				send := &inspect.Request{Op: inspect.Send, Call: "the send", Site: b.site, Comm: b.comm, Peer: channel.Peer, Tag: b.tag}
				needs = append(needs, need{strength: soft, on: a.one(channel.Peer), request: send})
			}
		}
	}
	if needs == nil {
		return []need{{strength: opaque}}
	}
	return needs
}

// sentAfter is at most how many messages with the same envelope followed a send.
func (a *analysis) sentAfter(r *rankState, index int) int {
	request := &r.MPI.Requests[index]
	bucket := inspect.TagBucket(request.Tag)
	later := int(int64(tallyOf(a.channel(r.Rank.Rank, request.Comm, request.Peer).Sent, bucket).Count - request.Ordinal))
	for i := 0; later > 0 && i < len(r.MPI.Requests); i++ {
		other := &r.MPI.Requests[i]
		if other.Op == inspect.Send && other.Comm == request.Comm && other.Peer == request.Peer &&
			other.Tag != request.Tag && other.Ordinal > request.Ordinal && inspect.TagBucket(other.Tag) == bucket {
			later--
		}
	}
	return later
}

// awaitedAccess returns the access for whose sake a thread waits on a lock, or nil.
func awaitedAccess(r *rankState, lock *inspect.Request) *inspect.Request {
	for i, q := range r.MPI.Requests {
		if q.Op == inspect.WindowAccess && q.Waiter == lock.Waiter {
			return &r.MPI.Requests[i]
		}
	}
	return nil
}

// needOfLock is soft at best, since MPI may let the call return and take the lock later.
func (a *analysis) needOfLock(r *rankState, request *inspect.Request) need {
	if access := awaitedAccess(r, request); access != nil { // of a lock on every rank, only one part matters
		request = new(*request)
		request.Peer = access.Peer
	}
	var holders []int
	for member := range a.world(a.Comms[request.Comm].Members).All() {
		if other := a.at(member); other != r && other.observed() && slices.ContainsFunc(other.MPI.Requests, func(held inspect.Request) bool {
			return held.Op == inspect.WindowLock && held.Comm == request.Comm && held.Granted && (held.Exclusive || request.Exclusive) &&
				(held.Peer == request.Peer || held.Peer == inspect.AnyRank || request.Peer == inspect.AnyRank)
		}) {
			holders = append(holders, member)
		}
	}
	if len(holders) == 0 {
		return need{strength: moving, on: a.senders(r, request)}
	}
	n := need{strength: soft, on: &target{ranks: inspect.NewRankSet(holders...), any: true}}
	if host := a.at(request.Peer); request.Peer == inspect.AnyRank || host.Rank == nil || !a.Lead(host.Rank).InCall() {
		n.doubt = "the lock may wait for its target to call MPI, and not for its holder"
	}
	return n
}
