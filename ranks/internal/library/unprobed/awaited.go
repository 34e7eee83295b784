package unprobed

import (
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/library/queues"
)

// awaited returns the pending requests that a thread's call waits for, which are the library's own if
// it is in a collective.
func (l *look) awaited(s *thread) []*queues.Request {
	if named, known := l.namedRequests(s); known {
		return named
	}
	var candidates []*queues.Request
	for i := 0; l.mpi != nil && i < len(l.state.Requests); i++ {
		if q := &l.state.Requests[i]; s.mayAwait(q) {
			candidates = append(candidates, q)
		}
	}
	if len(candidates) == 0 || len(candidates) == 1 && l.callers == 1 && !candidates[0].Internal && s.kind != waitAll {
		return candidates
	}
	low, high := s.trail.Frames[0].SP, s.trail.Frames[s.inner].SP
	onStack := func(address uint64) bool { return low <= address && address < high }
	candidates = slices.DeleteFunc(candidates, func(q *queues.Request) bool { return q.Sync != 0 && !onStack(q.Sync) })
	if s.kind == collective || s.kind == poll {
		return candidates
	}
	for _, sign := range []func(*queues.Request) bool{
		func(q *queues.Request) bool { return onStack(q.Sync) || onStack(q.Address) },
		func(q *queues.Request) bool { return l.isOpenMPI && s.inRegisters(q.Address) },
		// A wait for a non-blocking collective holds none of the requests that carry it out.
		func(q *queues.Request) bool { return q.Internal },
	} {
		if found := slices.DeleteFunc(slices.Clone(candidates), func(q *queues.Request) bool { return !sign(q) }); len(found) > 0 {
			return found
		}
	}
	if s.kind == waitAll && s.requests == 1 && len(candidates) > 1 { // it is for one of them
		return nil
	}
	return candidates
}

func (s *thread) mayAwait(q *queues.Request) bool {
	switch s.kind {
	case exchange, poll:
		if s.messages != nil {
			return s.kind == exchange && !q.Internal && slices.ContainsFunc(s.messages, func(m message) bool { return m.op == q.Op })
		}
		return q.Op != inspect.Probe
	case waitAll, waitAny:
		return q.Op != inspect.Probe
	case collective:
		return q.Internal
	}
	return false
}

// inRegisters reports whether one of the call's own frames holds on to an address.
func (s *thread) inRegisters(address uint64) bool {
	caller := unwind.Native().AtCall(&s.trail.Frames[s.inner])
	for i := range s.inner {
		regs := unwind.Native().AtCall(&s.trail.Frames[i])
		for number := range uint64(len(regs.Values)) {
			// The program's own registers show through where the library has not used them.
			if value, known := regs.Get(number); known && value == address && caller.Values[number] != address {
				return true
			}
		}
	}
	return false
}

// describe says what a call waits for, from its arguments and its pending requests.
func (l *look) describe(s *thread, requests []*queues.Request) []inspect.Awaited {
	var awaits []inspect.Awaited
	var internal []*queues.Request
	for _, q := range requests {
		if q.Internal {
			internal = append(internal, q)
		} else {
			awaits = append(awaits, inspect.Awaited{Request: q.Request, Matched: q.Matched})
		}
	}
	unaddressed := func(a inspect.Awaited) bool { return a.Peer == inspect.OutsideRank }
	if exchange := l.describeLeader(s); exchange != nil {
		return exchange
	} else if s.kind == collective {
		return []inspect.Awaited{l.describeCollective(s, internal)}
	}
	// Only ob1 has every request in full. Elsewhere the arguments tell more, and the queues tell what is left to do.
	if named := l.describeMessages(s); len(named) > 0 && (len(awaits) == 0 || slices.ContainsFunc(awaits, func(a inspect.Awaited) bool {
		return !slices.ContainsFunc(named, func(n inspect.Awaited) bool {
			return n.Op == a.Op && n.Comm == a.Comm && (a.Matched || n.Peer == a.Peer && n.Tag == a.Tag)
		})
	})) {
		return named
	}
	for _, q := range requests {
		if l.note(q.On); !q.Internal && !unaddressed(inspect.Awaited{Request: q.Request}) {
			if q.Waiter = s.TID; s.kind == exchange {
				q.Call, q.Site = s.call, s.site
			}
		}
	}
	for i := range awaits {
		if awaits[i].Waiter = s.TID; s.kind == exchange {
			awaits[i].Call, awaits[i].Site = s.call, s.site
		}
	}
	switch {
	case slices.ContainsFunc(awaits, func(a inspect.Awaited) bool { return a.Op == inspect.Collective }):
	case len(internal) > 0:
		return append(awaits, l.describeCollective(s, internal))
	case len(awaits) == 0 && (len(s.messages) == 1 && s.messages[0].op == inspect.Send || strings.HasPrefix(s.call, "MPI_Buffer_detach")):
		send := queues.Unaddressed(inspect.Send, l.commOf(s), 0)
		send.Call, send.Site, send.Waiter, send.Comm = s.call, s.site, s.TID, l.note(send.On)
		return []inspect.Awaited{{Request: send.Request}}
	}
	return awaits
}

