package rules

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
)

const (
	// mostAlike is how many findings of one kind are told apart. The last takes in all further ones.
	mostAlike = 8
	// mostLines is how many like lines of evidence are spelled out.
	mostLines = 6
)

type certainty uint8

const (
	unexplained certainty = iota
	suspected
	proven
)

func certaintyOf(f *inspect.Finding) certainty {
	if f.Proven {
		return proven
	}
	return suspected
}

// finding is a Finding under construction.
type finding struct {
	inspect.Finding
	// affected are the ranks whose wait it explains directly. It is proven if the graph has one of
	// them stuck, and is dropped if earlier findings account for them all.
	affected inspect.RankSet
	// thread, if set, is enough for a proof where the graph has it stuck and not its whole rank.
	thread *waitgraph.Party
	// doubt, if set, keeps it suspected whatever the graph says.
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
	var culprits, affected inspect.RankSet
	for _, f := range more {
		culprits, affected = append(culprits, f.Culprits...), append(affected, f.affected...)
		last.Remedies = append(last.Remedies, f.Remedies...)
	}
	describe, own := last.describe, last.Culprits
	last.Culprits, last.affected = last.Culprits.Union(culprits), last.affected.Union(affected)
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
	f.Proven = f.thread != nil && f.thread.Stuck()
	for rank := range f.affected.All() {
		f.Proven = f.Proven || a.One(rank).Stuck()
	}
	if f.Proven = f.Proven && f.doubt == ""; !f.Proven && f.doubt == "" && len(f.affected) > 0 {
		f.doubt = a.Doubt(a.One(f.affected[0].First))
	}
	for rank := range f.affected.All() {
		if a.explained[rank] == unexplained || a.explained[rank] == suspected && f.Proven && a.One(rank).Stuck() {
			return true
		}
	}
	return len(f.affected) == 0
}

func (a *analysis) account(f *finding) {
	f.describe(f)
	a.addException(f)
	involved := f.Culprits.Union(f.affected)
	f.Blocked = a.Behind(involved).Union(f.affected).Without(f.Culprits)
	for rank := range involved.Union(f.Blocked).All() {
		a.explained[rank] = max(a.explained[rank], certaintyOf(&f.Finding))
	}
	if f.Sites == nil {
		f.Sites = a.sites(f.Culprits)
	}
	if f.Origin == nil {
		f.Origin = a.originOf(f)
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
		r := a.At(rank)
		if len(a.Nodes) < 2 || r.Rank == nil || host != "" && r.Host != host {
			return ""
		}
		host = r.Host
	}
	return host
}

// amend replaces a reported finding with one that has more evidence, and keeps its doubt last.
func (a *analysis) amend(i int, f finding) {
	if last := len(a.findings[i].Evidence) - 1; !f.Proven && last >= 0 {
		f.Evidence = slices.Concat(f.Evidence[:last], f.Evidence[last+1:], f.Evidence[last:last+1])
	}
	a.findings[i] = f.Finding
}
