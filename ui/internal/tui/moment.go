package tui

import (
	"sort"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ui/internal/page"
)

// moment is a Snapshot with all that takes a pass over its ranks. It is made in the background, and
// never changed.
type moment struct {
	*inspect.Snapshot
	inspect.Diagnosis
	groups   []inspect.Group
	groupOf  []int32 // by index in Ranks
	tree     inspect.StackTree
	graph    page.Graph
	extent   string
	probed   bool
	usesRDMA bool
	seen     inspect.RankSet
	culprits inspect.RankSet
	held     inspect.RankSet
	still    time.Duration // how long all the waiting ranks have waited
	hosts    []host
	hostOf   []int32
	listings []listing // by order
	atlas    atlas
	pulses   []pulse // the recent past, ending with this moment
}

// host is a node with its ranks.
type host struct {
	name  string
	ranks inspect.RankSet
}

func digest(s *inspect.Snapshot, past []pulse) *moment {
	now := &moment{Snapshot: s, Diagnosis: diagnose.Diagnose(s), groups: s.Groups(), tree: s.StackTree(), extent: page.Extent(s), probed: page.Probed(s) > 0}
	now.graph = page.NewGraph(now.Waits)
	for _, f := range now.Findings {
		if f.Kind != inspect.RegistrationOverlap {
			now.culprits = append(now.culprits, f.Culprits...)
		}
	}
	now.culprits = now.culprits.Union(nil)
	now.groupOf = make([]int32, len(s.Ranks))
	for g, group := range now.groups {
		for rank := range group.Ranks.All() {
			now.groupOf[now.index(rank)] = int32(g)
		}
	}
	now.survey()
	now.atlas = newAtlas(now)
	for _, order := range orders {
		now.listings = append(now.listings, order.list(now))
	}
	now.pulses = withPulse(past, s)
	return now
}

// survey finds the hosts, the held ranks, and how long the job has been still.
func (now *moment) survey() {
	var held []int
	var members [][]int
	known := map[string]int32{}
	now.hostOf = make([]int32, len(now.Ranks))
	for i := range now.Ranks {
		r := &now.Ranks[i]
		at, seen := known[r.Host]
		if !seen {
			at = int32(len(now.hosts))
			known[r.Host], now.hosts, members = at, append(now.hosts, host{name: r.Host}), append(members, nil)
		}
		now.hostOf[i], members[at] = at, append(members[at], r.Rank)
		if v := r.Verbs; v != nil {
			now.usesRDMA = now.usesRDMA || !v.KernelOnly || len(v.QPs)+len(v.CQs)+len(v.CMIDs)+v.Memory.Count > 0
		}
		if r.Held {
			held = append(held, r.Rank)
		}
		if waited := now.waited(r); now.Waiting.Contains(r.Rank) && (now.still == 0 || waited < now.still) {
			now.still = waited
		}
	}
	for i := range now.hosts {
		now.hosts[i].ranks = inspect.NewRankSet(members[i]...)
		now.seen = append(now.seen, now.hosts[i].ranks...)
	}
	now.seen, now.held = now.seen.Union(nil), inspect.NewRankSet(held...)
}

// waited is how long a rank is known to have been in its call, or without progress.
func (now *moment) waited(r *inspect.Rank) time.Duration {
	if lead := now.Lead(r); lead.InCall() {
		return r.Age(lead.Call.Since)
	}
	return r.Trend.Quiet
}

// index returns where a rank is in Ranks, or -1.
func (now *moment) index(rank int) int {
	return indexOf(len(now.Ranks), rank, func(i int) int { return now.Ranks[i].Rank })
}

// position returns where the rank at an index is.
func (now *moment) position(index int) inspect.Position {
	return now.groups[now.groupOf[index]].Position
}

// ended is whether the job has ended.
func (now *moment) ended() bool { return now != nil && now.Job.Ended }

// indexOf finds a rank among n that are sorted by number. It returns -1 if it is not there.
func indexOf(n, rank int, number func(int) int) int {
	if rank >= 0 && rank < n && number(rank) == rank {
		return rank
	}
	if i, found := sort.Find(n, func(i int) int { return rank - number(i) }); found {
		return i
	}
	return -1
}
