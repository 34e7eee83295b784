package mpi

import (
	"regexp"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

type collectiveKey struct {
	Comm    inspect.CommID
	Ordinal uint64 // 0 without the probe
}

// Collective is one collective of a communicator, as all its members see it.
type Collective struct {
	collectiveKey
	Absent inspect.RankSet
	// Variants are the ways in which the present members called it. There should be one.
	Variants []*Variant
	Waiters  []int
	Inside   *waitgraph.Party // the members that have started it and not finished it

	doubt     string
	anyInside *waitgraph.Party // its data may be all that another lacks
	away      inspect.RankSet  // those inside that make no MPI call to move it on
	partners  inspect.RankSet  // those that its algorithm was seen to need something from
}

// Signature is what the members of a collective must agree on.
type Signature struct {
	Call  string
	Root  int
	Bytes int64
}

func signatureOf(call string, root int, bytes int64) Signature {
	return Signature{strings.TrimSuffix(call, "_c"), root, bytes}
}

// Variant is the members that entered a collective in one way.
type Variant struct {
	Signature
	Ranks []int
	Site  inspect.Frame // of the most of them
	Stack inspect.StackID
	// Elsewhere says that some came from another line, as a root and its workers may.
	Elsewhere bool

	lead int // of Site over all other lines
	// The members that did not, as a whole and as alternatives.
	allOthers, anyOther *waitgraph.Party
}

// add keeps the line that has a majority, if one has, by Boyer and Moore's vote.
func (v *Variant) add(rank int, site inspect.Frame, stack inspect.StackID) {
	same := site.Line == v.Site.Line && site.File == v.Site.File
	v.Elsewhere = v.Elsewhere || !same && len(v.Ranks) > 0
	switch v.Ranks = append(v.Ranks, rank); {
	case v.lead == 0:
		v.Site, v.Stack, v.lead = site, stack, 1
	case same:
		v.lead++
	default:
		v.lead--
	}
}

func (m *Matcher) collective(key collectiveKey) *Collective {
	if c := m.collectives[key]; c != nil {
		return c
	}
	c := &Collective{collectiveKey: key}
	var absent, inside, away []int
	variants := map[Signature]*Variant{}
	for member := range m.job.Within(m.job.Comms[key.Comm].Members).All() {
		state := m.job.At(member).CommState(key.Comm)
		if state == nil || state.Entered < key.Ordinal {
			if absent = append(absent, member); c.doubt == "" {
				c.doubt = m.forgotten(member, key.Comm)
			}
			continue
		}
		if m.hasRequest(member, func(q inspect.Request) bool {
			return q.Op == inspect.Collective && q.Comm == key.Comm && q.Ordinal == key.Ordinal
		}) {
			inside = append(inside, member)
			if r := m.job.At(member); !r.Trend.Progressed && !slices.ContainsFunc(r.Threads, func(t inspect.Thread) bool { return t.Call != nil }) {
				away = append(away, member)
			}
		}
		if back := state.Entered - key.Ordinal; back < uint64(len(state.Recent)) {
			call := state.Recent[len(state.Recent)-1-int(back)]
			s := signatureOf(call.Call, call.Root, call.Bytes)
			if variants[s] == nil {
				variants[s] = &Variant{Signature: s}
				c.Variants = append(c.Variants, variants[s])
			}
			variants[s].add(member, call.Site, call.Stack)
		}
	}
	c.Absent, c.Inside, c.away = inspect.NewRankSet(absent...), m.job.AllOf(inspect.NewRankSet(inside...)), inspect.NewRankSet(away...)
	c.anyInside, m.collectives[key] = m.job.AnyOf(c.Inside.Ranks), c
	return c
}

// mostVariants keeps a job in which every rank disagrees from costing N² edges.
const mostVariants = 64

// variantOf returns a variant whose parties are the members that are absent or made another call.
func (m *Matcher) variantOf(c *Collective, own Signature) *Variant {
	found := &Variant{Signature: own}
	for i, v := range c.Variants[:min(len(c.Variants), mostVariants)] {
		if i == 0 || v.Signature == own {
			found = v
		}
	}
	if found.allOthers == nil {
		var others []int
		for _, v := range c.Variants {
			if v != found || len(c.Variants) > mostVariants {
				others = append(others, v.Ranks...)
			}
		}
		ranks := c.Absent.Union(inspect.NewRankSet(others...))
		found.allOthers, found.anyOther = m.job.AllOf(ranks), m.job.AnyOf(ranks.Union(c.away))
	}
	return found
}

// EarlierMismatch returns the oldest collective before c, of those still on record, on which the
// members disagreed.
func (m *Matcher) EarlierMismatch(c *Collective) *Collective {
	const onRecord = 8
	for ordinal := max(c.Ordinal, onRecord) - onRecord + 1; ordinal < c.Ordinal; ordinal++ {
		if earlier := m.collective(collectiveKey{c.Comm, ordinal}); len(earlier.Variants) > 1 {
			return earlier
		}
	}
	return nil
}

func (m *Matcher) needOfCollective(r *waits.Rank, request *inspect.Request) Need {
	c := m.collective(collectiveKey{request.Comm, request.Ordinal})
	c.Waiters = append(c.Waiters, r.Number)
	own := m.variantOf(c, signatureOf(request.Call, request.Peer, request.Bytes))
	everyone, root := dependence(request, r.Number)
	if m.job.Comms[request.Comm].Kind != inspect.Intracomm {
		everyone, root = false, false
	}
	n := Need{State: Soft, On: own.anyOther, Collective: c, doubt: c.doubt}
	switch {
	case len(own.allOthers.Ranks) == 0 && m.EarlierMismatch(c) != nil:
		n.On = m.anyMember(c.Comm) // the leftovers of that one may have been taken for parts of this one
	case len(own.allOthers.Ranks) == 0:
		n.State, n.On, n.Departed = Matched, c.Inside, m.departed(c, request)
	case everyone && len(c.Variants) > 1: // calls that differ can complete each other by accident
		n.On = own.allOthers
	case everyone:
		n.State, n.On = Firm, own.allOthers
	case root && c.Absent.Contains(request.Peer):
		n.State, n.On = Firm, m.job.One(request.Peer)
	default:
		n.rather = c.anyInside
	}
	return n
}

// departed returns whose message the last rank in a collective lacks: the root's, or else another's.
func (m *Matcher) departed(c *Collective, request *inspect.Request) *waitgraph.Party {
	if c.Inside.Ranks.Len() != 1 {
		return nil
	}
	if request.Peer >= 0 && !c.Inside.Ranks.Contains(request.Peer) {
		return m.job.One(request.Peer)
	}
	return m.job.AnyOf(m.job.Comms[c.Comm].Members.Without(c.Inside.Ranks))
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

var collectiveCall = regexp.MustCompile(`(?i)^MPI_(barrier|bcast|(all)?(reduce|gather)|scatter|alltoall|(ex)?scan|neighbor_|win_fence)`)

// IsCollective reports whether a call is one of the blocking collectives that loops make.
func IsCollective(call string) bool { return collectiveCall.MatchString(call) }
