package mpi

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
)

// Inbox is the outcome of matching a rank's pending receives against its backlogs. Where MPI has a
// choice, every receive that could have been matched counts as matched.
type Inbox struct {
	Backlogs []Backlog
	exact    map[Envelope]*Backlog
	matched  map[int]*Backlog // by request index: a backlog that it may have taken from
	// undecided counts, by pattern, the wildcard receives that took one of several messages.
	undecided map[Envelope]int
	unordered bool
}

// postsInParallel reports whether the order in which a rank's requests reached MPI is unknown.
func postsInParallel(r *waits.Rank) bool { return r.HasLedger() && r.MPI.Multiple && r.MPI.Callers > 1 }

func takesMessages(op inspect.Op) bool {
	return op == inspect.Recv || op == inspect.Probe || op == inspect.WindowStart || op == inspect.WindowWait
}

// Inbox returns what has been sent to a rank and not received.
func (m *Matcher) Inbox(receiver int) *Inbox {
	r := m.job.At(receiver)
	if r.Rank == nil {
		return noMessages
	}
	if m.inboxes[receiver] == nil {
		m.inboxes[receiver] = m.readInbox(r)
	}
	return m.inboxes[receiver]
}

var noMessages = &Inbox{}

func (m *Matcher) readInbox(r *waits.Rank) *Inbox {
	var backlogs []Backlog
	if r.HasLedger() {
		backlogs = m.countedBacklogs(r.Number)
	} else if r.Process != nil {
		backlogs = m.seenBacklogs(r)
	}
	if len(backlogs) == 0 {
		return noMessages
	}
	box := &Inbox{Backlogs: backlogs}
	box.exact, box.matched, box.undecided = map[Envelope]*Backlog{}, map[int]*Backlog{}, map[Envelope]int{}
	for i := range box.Backlogs {
		box.exact[box.Backlogs[i].Envelope] = &box.Backlogs[i]
	}
	box.unordered = postsInParallel(r)
	requests := m.requests(r)
	for i := range requests {
		if takesMessages(requests[i].Op) && !requests[i].Granted && !requests[i].Several { // those would have found one that fits
			box.match(i, &requests[i])
		}
	}
	return box
}

// seenBacklogs goes by the library's unexpected messages, and by the sends that others wait in.
func (m *Matcher) seenBacklogs(r *waits.Rank) (found []Backlog) {
	for _, u := range r.Process.Unexpected {
		found = append(found, Backlog{Envelope: Envelope{u.Comm, u.From, u.Tag}, Count: u.Count, left: u.Count})
	}
	for _, s := range m.sent[r.Number] {
		if s.send == nil {
			continue
		}
		sent := Envelope{s.send.Comm, s.from, s.send.Tag}
		switch at := slices.IndexFunc(found, func(b Backlog) bool { return b.Envelope == sent }); {
		case at >= 0:
			found[at].Site = s.send.Site
		case r.FromOutside(): // it is not among the unexpected ones, so it is under way
			found = append(found, Backlog{Envelope: sent, left: 1})
		case !m.hasRequest(s.from, func(q inspect.Request) bool { return takesMessages(q.Op) }): // an exchange may have done its send long ago
			found = append(found, Backlog{Envelope: sent, Count: 1, left: 1, Site: s.send.Site})
		}
	}
	return found
}

// Unmatched returns the messages with that envelope, if there are some that no receive matches.
func (box *Inbox) Unmatched(e Envelope) *Backlog {
	if b := box.exact[e]; b != nil && b.Count > b.Takers {
		return b
	}
	return nil
}

func (box *Inbox) candidates(pattern Envelope) []*Backlog {
	if !pattern.wild() {
		if b := box.exact[pattern]; b != nil && b.left > 0 {
			return []*Backlog{b}
		}
		return nil
	}
	var found []*Backlog
	for i := range box.Backlogs {
		if b := &box.Backlogs[i]; b.left > 0 && pattern.fits(b.Envelope) {
			found = append(found, b)
		}
	}
	return found
}

// match must see the receives in the order in which they were posted, which is MPI's.
func (box *Inbox) match(index int, request *inspect.Request) {
	pattern := PatternOf(request)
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
		b.Takers++
	}
	switch {
	case request.Cancelled || box.unordered: // it may have taken nothing
	case len(candidates) > 1 || box.unread(pattern) != nil:
		box.undecided[pattern]++
	default:
		candidates[0].left--
		// The message may have gone to an earlier wildcard instead, which then took no other.
		for earlier, count := range box.undecided {
			if count > 0 && earlier != pattern && earlier.fits(candidates[0].Envelope) {
				box.undecided[earlier]--
			}
		}
	}
}

// unread returns a backlog with unknown tags that may hold a message for the pattern.
func (box *Inbox) unread(pattern Envelope) *Backlog {
	for i := range box.Backlogs {
		b := &box.Backlogs[i]
		if b.Tag == UnreadTag && pattern.fits(Envelope{b.Comm, b.From, pattern.Tag}) &&
			(pattern.Tag == inspect.AnyTag || b.bucket == inspect.TagBucket(pattern.Tag)) {
			return b
		}
	}
	return nil
}
