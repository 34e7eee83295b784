package diagnose

import (
	"slices"

	"mpistuck/inspect"
)

// unprobedDoubt keeps every wait that samples found from proving anything.
const unprobedDoubt = "which runs without the probe, a message may be under way unseen"

// readStackWaits gives the ranks without the probe the same waits as those with it, so that the other
// rules serve both. One sample gives none: it cannot tell a wait from a call that is about to return.
func (a *analysis) readStackWaits() {
	var waiting []*wait
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if r.Rank == nil || r.Process == nil || len(r.Process.Calls) == 0 && !r.FromOutside() {
			continue
		}
		r.Rank = asProbed(r.Rank)
		for i := range r.Threads {
			if t := &r.Threads[i]; t.Call != nil && a.staysInSeenCall(r, t) {
				waiting = append(waiting, &wait{rank: r, thread: t, any: t.Call.Waits == inspect.WaitsForAny || t.Call.Waits == inspect.Polls})
			}
		}
	}
	if len(waiting) == 0 {
		return
	}
	s := a.newStackWaits(waiting)
	for _, w := range waiting {
		if phase := w.rank.MPI.Phase; phase == inspect.Initializing || phase == inspect.Finalizing {
			w = a.readWait(w.rank, w.thread)
		} else {
			s.readNeeds(w)
		}
		w.rank.waits = append(w.rank.waits, w)
	}
}

// asProbed returns a copy of a rank with the phase and calls that the probe would have given it.
func asProbed(seen *inspect.Rank) *inspect.Rank {
	r := *seen
	r.MPI, r.Threads = &inspect.MPI{Phase: inspect.Initialized}, slices.Clone(seen.Threads)
	if seen.MPI != nil {
		r.MPI.Phase, r.MPI.Requests = seen.MPI.Phase, seen.MPI.Requests
	}
	for _, c := range r.Process.Calls {
		t := r.Thread(c.TID)
		if t == nil {
			continue
		}
		c.Call.Since = r.Now - inspect.Stamp(r.Trend.Quiet.Milliseconds())
		t.Call, r.MPI.Inexact = &c.Call, unprobedDoubt
		switch c.Call.Name {
		case "MPI_Init", "MPI_Init_thread":
			r.MPI.Phase = inspect.Initializing
		case "MPI_Finalize":
			r.MPI.Phase = inspect.Finalizing
		}
	}
	return &r
}

func (a *analysis) staysInSeenCall(r *rankState, t *inspect.Thread) bool {
	if !r.stalled() || !r.Trend.Known || !t.Trend.Unchanged {
		return false
	}
	return t.Call.Waits != inspect.Polls || t.Trend.Ran || t.Syscall != nil
}

// stackWaits is what the waiting threads of all ranks show together.
type stackWaits struct {
	*analysis
	everyone inspect.RankSet
	// messages are the sends and receives that are pending or awaited, by their receiver.
	sends, receives map[int][]posted
	// loose is whom a wait with an unknown peer is taken to be for.
	loose   *target
	targets map[sideKey]*target
	// partners are the ranks that the algorithm of each collective needs something from.
	partners map[*meeting]inspect.RankSet
	homes    map[callAt]inspect.CommID
	unnamed  map[callAt]inspect.CommID // the same, of those whose members are unknown
}

type posted struct {
	rank int
	*inspect.Request
}

func awaitsOf(w *wait) []inspect.Awaited { return w.rank.SeenCall(w.thread.TID).Awaits }

func (a *analysis) newStackWaits(waiting []*wait) *stackWaits {
	s := &stackWaits{
		analysis: a, everyone: inspect.RankSet{{First: 0, Last: len(a.ranks) - 1}},
		sends: map[int][]posted{}, receives: map[int][]posted{}, targets: map[sideKey]*target{},
	}
	var settled []int
	for _, w := range waiting {
		rank, awaits := w.rank.Rank.Rank, awaitsOf(w)
		for i := range awaits {
			switch q := &awaits[i].Request; q.Op {
			case inspect.Send:
				s.sends[q.Peer] = append(s.sends[q.Peer], posted{rank, q})
			case inspect.Recv, inspect.Probe:
				s.receives[rank] = append(s.receives[rank], posted{rank, q})
			}
		}
		if w.rank.finished() || len(awaits) == 1 && awaits[0].Op == inspect.Collective {
			settled = append(settled, rank)
		}
	}
	// Ranks that have gone on to a collective or to MPI_Finalize are most often only bystanders.
	if s.loose = (&target{ranks: s.everyone.Without(inspect.NewRankSet(settled...)), any: true}); s.loose.ranks.Len() < 2 {
		s.loose.ranks = s.everyone
	}
	s.gatherMeetings(waiting)
	s.gatherBacklogs(waiting)
	return s
}

