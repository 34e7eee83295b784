package mpi

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

var commKinds = map[uint8]inspect.CommKind{
	commIntra: inspect.Intracomm, commInter: inspect.Intercomm, commWindow: inspect.Window, commFile: inspect.File,
}

func (t *tables) comm(reference uint16) *comm {
	if c := entry(t.comms, reference); c != nil && commKinds[c.kind] != "" {
		return c
	}
	return nil
}

func (t *tables) runsOf(reference uint16) []run {
	g := entry(t.groups, reference)
	if g == nil || uint64(g.firstRun)+uint64(g.runs) > uint64(len(t.runs)) {
		return nil
	}
	return t.runs[g.firstRun : g.firstRun+g.runs]
}

func (t *tables) inWorld(rank int) bool { return rank >= 0 && rank < int(t.summary.worldSize) }

// worldRank translates a peer or root.
func (t *tables) worldRank(c *comm, peer int32) int {
	switch {
	case peer == peerAny:
		return inspect.AnyRank
	case peer == peerNone:
		return inspect.NoRank
	case c == nil || peer < 0:
		return inspect.OutsideRank
	}
	runs := t.runsOf(c.remote)
	if len(runs) == 0 {
		return inspect.OutsideRank
	}
	before := t.before[entry(t.groups, c.remote).firstRun:]
	place := before[0] + int(peer)
	if i := sort.Search(len(runs), func(i int) bool { return before[i+1] > place }); i < len(runs) {
		if rank := int(runs[i].first) + (place-before[i])*int(runs[i].stride); t.inWorld(rank) {
			return rank
		}
	}
	return inspect.OutsideRank
}

type members struct {
	ranks inspect.RankSet
	whole bool // all of them are in the world
}

// members spends from a budget of steps, which a scribbled table could otherwise make endless.
func (t *tables) members(group uint16, budget *int) members {
	runs := t.runsOf(group)
	var spans inspect.RankSet
	for _, r := range runs {
		first, last := int(r.first), int(r.first)+(int(r.count)-1)*int(r.stride)
		contiguous := r.stride == 1 || r.stride == -1
		if *budget--; !contiguous {
			*budget -= max(int(r.count), 0)
		}
		switch {
		case r.count < 1 || !t.inWorld(first) || !t.inWorld(last) || *budget < 0:
			return members{spans.Union(nil), false}
		case contiguous:
			spans = append(spans, inspect.Span{First: min(first, last), Last: max(first, last)})
		default:
			for i := range int(r.count) {
				rank := first + i*int(r.stride)
				spans = append(spans, inspect.Span{First: rank, Last: rank})
			}
		}
	}
	return members{spans.Union(nil), len(runs) > 0}
}

func (t *tables) communicators() ([]inspect.CommState, map[inspect.CommID]inspect.Comm) {
	budget := 1 << 20
	groups := map[uint16]members{}
	membersOf := func(group uint16) members {
		if _, known := groups[group]; !known {
			groups[group] = t.members(group, &budget)
		}
		return groups[group]
	}
	var states []inspect.CommState
	known, callers := map[inspect.CommID]inspect.Comm{}, t.callersByComm()
	for i := range t.comms {
		c := t.comm(uint16(i + 1))
		if c == nil {
			continue
		}
		local, remote := membersOf(c.local), membersOf(c.remote)
		described := inspect.Comm{
			Kind: commKinds[c.kind], Name: probe.Text(c.name[:]), Origin: t.name(c.origin), Site: t.site(c.site),
			Members: local.ranks, Foreign: !local.whole || !remote.whole,
		}
		if budget -= len(local.ranks) + len(remote.ranks); c.kind == commInter && budget >= 0 {
			described.Members, described.Side = local.ranks.Union(remote.ranks), local.ranks
			if len(remote.ranks) > 0 && !local.ranks.Contains(described.Members[0].First) {
				described.Side = remote.ranks
			}
		}
		described.Foreign = described.Foreign || budget < 0
		known[inspect.CommID(c.id)] = described
		states = append(states, inspect.CommState{ID: inspect.CommID(c.id), Entered: c.entered, Freed: c.freed != 0, Recent: t.recent(c), Callers: callers[c]})
	}
	t.numberAlike(known)
	return states, known
}

func (t *tables) recent(c *comm) []inspect.CollectiveCall {
	calls := make([]inspect.CollectiveCall, min(c.entered, recentCollectives))
	for i := range calls {
		entered := c.recent[(c.entered-uint64(len(calls)-1-i))%recentCollectives]
		calls[i] = inspect.CollectiveCall{Call: t.name(entered.call), Root: t.worldRank(c, entered.root), Bytes: entered.bytes, Site: t.site(entered.site), Stack: t.keep(entered.site)}
		if before := c.recent[(c.entered-uint64(len(calls)-i))%recentCollectives].since; i > 0 && entered.since > before {
			calls[i].After = time.Duration(entered.since-before) * time.Millisecond
		}
	}
	return calls
}

// numberAlike tells apart the communicators that would look the same, by the order in which they were made.
func (t *tables) numberAlike(known map[inspect.CommID]inspect.Comm) {
	type look struct {
		name, origin, place string
		local, remote       uint16
	}
	alike := map[look][]*comm{}
	for i := range t.comms {
		if c := t.comm(uint16(i + 1)); c != nil {
			seen := known[inspect.CommID(c.id)]
			key := look{seen.Name, seen.Origin, seen.Site.Place(), c.local, c.remote}
			alike[key] = append(alike[key], c)
		}
	}
	for _, comms := range alike {
		slices.SortFunc(comms, func(a, b *comm) int { return cmp.Compare(a.made, b.made) })
		for i := 0; len(comms) > 1 && i < len(comms); i++ {
			numbered := known[inspect.CommID(comms[i].id)]
			numbered.Serial = i + 1
			known[inspect.CommID(comms[i].id)] = numbered
		}
	}
}

// callersByComm is empty for a rank on the move. Its counts would mean nothing beside another's, and
// naming all their frames takes time.
func (t *tables) callersByComm() map[*comm][]inspect.Caller {
	const still = 200 // milliseconds
	callers, sums := map[*comm][]inspect.Caller{}, map[*comm]uint64{}
	if t.summary.phase < phaseFinalizing && !slices.ContainsFunc(t.threads, func(slot thread) bool {
		return slot.mode != waitOutside && probe.Now()-int64(slot.since) >= still
	}) {
		return callers
	}
	slices.SortFunc(t.callers, func(a, b caller) int { return cmp.Compare(a.first, b.first) })
	for _, c := range t.callers {
		if on := t.comm(c.comm); on != nil && c.count > 0 {
			sums[on] += c.count
			callers[on] = append(callers[on], inspect.Caller{Call: t.name(c.call), Stack: t.keep(uint64(c.context)), Count: c.count, First: c.first, Last: c.last})
		}
	}
	maps.DeleteFunc(callers, func(on *comm, _ []inspect.Caller) bool {
		return sums[on] != on.entered || len(t.located) >= mostAddresses
	})
	return callers
}