// describeLeader is for the rank of MPI_Intercomm_create that exchanges messages with the other group's.
func (l *look) describeLeader(s *thread) []inspect.Awaited {
	if s.call != "MPI_Intercomm_create" {
		return nil
	}
	local := l.commOf(s)
	if leader, known := s.integer(2); !known || local == nil || local.WorldRank(leader) != l.rank {
		return nil
	}
	asLeader := *s
	asLeader.comm, asLeader.messages = 3, []message{{inspect.Recv, 4, 5}}
	return l.describeMessages(&asLeader)
}

func (l *look) describeCollective(s *thread, internal []*queues.Request) inspect.Awaited {
	a := inspect.Awaited{Request: inspect.Request{Op: inspect.Collective, Call: "a non-blocking collective", Peer: inspect.NoRank, Waiter: s.TID}}
	if s.kind == collective {
		a.Call, a.Site = s.call, s.site
	}
	if s.comm != 0 {
		if comm := l.commOf(s); comm != nil {
			a.Comm = l.note(comm)
			if root, known := s.integer(s.root); known && comm.Kind == inspect.Intracomm && comm.WorldRank(root) >= 0 {
				a.Peer = comm.WorldRank(root)
			}
		}
	}
	var partners []int
	for _, q := range internal {
		if a.Comm == 0 {
			a.Comm = l.note(q.On)
		}
		if a.Bytes += q.Bytes; q.Peer >= 0 && !q.Matched {
			partners = append(partners, q.Peer)
		}
	}
	a.Partners = inspect.NewRankSet(partners...)
	return a
}

func (l *look) describeMessages(s *thread) []inspect.Awaited {
	if s.messages == nil {
		return nil
	}
	comm := l.commOf(s)
	if comm == nil || comm.Foreign {
		return nil
	}
	var awaits []inspect.Awaited
	for _, m := range s.messages {
		peer, peerKnown := s.integer(m.peer)
		tag, tagKnown := s.integer(m.tag)
		if tag == standardAnyTag && l.hasStandardABI() {
			tag = inspect.AnyTag
		}
		q := inspect.Request{
			Op: m.op, Call: s.call, Site: s.site, Comm: comm.ID, Peer: comm.WorldRank(peer), Tag: tag, Waiter: s.TID,
			Synchronous: strings.HasPrefix(s.call, "MPI_Ssend"),
		}
		anySource, procNull := l.specialRanks()
		switch {
		case peerKnown && peer == procNull:
			continue
		case peer == anySource && m.op != inspect.Send:
			q.Peer = inspect.AnyRank
		}
		if !peerKnown || !tagKnown || q.Peer == inspect.OutsideRank || tag < inspect.AnyTag {
			return nil
		}
		awaits = append(awaits, inspect.Awaited{Request: q})
	}
	l.note(comm)
	return awaits
}