func (s *stackWaits) readNeeds(w *wait) {
	awaits := awaitsOf(w)
	for i := range awaits {
		switch q := &awaits[i]; q.Op {
		case inspect.Collective:
			w.needs = append(w.needs, s.needOfSeenCollective(w, q))
		case inspect.Send:
			w.needs = append(w.needs, s.needOfSeenSend(w.rank, q))
		default:
			w.needs = append(w.needs, s.needOfSeenReceive(w.rank, q))
		}
	}
	if len(awaits) == 0 {
		w.needs = []need{{strength: soft, on: s.loose}}
	}
	w.chooseBlockers()
}

// matched is the need of a transfer that has both its halves. Without the queues its size is unknown,
// so it is not named, and no stall is suspected of it.
func matched(r *rankState, q *inspect.Awaited, on *target) need {
	if !r.FromOutside() {
		return need{strength: moving, on: on}
	}
	return need{strength: moving, on: on, request: &q.Request}
}

func (p posted) envelope() envelope { return envelope{p.Comm, p.rank, p.Tag} }

func (s *stackWaits) needOfSeenReceive(r *rankState, q *inspect.Awaited) need {
	if comm, known := s.Comms[q.Comm]; !known || comm.Foreign || q.Peer == inspect.OutsideRank {
		return need{strength: opaque, request: &q.Request}
	}
	if q.Matched {
		return matched(r, q, s.one(q.Peer))
	}
	for _, send := range s.sends[r.Rank.Rank] {
		// An exchange that is known only from its arguments may have done its send long ago.
		if patternOf(&q.Request).fits(send.envelope()) && (r.FromOutside() || len(s.receives[send.rank]) == 0) {
			return matched(r, q, s.one(send.rank))
		}
	}
	return need{strength: firm, on: s.senders(r, &q.Request), request: &q.Request}
}

func (s *stackWaits) needOfSeenSend(r *rankState, q *inspect.Awaited) need {
	switch {
	case q.Buffered:
		return need{strength: done, request: &q.Request}
	case q.Peer < 0:
		return need{strength: opaque, request: &q.Request}
	case s.isTaken(posted{r.Rank.Rank, &q.Request}):
		return matched(r, q, s.one(q.Peer))
	case q.Synchronous:
		return need{strength: firm, on: s.one(q.Peer), request: &q.Request}
	}
	return need{strength: soft, on: s.one(q.Peer), request: &q.Request}
}

// isTaken reports whether the receiver of a send waits in a receive that fits it.
func (s *stackWaits) isTaken(send posted) bool {
	return slices.ContainsFunc(s.receives[send.Peer], func(p posted) bool { return patternOf(p.Request).fits(send.envelope()) })
}

// gatherBacklogs stands in for the ledger, with the unexpected messages and the blocked sends.
func (s *stackWaits) gatherBacklogs(waiting []*wait) {
	if s.ledger.inboxes == nil {
		s.ledger.inboxes = map[int]*inbox{}
	}
	for _, w := range waiting {
		rank, box := w.rank.Rank.Rank, &inbox{}
		for _, m := range w.rank.Process.Unexpected {
			box.backlogs = append(box.backlogs, backlog{envelope: envelope{m.Comm, m.From, m.Tag}, count: m.Count, left: m.Count})
		}
		for _, send := range s.sends[rank] {
			at := slices.IndexFunc(box.backlogs, func(b backlog) bool { return b.envelope == send.envelope() })
			if at >= 0 {
				box.backlogs[at].site = send.Site
			} else if !w.rank.FromOutside() && !s.isTaken(send) && len(s.receives[send.rank]) == 0 {
				box.backlogs = append(box.backlogs, backlog{envelope: send.envelope(), count: 1, left: 1, site: send.Site})
			}
		}
		s.ledger.inboxes[rank] = box
	}
}
