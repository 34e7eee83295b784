package diagnose

import (
	"slices"
	"strings"

	"mpistuck/inspect"
)

// collectives holds each collective that some rank waits in.
type collectives struct {
	byKey map[meetingKey]*meeting
	order []*meeting
}

type meetingKey struct {
	comm    inspect.CommID
	ordinal uint64
}

// meeting is one collective of a communicator, as all its members see it.
type meeting struct {
	meetingKey
	absent inspect.RankSet
	// sides are the ways in which the present members called it. There should be one.
	sides   []*side
	doubt   string
	waiters []int
	inside  *target // the members that have started it and not finished it
	// anyInside is any one of those. Its data may be all that another lacks.
	anyInside *target
	away      inspect.RankSet // those of them that make no MPI call to move it on
}

// signature is what the members of a collective must agree on.
type signature struct {
	call  string
	root  int
	bytes int64
}

func signatureOf(call string, root int, bytes int64) signature {
	return signature{strings.TrimSuffix(call, "_c"), root, bytes}
}

type side struct {
	signature
	ranks []int
	site  inspect.Frame // of the first of them
	// The members that are not on this side, as a whole and as alternatives.
	allOthers, anyOther *target
}

func (a *analysis) commState(rank int, id inspect.CommID) *inspect.CommState {
	if r := a.at(rank); r.observed() {
		for i := range r.MPI.Comms {
			if r.MPI.Comms[i].ID == id {
				return &r.MPI.Comms[i]
			}
		}
	}
	return nil
}

func (a *analysis) meeting(key meetingKey) *meeting {
	if m := a.collectives.byKey[key]; m != nil {
		return m
	}
	m := &meeting{meetingKey: key}
	var absent, inside, away []int
	bySignature := map[signature]*side{}
	for member := range a.world(a.Comms[key.comm].Members).All() {
		state := a.commState(member, key.comm)
		if state == nil || state.Entered < key.ordinal {
			absent = append(absent, member)
			if m.doubt == "" {
				m.doubt = a.forgotten(member, key.comm)
			}
			continue
		}
		if a.isInside(member, key) {
			inside = append(inside, member)
			if r := a.at(member); !r.Trend.Progressed && !slices.ContainsFunc(r.Threads, func(t inspect.Thread) bool { return t.Call != nil }) {
				away = append(away, member)
			}
		}
		if back := state.Entered - key.ordinal; back < uint64(len(state.Recent)) {
			call := state.Recent[len(state.Recent)-1-int(back)]
			s := signatureOf(call.Call, call.Root, call.Bytes)
			if bySignature[s] == nil {
				bySignature[s] = &side{signature: s, site: call.Site}
				m.sides = append(m.sides, bySignature[s])
			}
			bySignature[s].ranks = append(bySignature[s].ranks, member)
		}
	}
	m.absent, m.inside = inspect.NewRankSet(absent...), &target{ranks: inspect.NewRankSet(inside...)}
	m.anyInside, m.away = &target{ranks: m.inside.ranks, any: true}, inspect.NewRankSet(away...)
	if a.collectives.byKey == nil {
		a.collectives.byKey = map[meetingKey]*meeting{}
	}
	a.collectives.byKey[key], a.collectives.order = m, append(a.collectives.order, m)
	return m
}

func (a *analysis) isInside(rank int, key meetingKey) bool {
	for _, request := range a.at(rank).MPI.Requests {
		if request.Op == inspect.Collective && request.Comm == key.comm && request.Ordinal == key.ordinal {
			return true
		}
	}
	return false
}

// mostSides keeps a job in which every rank disagrees from costing N² edges.
const mostSides = 64

// sideOf returns a side whose targets are the members that are absent or made another call.
func (a *analysis) sideOf(m *meeting, own signature) *side {
	found := &side{signature: own}
	if len(m.sides) > 0 {
		found = m.sides[0]
	}
	for _, s := range m.sides[:min(len(m.sides), mostSides)] {
		if s.signature == own {
			found = s
		}
	}
	if found.allOthers == nil {
		var others []int
		for _, s := range m.sides {
			if s != found || len(m.sides) > mostSides {
				others = append(others, s.ranks...)
			}
		}
		ranks := m.absent.Union(inspect.NewRankSet(others...))
		found.allOthers, found.anyOther = &target{ranks: ranks}, &target{ranks: ranks.Union(m.away), any: true}
	}
	return found
}

// earlierQuarrel returns the oldest collective before m, of those still on record, on which the
// members disagreed.
func (a *analysis) earlierQuarrel(m *meeting) *meeting {
	const onRecord = 8
	for ordinal := max(m.ordinal, onRecord) - onRecord + 1; ordinal < m.ordinal; ordinal++ {
		if earlier := a.meeting(meetingKey{m.comm, ordinal}); len(earlier.sides) > 1 {
			return earlier
		}
	}
	return nil
}

func (a *analysis) needOfCollective(r *rankState, request *inspect.Request) need {
	m := a.meeting(meetingKey{request.Comm, request.Ordinal})
	m.waiters = append(m.waiters, r.Rank.Rank)
	own := a.sideOf(m, signatureOf(request.Call, request.Peer, request.Bytes))
	everyone, root := dependence(request, r.Rank.Rank)
	if a.Comms[request.Comm].Kind != inspect.Intracomm {
		everyone, root = false, false
	}
	n := need{strength: soft, on: own.anyOther, doubt: m.doubt}
	switch {
	case len(own.allOthers.ranks) == 0 && a.earlierQuarrel(m) != nil:
		// The leftovers of that one may have been taken for parts of this one.
		n.on = a.set(setKey{"any member", m.comm}, true, func() inspect.RankSet { return a.Comms[m.comm].Members })
	case len(own.allOthers.ranks) == 0:
		return need{strength: moving, on: m.inside, departed: a.departed(m, request)}
	case everyone && len(m.sides) > 1: // calls that differ can complete each other by accident
		n.on = own.allOthers
	case everyone:
		n.strength, n.on = firm, own.allOthers
	case root && m.absent.Contains(request.Peer):
		n.strength, n.on = firm, a.one(request.Peer)
	default:
		n.rather = m.anyInside
	}
	return n
}

// departed returns whose message the last rank in a collective lacks: the root's, or else another's.
func (a *analysis) departed(m *meeting, request *inspect.Request) *target {
	if m.inside.ranks.Len() != 1 {
		return nil
	}
	if request.Peer >= 0 && !m.inside.ranks.Contains(request.Peer) {
		return a.one(request.Peer)
	}
	return &target{ranks: a.world(a.Comms[m.comm].Members.Without(m.inside.ranks)), any: true}
}

// dependence says whose data a rank must have before it can leave a collective. Whatever else it
// waits for is up to the implementation.
func dependence(request *inspect.Request, rank int) (everyone, root bool) {
	name := strings.TrimSuffix(strings.TrimPrefix(request.Call, "MPI_"), "_c")
	hasData := request.Bytes > 0
	switch strings.TrimPrefix(strings.ToLower(name), "i") {
	case "barrier", "comm_split":
		return true, false
	case "allreduce", "allgather", "alltoall", "reduce_scatter_block":
		return hasData, false
	case "reduce":
		return hasData && rank == request.Peer, false
	case "bcast":
		return false, hasData && rank != request.Peer
	}
	return false, false
}
