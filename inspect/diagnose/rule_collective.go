package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
)

const collectiveAdvice = "Every member of a communicator must call the same collectives in the same order, with the same " +
	"root and size. Look for a branch, an early return or a loop count that depends on the rank."

// faction is the ranks that entered one collective in one way.
type faction struct {
	ranks inspect.RankSet
	call  string
	what  string // what sets it apart, if not the call
	site  inspect.Frame
}

// collectiveMismatches finds ranks that disagree about which collective comes next.
func collectiveMismatches(a *analysis) {
	var found []finding
	for _, m := range slices.Clone(a.collectives.order) {
		if quarrel := a.quarrelBehind(m); quarrel != nil {
			found = append(found, a.mismatch(a.factionsOf(quarrel), inspect.NewRankSet(m.waiters...), quarrel))
		}
	}
	for _, cycle := range a.cycles {
		if factions := a.factionsIn(cycle); len(factions) > 1 {
			found = append(found, a.mismatch(factions, cycle, nil))
		}
	}
	a.report(found...)
}

// quarrelBehind returns the disagreement that explains the waits in a collective. Sizes that differ
// and earlier disagreements often pass unnoticed, so they count only where nobody is just late.
func (a *analysis) quarrelBehind(m *meeting) *meeting {
	if len(m.waiters) == 0 {
		return nil
	}
	hopeless := len(m.absent) == 0 || a.ranks[m.waiters[0]].doomed
	callsDiffer := slices.ContainsFunc(m.sides, func(s *side) bool { return s.call != m.sides[0].call || s.root != m.sides[0].root })
	if hopeless || callsDiffer {
		earlier := a.earlierQuarrel(m)
		if earlier != nil && (len(m.sides) > 1 || len(m.absent) == 0 || a.count(a.sideOf(m, signature{}).allOthers, (*rankState).finished, new(int)) > 0) {
			return earlier
		}
	}
	if callsDiffer || hopeless && len(m.sides) > 1 {
		return m
	}
	return nil
}

func (a *analysis) factionsOf(m *meeting) []faction {
	differ := func(value func(*side) any) bool {
		return slices.ContainsFunc(m.sides, func(s *side) bool { return value(s) != value(m.sides[0]) })
	}
	calls, roots := differ(func(s *side) any { return s.call }), differ(func(s *side) any { return s.root })
	var factions []faction
	for _, s := range m.sides {
		f := faction{ranks: inspect.NewRankSet(s.ranks...), call: s.call, site: s.site}
		switch {
		case calls:
		case roots:
			f.what = " with root " + inspect.PeerName(s.root)
		default:
			f.what = fmt.Sprintf(" with %d bytes", s.bytes)
		}
		factions = append(factions, f)
	}
	return factions
}

// factionsIn splits a cycle by collective, if it consists of nothing else.
func (a *analysis) factionsIn(cycle inspect.RankSet) []faction {
	var factions []faction
	var keys []meetingKey
	var messages []posted
	seen := map[meetingKey]bool{}
	for rank := range cycle.All() {
		for _, w := range a.ranks[rank].waits {
			for _, n := range w.blockers {
				if n.request == nil {
					return nil
				}
				if n.request.Op != inspect.Collective {
					messages = append(messages, posted{rank, n.request})
				} else if key := (meetingKey{n.request.Comm, n.request.Ordinal}); !seen[key] {
					seen[key], keys = true, append(keys, key)
					factions = append(factions, a.factionAt(key, n.request))
				}
			}
		}
	}
	if !enlist(factions, keys, messages) {
		return nil
	}
	if len(factions) != 2 {
		return mergeFactions(factions)
	}
	if factions[0].what == factions[1].what && keys[0].comm != keys[1].comm {
		fewer := &factions[0]
		if factions[1].ranks.Len() < fewer.ranks.Len() {
			fewer = &factions[1]
		}
		fewer.what = " on another communicator"
	}
	// Only the members of both communicators had a choice.
	for i := range factions {
		other := a.Comms[keys[1-i].comm]
		if chose := factions[i].ranks.Without(factions[i].ranks.Without(other.Members)); !other.Foreign && len(chose) > 0 {
			factions[i].ranks = chose
		}
	}
	return factions
}

