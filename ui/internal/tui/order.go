package tui

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// order is a way to list the ranks.
type order struct {
	name   string
	list   func(*moment) listing
	figure func(*moment, *inspect.Rank) string // what they are sorted by, if it is a number
}

var orders = []order{
	{"position", byPosition, nil},
	{"number", largestFirst(func(*moment, *inspect.Rank) float64 { return 0 }), nil},
	{"node", byHost, nil},
	{"time waited", largestFirst(func(now *moment, r *inspect.Rank) float64 { return float64(now.waited(r)) }),
		func(now *moment, r *inspect.Rank) string { return page.Age(now.waited(r)) }},
	{"CPU use", largestFirst(func(_ *moment, r *inspect.Rank) float64 { return cpuShare(r) }),
		func(_ *moment, r *inspect.Rank) string { return fmt.Sprintf("%.0f%%", 100*cpuShare(r)) }},
	{"registered memory", largestFirst(func(_ *moment, r *inspect.Rank) float64 { return float64(registered(r)) }),
		func(_ *moment, r *inspect.Rank) string {
			return either(r.Verbs == nil, "?", words.Bytes(registered(r)))
		}},
}

func cpuShare(r *inspect.Rank) (share float64) {
	for i := range r.Threads {
		share += r.Threads[i].Trend.CPU
	}
	return share
}

func registered(r *inspect.Rank) uint64 {
	if r.Verbs == nil {
		return 0
	}
	return r.Verbs.Memory.Bytes
}

// listing is the ranks in one order.
type listing []listGroup

// groupKey names a group from one moment to the next.
type groupKey struct {
	inspect.Position
	host string
}

type listGroup struct {
	key     groupKey // zero for the one group of a flat list
	ranks   inspect.RankSet
	members []int32 // indexes in Ranks
	row     int     // its first row, once the list is laid out
}

// headed reports whether the group has a row of its own, which opens and closes it.
func (g *listGroup) headed() bool {
	return g.key.host != "" || g.key.Activity != "" && len(g.members) > 1
}

func (now *moment) group(key groupKey, ranks inspect.RankSet) listGroup {
	group := listGroup{key: key, ranks: ranks, members: make([]int32, 0, ranks.Len())}
	for rank := range ranks.All() {
		group.members = append(group.members, int32(now.index(rank)))
	}
	return group
}

// byPosition sets the culprits apart from others at the same place, and puts them first. So that rows
// keep their place, they are otherwise by rank, and ranks that work are one row wherever they were caught.
func byPosition(now *moment) listing {
	var culprits, others listing
	var working inspect.RankSet
	for _, g := range now.groups {
		if ranks := g.Ranks.Intersect(now.culprits); len(ranks) > 0 {
			culprits = append(culprits, now.group(groupKey{Position: g.Position}, ranks))
		}
		if rest := g.Ranks.Without(now.culprits); g.Activity == inspect.Works {
			working = append(working, rest...)
		} else if len(rest) > 0 {
			others = append(others, now.group(groupKey{Position: g.Position}, rest))
		}
	}
	if len(working) > 0 {
		others = append(others, now.group(groupKey{Position: inspect.Position{Activity: inspect.Works}}, working.Union(nil)))
	}
	for _, part := range []listing{culprits, others} {
		slices.SortFunc(part, func(a, b listGroup) int { return a.ranks[0].First - b.ranks[0].First })
	}
	return append(culprits, others...)
}

func byHost(now *moment) listing {
	var groups listing
	for _, h := range now.hosts {
		groups = append(groups, now.group(groupKey{host: h.name}, h.ranks))
	}
	return groups
}

func largestFirst(measure func(*moment, *inspect.Rank) float64) func(*moment) listing {
	return func(now *moment) listing {
		if len(now.Ranks) == 0 {
			return nil
		}
		values, members := make([]float64, len(now.Ranks)), make([]int32, len(now.Ranks))
		for i := range now.Ranks {
			values[i], members[i] = measure(now, &now.Ranks[i]), int32(i)
		}
		slices.SortFunc(members, func(a, b int32) int { return cmp.Or(cmp.Compare(values[b], values[a]), int(a-b)) })
		return listing{{ranks: now.seen, members: members}}
	}
}

// keep returns the listing with only the ranks that pass a filter. A nil filter passes all.
func (l listing) keep(now *moment, passes []bool) listing {
	if passes == nil {
		return slices.Clone(l)
	}
	var kept listing
	for _, group := range l {
		var members []int32
		for _, index := range group.members {
			if passes[index] {
				members = append(members, index)
			}
		}
		if len(members) == 0 {
			continue
		}
		if len(members) < len(group.members) {
			numbers := make([]int, 0, len(members))
			for rank := range group.ranks.All() {
				if passes[now.index(rank)] {
					numbers = append(numbers, rank)
				}
			}
			group.members, group.ranks = members, inspect.NewRankSet(numbers...)
		}
		kept = append(kept, group)
	}
	return kept
}
