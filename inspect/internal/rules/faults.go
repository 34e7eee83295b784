package rules

import (
	"cmp"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

// fault is one rank's share of a finding.
type fault struct {
	rank  *waits.Rank
	class string // the faults of one class make one finding, in the words of the first
	site  inspect.Frame
	// partners are further culprits, and affected are further ranks that it holds up directly.
	partners, affected inspect.RankSet
	doubt              string
	thread             *waitgraph.Party // as in a finding
	remedies           []inspect.Remedy
	describe           func(*finding)
}

func (a *analysis) reportFaults(kind inspect.Kind, faults []fault) {
	type key struct {
		class  string
		proven bool
	}
	var findings []finding
	index := map[key]int{}
	for _, one := range faults {
		stuck := one.thread != nil && one.thread.Stuck()
		if one.rank.Finished() && !stuck {
			one.doubt = cmp.Or(one.doubt, "the rank is done with MPI, so what else it waits for is not modelled")
		}
		k := key{one.class, one.doubt == "" && (stuck || one.rank.Party.Stuck())}
		if _, seen := index[k]; !seen {
			index[k], findings = len(findings), append(findings, a.findingOf(kind, one))
		}
		f, self := &findings[index[k]], inspect.NewRankSet(one.rank.Number)
		f.Culprits, f.affected = append(append(f.Culprits, self...), one.partners...), append(append(f.affected, self...), one.affected...)
		f.Remedies = append(f.Remedies, one.remedies...)
	}
	for i := range findings {
		findings[i].Culprits, findings[i].affected = findings[i].Culprits.Union(nil), findings[i].affected.Union(nil)
	}
	a.report(findings...)
}

func (a *analysis) findingOf(kind inspect.Kind, first fault) finding {
	self := inspect.NewRankSet(first.rank.Number)
	return finding{Finding: inspect.Finding{Kind: kind}, thread: first.thread, doubt: first.doubt, describe: func(f *finding) {
		first.describe(f)
		if others := f.Culprits.Without(self.Union(first.partners)); len(others) > 0 {
			f.say("It is the same on %s.", others.Phrase())
		}
		if first.site.Line > 0 {
			f.Sites = append([]inspect.Site{{Ranks: self, Frame: first.site}}, append(f.Sites, a.sites(first.partners)...)...)
		}
	}}
}
