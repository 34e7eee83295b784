package diagnose

import (
	"slices"
	"strings"

	"mpistuck/inspect"
)

// Without the probe, collectives have no numbers. All the ranks that wait in one on a communicator
// are taken to be in the same meeting, which has ordinal 0.

type callAt struct {
	call string
	site inspect.Frame
}

type sideKey struct {
	*meeting
	*side
}

func (s *stackWaits) eachCollective(waiting []*wait, visit func(rank int, q *inspect.Awaited)) {
	for _, w := range waiting {
		for i, awaits := 0, awaitsOf(w); i < len(awaits); i++ {
			if awaits[i].Op == inspect.Collective {
				visit(w.rank.Rank.Rank, &awaits[i])
			}
		}
	}
}

// commOf guesses an unknown communicator from the other ranks in that call, or else takes the world.
func (s *stackWaits) commOf(q *inspect.Awaited) inspect.CommID {
	if s.Comms[q.Comm].Foreign { // MPICH's handles of one communicator can differ
		return s.unnamed[callAt{q.Call, q.Site}]
	}
	if q.Comm != 0 {
		return q.Comm
	}
	if home, found := s.homes[callAt{q.Call, q.Site}]; found {
		return home
	}
	return s.homes[callAt{}]
}

func (s *stackWaits) gatherMeetings(waiting []*wait) {
	s.homes, s.unnamed, s.partners = map[callAt]inspect.CommID{}, map[callAt]inspect.CommID{}, map[*meeting]inspect.RankSet{}
	s.eachCollective(waiting, func(_ int, q *inspect.Awaited) {
		if q.Comm != 0 {
			s.homes[callAt{q.Call, q.Site}] = q.Comm
		}
		switch comm := s.Comms[q.Comm]; {
		case comm.Origin == "MPI_Init":
			s.homes[callAt{}] = q.Comm
		case comm.Foreign:
			s.unnamed[callAt{q.Call, q.Site}] = q.Comm
		}
	})
	if s.collectives.byKey == nil {
		s.collectives.byKey = map[meetingKey]*meeting{}
	}
	var meetings []*meeting
	s.eachCollective(waiting, func(rank int, q *inspect.Awaited) {
		key := meetingKey{comm: s.commOf(q)}
		if s.collectives.byKey[key] == nil {
			s.collectives.byKey[key] = &meeting{meetingKey: key}
			meetings = append(meetings, s.collectives.byKey[key])
		}
		m := s.collectives.byKey[key]
		own := m.seenSide(q)
		m.waiters, own.ranks, s.partners[m] = append(m.waiters, rank), append(own.ranks, rank), append(s.partners[m], q.Partners...)
	})
	for _, m := range meetings {
		members := s.everyone
		if comm, known := s.Comms[m.comm]; known && !comm.Foreign {
			members = s.world(comm.Members)
		}
		m.inside = &target{ranks: inspect.NewRankSet(m.waiters...)}
		m.absent, s.partners[m] = members.Without(m.inside.ranks), s.partners[m].Union(nil)
	}
}

// seenSide returns the side that a call is on. A root that could not be read agrees with any.
func (m *meeting) seenSide(q *inspect.Awaited) *side {
	own := signatureOf(q.Call, q.Peer, 0)
	for _, s := range m.sides {
		if s.call == own.call && (s.root == own.root || s.root < 0 || own.root < 0) || len(m.sides) >= mostSides {
			if s.root < 0 {
				s.root = own.root
			}
			return s
		}
	}
	m.sides = append(m.sides, &side{signature: own, site: q.Site})
	return m.sides[len(m.sides)-1]
}

// canLeaveEarly reports whether a rank may be done with a collective before all others have begun it.
func canLeaveEarly(call string) bool {
	name := strings.TrimPrefix(call, "MPI_")
	return strings.HasPrefix(name, "Neighbor_") || slices.Contains([]string{"Bcast", "Reduce", "Gather", "Gatherv", "Scatter", "Scatterv", "Scan", "Exscan"}, name)
}

func (s *stackWaits) needOfSeenCollective(w *wait, q *inspect.Awaited) need {
	m := s.collectives.byKey[meetingKey{comm: s.commOf(q)}]
	key := sideKey{m, m.seenSide(q)}
	if s.targets[key] == nil {
		s.targets[key] = s.awaitedBy(m, key.side)
	}
	named := *q
	if named.Comm = m.comm; len(s.targets[key].ranks) == 0 {
		return matched(w.rank, &named, m.inside)
	}
	return need{strength: firm, on: s.targets[key], request: &named.Request}
}

// awaitedBy returns the ranks that keep one side of a meeting from finishing.
func (s *stackWaits) awaitedBy(m *meeting, own *side) *target {
	others := m.inside.ranks.Without(inspect.NewRankSet(own.ranks...))
	// One in a callback is most likely in its operator, and those in later calls have got past it.
	if working := slices.DeleteFunc(slices.Collect(m.absent.All()), func(rank int) bool {
		r := s.ranks[rank].Rank
		return r == nil || s.Position(r).Call != "" || !s.Stacks[s.Lead(r).Stack].InCallback()
	}); len(working) > 0 {
		return &target{ranks: inspect.NewRankSet(working...)}
	}
	if comm, known := s.Comms[m.comm]; known && comm.Foreign && len(m.absent) > 0 {
		return &target{ranks: m.absent, any: true} // its members are unknown
	}
	if !canLeaveEarly(own.call) {
		return &target{ranks: m.absent.Union(others)}
	}
	// Those that are absent, or in another call, may have been here and gone.
	spreads := own.call == "MPI_Bcast" || strings.HasPrefix(own.call, "MPI_Scatter")
	partners := s.partners[m]
	switch needed := m.absent.Without(m.absent.Without(partners)); {
	case spreads && own.root >= 0 && (m.absent.Contains(own.root) && (len(partners) == 0 || needed.Contains(own.root)) || others.Contains(own.root)):
		return s.one(own.root)
	case len(needed) > 0:
		return &target{ranks: needed}
	}
	var unfinished []int
	for rank := range m.absent.All() {
		if !s.ranks[rank].finished() {
			unfinished = append(unfinished, rank)
		}
	}
	switch {
	case len(unfinished) > 0 && (len(partners) == 0 || len(others) == 0):
		return &target{ranks: inspect.NewRankSet(unfinished...), any: true}
	case len(others) > 0:
		return &target{ranks: others}
	}
	return &target{ranks: m.absent}
}
