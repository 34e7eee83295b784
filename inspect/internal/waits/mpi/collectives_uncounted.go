package mpi

import (
	"cmp"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
)

// Without the probe, collectives have no numbers. All the ranks that wait in one on a communicator
// are taken to be in the same, which has ordinal 0.

func (m *Matcher) eachUncounted(visit func(rank int, q *inspect.Request)) {
	for rank := 0; len(m.seen) > 0 && rank < m.job.Size(); rank++ {
		for i, q := range m.seen[rank] {
			if q.Op == inspect.Collective {
				visit(rank, &m.seen[rank][i])
			}
		}
	}
}

// guessComms gives a call whose communicator is unknown that of the other ranks at its place, or else
// the world. Those whose members are unknown become one too, since MPICH's handles can differ.
func (m *Matcher) guessComms() {
	type place struct {
		call    string
		site    inspect.Frame
		foreign bool
	}
	comms := map[place]inspect.CommID{}
	m.eachUncounted(func(_ int, q *inspect.Request) {
		if comm := m.job.Comms[q.Comm]; q.Comm != 0 {
			comms[place{q.Call, q.Site, false}], comms[place{q.Call, q.Site, comm.Foreign}] = q.Comm, q.Comm
			if comm.Origin == "MPI_Init" {
				comms[place{}] = q.Comm
			}
		}
	})
	m.eachUncounted(func(_ int, q *inspect.Request) {
		if foreign := m.job.Comms[q.Comm].Foreign; foreign || q.Comm == 0 {
			q.Comm = cmp.Or(comms[place{q.Call, q.Site, foreign}], comms[place{}])
		}
	})
}

func (m *Matcher) gatherUncounted() {
	m.guessComms()
	m.eachUncounted(func(rank int, q *inspect.Request) {
		key := collectiveKey{Comm: q.Comm}
		c := cmp.Or(m.collectives[key], &Collective{collectiveKey: key})
		c.seenVariant(q).add(rank, q.Site, 0)
		m.collectives[key], c.Waiters = c, append(c.Waiters, rank)
		c.partners = append(c.partners, m.details[q].Partners...)
	})
	for _, c := range m.collectives {
		members := m.job.Everyone()
		if comm, known := m.job.Comms[c.Comm]; known && !comm.Foreign {
			members = m.job.Within(comm.Members)
		}
		c.Inside = m.job.AllOf(inspect.NewRankSet(c.Waiters...))
		c.Absent, c.partners = members.Without(c.Inside.Ranks), c.partners.Union(nil)
	}
}

// seenVariant returns the variant of a call. A root that could not be read agrees with any.
func (c *Collective) seenVariant(q *inspect.Request) *Variant {
	own := signatureOf(q.Call, q.Peer, 0)
	for _, v := range c.Variants {
		if v.Call == own.Call && (v.Root == own.Root || v.Root < 0 || own.Root < 0) || len(c.Variants) >= mostVariants {
			if v.Root < 0 {
				v.Root = own.Root
			}
			return v
		}
	}
	c.Variants = append(c.Variants, &Variant{Signature: own, Site: q.Site})
	return c.Variants[len(c.Variants)-1]
}

// CanLeaveEarly reports whether a rank may be done with the call before all others have begun it.
func (s Signature) CanLeaveEarly() bool {
	name := strings.TrimPrefix(s.Call, "MPI_")
	return strings.HasPrefix(name, "Neighbor_") || slices.Contains([]string{"Bcast", "Reduce", "Gather", "Gatherv", "Scatter", "Scatterv", "Scan", "Exscan"}, name)
}

func (m *Matcher) needOfUncounted(q *inspect.Request) Need {
	c := m.collectives[collectiveKey{Comm: q.Comm}]
	own := c.seenVariant(q)
	// Each rank has neighbours of its own.
	if len(c.Variants) == 1 && strings.HasPrefix(own.Call, "MPI_Neighbor_") {
		if late := m.details[q].Partners.Union(nil).Intersect(c.Absent); len(late) > 0 {
			return Need{State: Firm, On: m.job.AllOf(late), Collective: c}
		}
	}
	if own.allOthers == nil {
		own.allOthers = m.awaitedBy(c, own)
	}
	if len(own.allOthers.Ranks) == 0 {
		return Need{State: Matched, On: c.Inside, Collective: c}
	}
	return Need{State: Firm, On: own.allOthers, Collective: c}
}

// awaitedBy returns the ranks that keep one variant of a collective from finishing.
func (m *Matcher) awaitedBy(c *Collective, own *Variant) *waitgraph.Party {
	others := c.Inside.Ranks.Without(inspect.NewRankSet(own.Ranks...))
	var working, unfinished, away []int
	for rank := range c.Absent.All() {
		r := m.job.At(rank)
		if r.Rank != nil && r.Position().Call == "" && r.Stack(r.Lead()).InCallback() {
			working = append(working, rank)
		}
		if !r.Finished() {
			unfinished = append(unfinished, rank)
		}
		if r.Rank != nil && !r.Finished() && r.Position().Call == "" {
			away = append(away, rank)
		}
	}
	spreads := own.Call == "MPI_Bcast" || strings.HasPrefix(own.Call, "MPI_Scatter")
	switch needed := c.Absent.Intersect(c.partners); {
	case len(working) > 0: // most likely in its operator, and those in later calls have got past it
		return m.job.AllOf(inspect.NewRankSet(working...))
	case len(away) > 0 && (strings.HasPrefix(own.Call, "MPI_I") && !strings.HasPrefix(own.Call, "MPI_In") || !strings.HasPrefix(own.Call, "MPI_")):
		return m.job.AllOf(inspect.NewRankSet(away...)) // it does not block, so those in other calls may have started it
	case m.job.Comms[c.Comm].Foreign && len(c.Absent) > 0: // its members are unknown
		return m.job.AnyOf(c.Absent)
	case !own.CanLeaveEarly():
		return m.job.AllOf(c.Absent.Union(others))
	// From here on, those that are absent or in another call may have been here and gone.
	case spreads && own.Root >= 0 && (c.Absent.Contains(own.Root) && (len(c.partners) == 0 || needed.Contains(own.Root)) || others.Contains(own.Root)):
		return m.job.One(own.Root)
	case len(needed) > 0:
		return m.job.AllOf(needed)
	case len(unfinished) > 0 && (len(c.partners) == 0 || len(others) == 0):
		return m.job.AnyOf(inspect.NewRankSet(unfinished...))
	case len(others) > 0:
		return m.job.AllOf(others)
	}
	return m.job.AllOf(c.Absent)
}
