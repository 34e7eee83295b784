package diagnose

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
)

const (
	// mostAlike is how many findings of one kind are told apart. The last takes in all further ones.
	mostAlike = 8
	// mostLines is how many like lines of evidence are spelled out.
	mostLines = 6
)

// finding is a Finding under construction.
type finding struct {
	inspect.Finding
	// witnesses are the ranks whose wait it explains directly. It is proven if one of them is
	// certainly stuck, and is dropped if earlier findings account for them all.
	witnesses inspect.RankSet
	// doubt, if set, keeps it suspected whatever the witnesses say.
	doubt string
	// describe fills in the words. It is called only for a finding that will be shown.
	describe func(*finding)
}

func (f *finding) say(format string, args ...any) {
	f.Evidence = append(f.Evidence, inspect.Evidence{Text: fmt.Sprintf(format, args...)})
}

// show adds evidence that a view can follow to an object of a rank.
func (f *finding) show(rank int, layer inspect.Layer, object uint64, format string, args ...any) {
	f.Evidence = append(f.Evidence, inspect.Evidence{Text: fmt.Sprintf(format, args...), Rank: rank, Layer: layer, Object: object})
}

// report adds the findings of one rule.
func (a *analysis) report(candidates ...finding) {
	var kept []finding
	for _, f := range candidates {
		if !a.settle(&f) {
			continue
		}
		kept = append(kept, f)
		if len(kept) < mostAlike {
			a.account(&kept[len(kept)-1])
		}
	}
	for _, proven := range []bool{true, false} {
		rest := slices.DeleteFunc(slices.Clone(kept[min(len(kept), mostAlike-1):]), func(f finding) bool { return f.Proven != proven })
		if len(rest) > 0 {
			a.account(absorb(&rest[0], rest[1:]))
		}
	}
}

// absorb makes one finding stand for more of its kind and certainty.
func absorb(last *finding, more []finding) *finding {
	var culprits, witnesses inspect.RankSet
	for _, f := range more {
		culprits, witnesses = append(culprits, f.Culprits...), append(witnesses, f.witnesses...)
		last.Remedies = append(last.Remedies, f.Remedies...)
	}
	describe, own := last.describe, last.Culprits
	last.Culprits, last.witnesses = last.Culprits.Union(culprits), last.witnesses.Union(witnesses)
	last.describe = func(f *finding) {
		all := f.Culprits
		f.Culprits = own
		describe(f)
		if f.Culprits = all; len(more) > 0 {
			f.say("There are %d more like it, on %s.", len(more), culprits.Union(nil).Phrase())
		}
	}
	return last
}

// settle decides a finding's certainty, and whether it tells anything new.
func (a *analysis) settle(f *finding) bool {
	var doubt func() string
	for rank := range f.witnesses.All() {
		r := &a.ranks[rank]
		if r.doubt == nil && f.doubt == "" {
			f.Proven = true
		} else if doubt == nil {
			doubt = r.doubt
		}
	}
	if !f.Proven && f.doubt == "" && doubt != nil {
		f.doubt = doubt()
	}
	for rank := range f.witnesses.All() {
		if r := &a.ranks[rank]; r.explained == unexplained || r.explained == suspected && f.Proven && r.doubt == nil {
			return true
		}
	}
	return len(f.witnesses) == 0
}

func (a *analysis) account(f *finding) {
	f.describe(f)
	involved := f.Culprits.Union(f.witnesses)
	f.Blocked = a.behind(involved).Union(f.witnesses).Without(f.Culprits)
	for rank := range involved.Union(f.Blocked).All() {
		a.ranks[rank].explained = max(a.ranks[rank].explained, certaintyOf(&f.Finding))
	}
	if f.Sites == nil {
		f.Sites = a.sites(f.Culprits)
	}
	if host := a.sharedHost(f.Culprits); host != "" && f.Culprits.Len() > 1 {
		f.say("All the culprits are on %s.", host)
	}
	if !f.Proven && f.doubt != "" {
		f.say("Not proven: %s.", f.doubt)
	}
	a.findings = append(a.findings, f.Finding)
}

// sharedHost returns the node of some ranks, if the job has several and they are all on one.
func (a *analysis) sharedHost(ranks inspect.RankSet) string {
	host := ""
	for rank := range ranks.All() {
		r := &a.ranks[rank]
		if len(a.Nodes) < 2 || r.Rank == nil || host != "" && r.Host != host {
			return ""
		}
		host = r.Host
	}
	return host
}

// groups sorts ranks by position, in the order of their first members.
func (a *analysis) groups(ranks inspect.RankSet) []inspect.Group {
	var groups []inspect.Group
	index := map[inspect.Position]int{}
	for rank := range ranks.All() {
		if a.ranks[rank].Rank == nil {
			continue
		}
		position := a.Where(a.ranks[rank].Rank, a.lead(&a.ranks[rank]))
		at, seen := index[position]
		if !seen {
			at, index[position] = len(groups), len(groups)
			groups = append(groups, inspect.Group{Position: position})
		}
		groups[at].Ranks = append(groups[at].Ranks, inspect.Span{First: rank, Last: rank})
	}
	for i := range groups {
		groups[i].Ranks = groups[i].Ranks.Union(nil)
	}
	return groups
}

func (a *analysis) sites(ranks inspect.RankSet) []inspect.Site {
	var sites []inspect.Site
	for _, group := range a.groups(ranks) {
		if r := &a.ranks[group.Ranks[0].First]; group.Call == "" && len(r.waits) > 0 && r.worker == nil { // a wait on verbs
			group.Call = r.waits[0].thread.Call.Name
		}
		at := slices.IndexFunc(sites, func(s inspect.Site) bool { return s.Call == group.Call && s.Frame == group.Site })
		switch {
		case at >= 0:
			sites[at].Ranks = sites[at].Ranks.Union(group.Ranks)
		case group.Site != inspect.Frame{} && len(sites) < mostLines:
			sites = append(sites, inspect.Site{Ranks: group.Ranks, Call: group.Call, Frame: group.Site})
		}
	}
	return sites
}

// directWaiters returns the ranks that wait for one of the given ones themselves.
func (a *analysis) directWaiters(ranks inspect.RankSet) inspect.RankSet {
	var found []int
	passed := map[*target]bool{}
	for rank := range ranks.All() {
		for _, t := range a.targetsOf[rank] {
			if !passed[t] {
				found, passed[t] = append(found, a.waiters[t]...), true
			}
		}
	}
	return inspect.NewRankSet(found...).Without(ranks)
}
