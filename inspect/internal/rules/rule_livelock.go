package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// badValues returns those of a rank that tell against its loop. Programs use an infinity on purpose, as for
// "no limit", so that counts only where the loop's reduction gives one too.
func badValues(r *waits.Rank) []inspect.NotFinite {
	if !hasProfile(r) {
		return nil
	}
	all := r.Profile.NotFinite
	diverged := slices.ContainsFunc(all, isResult) && slices.ContainsFunc(all, isVariable)
	return slices.DeleteFunc(slices.Clone(all), func(v inspect.NotFinite) bool { return !v.NaN && !diverged })
}

func isResult(v inspect.NotFinite) bool   { return v.Name == inspect.ReductionResult }
func isVariable(v inspect.NotFinite) bool { return !isResult(v) && v.Name != inspect.ReductionInput }

// livelocks finds ranks that go round a loop on a value that is not finite. Repetition alone is no finding.
func livelocks(a *analysis) {
	spoilt := a.Select(func(r *waits.Rank) bool { return r.Trend.Progressed && len(badValues(r)) > 0 })
	if len(spoilt) == 0 || len(a.findings) > 0 {
		return
	}
	holders := map[string]inspect.RankSet{}
	for r := range a.Among(spoilt) {
		for _, v := range badValues(r) {
			holders[v.Name] = append(holders[v.Name], r.Party.Ranks...)
		}
	}
	for name, ranks := range holders {
		holders[name] = ranks.Union(nil)
	}
	// A reduction spreads the value to all, so it comes from the fewest that have it in their input or in some variable.
	looping, sources := a.Select(func(r *waits.Rank) bool { return r.Trend.Progressed && hasProfile(r) }), holders[inspect.ReductionInput]
	for _, name := range slices.Sorted(maps.Keys(holders)) {
		if ranks := holders[name]; name != inspect.ReductionResult && holders[inspect.ReductionInput] == nil && (sources == nil || ranks.Len() < sources.Len()) {
			sources = ranks
		}
	}
	if len(holders[inspect.ReductionInput])+len(holders[inspect.ReductionResult]) > 0 {
		spoilt = looping
	}
	if sources.Len() == looping.Len() {
		sources = nil
	}
	isLocal := func(v inspect.NotFinite) bool { return !isResult(v) && slices.Equal(holders[v.Name], sources) }
	f := finding{Finding: inspect.Finding{Kind: inspect.Livelock, Culprits: sources}, affected: spoilt, doubt: "the loop may have another way out, or the value may be meant"}
	f.describe = func(f *finding) {
		var values []inspect.NotFinite
		first := a.At(slices.Concat(sources, spoilt)[0].First)
		for r := range a.Among(spoilt) {
			for _, v := range badValues(r) {
				if holders[v.Name][0].First == r.Number && len(values) < mostLines {
					values = append(values, v)
				}
			}
		}
		// The program's own names say more than "the result".
		slices.SortStableFunc(values, func(x, y inspect.NotFinite) int {
			return cmp.Compare(fmt.Sprint(!isVariable(x)), fmt.Sprint(!isVariable(y)))
		})
		state := func(v inspect.NotFinite) string {
			return v.Name + map[bool]string{true: " is NaN", false: " is infinite"}[v.NaN]
		}
		shared := values[max(0, slices.IndexFunc(values, func(v inspect.NotFinite) bool { return !isLocal(v) }))]
		loop, pace := cmp.Or(a.At(holders[shared.Name][0].First).Profile.Loop, shared.Frame), ""
		if first.Trend.CallRate > 0 {
			pace = fmt.Sprintf(" at %s MPI calls a second", words.Count(int(max(first.Trend.CallRate, 1))))
		}
		f.Summary = fmt.Sprintf("%s round the loop%s%s, while %s.", words.Capital(words.Subject(spoilt, "goes", "go")), words.At(loop), pace, state(shared))
		if at := slices.IndexFunc(values, isLocal); at >= 0 && values[at] != shared {
			f.Summary += fmt.Sprintf(" It comes from %s, where %s.", sources.Phrase(), state(values[at]))
		}
		for _, v := range values {
			f.show(holders[v.Name][0].First, inspect.ProcessLayer, 0, "On %s, %s, in %s.", holders[v.Name].Phrase(), state(v), v.Frame.Name())
		}
		f.Origin, f.Sites = originOn(first.Party.Ranks, inspect.Stack{}, loop, ""), []inspect.Site{{Ranks: spoilt, Frame: shared.Frame}}
		f.Advice = "No comparison with NaN is true, so a test for convergence never passes. Find where the value first arises, as with feenableexcept or -ffpe-trap=invalid, and give the loop a limit."
	}
	a.report(f)
}
