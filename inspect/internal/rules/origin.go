package rules

import (
	"cmp"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
)

// originOn returns the user's line in a recorded stack, or else the site if that is the user's.
func originOn(ranks inspect.RankSet, stack inspect.Stack, site inspect.Frame, call string) *inspect.OwnLine {
	own, api := stack.OwnCall()
	if len(stack.Frames) == 0 && site.IsOwn() {
		own = site
	}
	if own == (inspect.Frame{}) {
		return nil
	}
	return &inspect.OwnLine{Ranks: ranks, Frame: own, API: cmp.Or(api, call)}
}

// originAt returns the user's line of a thread as it stands.
func originAt(ranks inspect.RankSet, r *waits.Rank, t *inspect.Thread) *inspect.OwnLine {
	if p := r.Where(t); p.Call != "" && p.Site.Line > 0 && p.Site.IsOwn() {
		return &inspect.OwnLine{Ranks: ranks, Frame: p.Site, API: cmp.Or(p.API, p.Call)}
	}
	return originOn(ranks, r.Stack(t), inspect.Frame{}, "")
}

// originOf is for a finding whose rule has named none: its first site, if that is a culprit's.
func (a *analysis) originOf(f *finding) *inspect.OwnLine {
	for _, site := range f.Sites {
		ranks := site.Ranks.Intersect(f.Culprits)
		for r := range a.Among(ranks) {
			for i := range r.Threads {
				if t := &r.Threads[i]; r.Where(t).Site == site.Frame && site.Frame != (inspect.Frame{}) {
					return originAt(ranks, r, t)
				}
			}
			return cmp.Or(originOn(ranks, inspect.Stack{}, site.Frame, site.Call), originAt(ranks, r, leadOf(r)))
		}
	}
	return nil
}

// precedes reports whether one calling context comes before another in the source, in the outermost
// function where they differ. A rank at the later one has gone past the earlier.
func precedes(x, y inspect.Stack) bool {
	xs, ys := ownFrames(x), ownFrames(y)
	for i := 1; i <= min(len(xs), len(ys)); i++ {
		if a, b := xs[len(xs)-i], ys[len(ys)-i]; a.File != b.File || a.Line != b.Line {
			return a.File == b.File && a.Function == b.Function && a.Line < b.Line
		}
	}
	return false
}

func ownFrames(s inspect.Stack) []inspect.Frame {
	return slices.DeleteFunc(slices.Clone(s.Frames), func(f inspect.Frame) bool { return f.Line == 0 || !f.IsOwn() })
}
