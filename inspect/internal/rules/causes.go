package rules

import (
	"cmp"
	"fmt"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/system"
	"mpistuck/internal/words"
)

// causeOf returns what holds a rank up outside MPI.
func causeOf(r *waits.Rank) (system.Cause, bool) {
	if r.Held {
		return system.Cause{What: "held", Does: "is held by mpistuck", Advice: `Resume it with "r" in the view that holds it, or end that mpistuck.`}, true
	}
	if len(r.Threads) == 0 {
		return system.Cause{}, false
	}
	return system.CauseOf(r, leadOf(r))
}

// sharedCause returns the cause of the first of some ranks, if all have one of that sort.
func (a *analysis) sharedCause(ranks inspect.RankSet) (first system.Cause, shared bool) {
	for r := range a.Among(ranks) {
		cause, has := causeOf(r)
		if first = cmp.Or(first, cause); !has || cause.What != first.What {
			return first, false
		}
	}
	return first, first.What != ""
}

// lead puts a thread's cause into the first sentence of a finding.
func (a *analysis) lead(f *finding, r *waits.Rank, t *inspect.Thread, cause system.Cause) {
	self, who := inspect.NewRankSet(r.Number), fmt.Sprint("Rank ", r.Number)
	if site := r.Where(t).Site; site.Line > 0 {
		who += "," + words.At(site) + ","
	}
	f.Cause, f.Advice = &inspect.Cause{What: cause.What, Detail: cause.Does}, cmp.Or(cause.Advice, f.Advice)
	f.Summary, f.Origin = strings.TrimSpace(fmt.Sprintf("%s %s. %s", who, cause.Does, f.Summary)), originAt(self, r, t)
	if f.Sites == nil {
		f.Sites = a.sites(f.Culprits)
	}
	if cause.Also.Line > 0 {
		f.Sites = append(f.Sites, inspect.Site{Ranks: self, Frame: cause.Also})
	}
}

// addException says so first, if a culprit has come to its call by an exception.
func (a *analysis) addException(f *finding) {
	for r := range a.Among(f.Culprits) {
		if f.Cause != nil || len(r.Threads) == 0 {
			return
		}
		t := leadOf(r)
		runtime := r.RuntimeOf(t.TID)
		if e := runtime.Exception; e != nil && (!runtime.Caught || f.Kind != inspect.Straggler) {
			f.Cause = &inspect.Cause{What: "exception", Detail: strings.TrimSuffix(e.Type+": "+e.Message, ": ")}
			how := map[bool]string{false: "is passing up through", true: "has been caught in"}[runtime.Caught]
			f.Summary = fmt.Sprintf("On rank %d the exception %s %s %s%s. %s", r.Number, e.Type, how, runtime.Passing.Name(), words.At(runtime.Passing), f.Summary)
			if runtime.Passing.Line > 0 && !runtime.Caught {
				f.Origin = &inspect.OwnLine{Ranks: r.Party.Ranks, Frame: runtime.Passing}
			}
			f.show(r.Number, inspect.StackLayer, uint64(t.TID), "%s", f.Cause.Detail)
			f.Advice = "Mend what raised it. The other ranks know nothing of it, so call MPI_Abort before any clean-up that is collective."
		}
	}
}