func (a *analysis) factionAt(key meetingKey, request *inspect.Request) faction {
	f := faction{ranks: inspect.NewRankSet(a.meeting(key).waiters...), call: request.Call, site: request.Site}
	if comm := a.Comms[key.comm]; comm.Origin != f.call || comm.Site != f.site { // or the call is still making it
		f.what = " on " + a.CommName(key.comm)
	}
	return f
}

// enlist adds the owner of each message to the faction that has its line and communicator, and reports
// whether all had one. That is how a library builds a collective of its own, as mpi4py does for objects.
func enlist(factions []faction, keys []meetingKey, messages []posted) bool {
	type place struct {
		comm inspect.CommID
		site inspect.Frame
	}
	byPlace, recruits := map[place]int{}, make([][]int, len(factions))
	for i, f := range factions {
		byPlace[place{keys[i].comm, f.site}] = i
	}
	for _, m := range messages {
		i, found := byPlace[place{m.Comm, m.Site}]
		if !found || m.Site.Line == 0 {
			return false
		}
		recruits[i] = append(recruits[i], m.rank)
	}
	for i := range factions {
		factions[i].ranks = factions[i].ranks.Union(inspect.NewRankSet(recruits[i]...))
	}
	return true
}

// mergeFactions joins those that made the same choice, each in its own part of a split communicator.
func mergeFactions(factions []faction) []faction {
	type choice struct {
		call, what string
		site       inspect.Frame
	}
	var merged []faction
	index := map[choice]int{}
	for _, f := range factions {
		key := choice{f.call, f.what, f.site}
		if _, seen := index[key]; !seen {
			index[key], merged = len(merged), append(merged, faction{call: f.call, what: f.what, site: f.site})
		}
		merged[index[key]].ranks = append(merged[index[key]].ranks, f.ranks...)
	}
	if len(merged) < 2 {
		return factions
	}
	for i := range merged {
		merged[i].ranks = merged[i].ranks.Union(nil)
	}
	return merged
}

// mismatch blames all but the largest faction, or all of them if none is largest.
func (a *analysis) mismatch(factions []faction, witnesses inspect.RankSet, quarrel *meeting) finding {
	slices.SortStableFunc(factions, func(x, y faction) int { return x.ranks.Len() - y.ranks.Len() })
	blamed := factions
	if last := len(factions) - 1; factions[last].ranks.Len() > factions[last-1].ranks.Len() {
		blamed = factions[:last]
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.CollectiveMismatch, Advice: collectiveAdvice}, witnesses: witnesses}
	for _, side := range blamed {
		f.Culprits = append(f.Culprits, side.ranks...)
	}
	f.Culprits = f.Culprits.Union(nil)
	f.describe = func(f *finding) {
		shown := slices.Clone(factions[:min(len(factions)-1, mostLines)])
		var clauses []string
		for _, side := range append(shown, factions[len(factions)-1]) {
			if side.site.Line == 0 && a.Position(a.ranks[side.ranks[0].First].Rank).Call == side.call {
				side.site = a.Position(a.ranks[side.ranks[0].First].Rank).Site
			}
			clauses = append(clauses, side.ranks.Phrase()+" entered "+side.call+at(side.site)+side.what)
			f.Sites = append(f.Sites, inspect.Site{Ranks: side.ranks, Call: side.call, Frame: side.site})
		}
		f.Summary = capital(strings.Join(clauses[:len(clauses)-1], ", ")) + ", while " + clauses[len(clauses)-1] + "."
		if quarrel != nil {
			f.show(f.Culprits[0].First, inspect.MPILayer, 0, "For each of them it is collective number %d on %s.", quarrel.ordinal, a.CommName(quarrel.comm))
			if len(quarrel.absent) > 0 {
				f.say("%s not reached it.", capital(subject(quarrel.absent, "has", "have")))
			}
			a.describeGroups(f, f.Culprits.Without(f.witnesses))
		}
		a.describeWaits(f, f.witnesses)
	}
	return f
}
