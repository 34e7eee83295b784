package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/divergence"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// divergences finds the collective that some ranks made once too often, or left out, before the hang.
func divergences(a *analysis) {
	hung := a.Select(func(r *waits.Rank) bool { return r.Party.Doomed() && !r.Finished() && len(r.Waits) > 0 })
	for _, c := range a.collectives() {
		if len(c.Variants) > 1 && len(c.Absent) == 0 {
			hung = hung.Union(c.Inside.Ranks)
		}
	}
	if len(hung) == 0 {
		return
	}
	var found []finding
	for _, id := range a.commsOf(hung) {
		if f, is := a.divergenceOn(id, a.historiesOn(id)); is {
			f.affected = hung.Intersect(a.Comms[id].Members)
			found = append(found, f)
		}
	}
	a.report(found...)
}

// commsOf lists the communicators on which some ranks have counted collectives, those that they wait on first.
func (a *analysis) commsOf(ranks inspect.RankSet) (ids []inspect.CommID) {
	listed := map[inspect.CommID]bool{}
	list := func(id inspect.CommID) {
		if comm := a.Comms[id]; !listed[id] && !comm.Foreign && comm.Kind != inspect.Intercomm && comm.Members.Len() > 1 {
			ids = append(ids, id)
		}
		listed[id] = true
	}
	for _, c := range a.collectives() {
		list(c.Comm)
	}
	for r := range a.Among(ranks) {
		for i := 0; r.HasLedger() && i < len(r.MPI.Comms); i++ {
			list(r.MPI.Comms[i].ID)
		}
	}
	return ids
}

// alike is the ranks that have made the same collectives.
type alike struct {
	ranks []int
	*divergence.History
}

// historiesOn groups the members of a communicator, the largest group first.
func (a *analysis) historiesOn(id inspect.CommID) (groups []*alike) {
	const mostGroups = 64
	for r := range a.Among(a.Comms[id].Members) {
		state := r.CommState(id)
		if state == nil || len(state.Callers) == 0 || len(state.Recent) == 0 {
			continue
		}
		at := slices.IndexFunc(groups, func(g *alike) bool { return slices.Equal(a.At(g.ranks[0]).CommState(id).Callers, state.Callers) })
		if at >= 0 {
			groups[at].ranks = append(groups[at].ranks, r.Number)
			continue
		}
		h := &divergence.History{Callers: map[divergence.Place]inspect.Caller{}, Entered: state.Entered}
		for _, c := range state.Callers {
			h.Add(a.callPlace(c.Stack, c.Call), c)
		}
		for _, c := range state.Recent {
			h.Recent = append(h.Recent, a.callPlace(c.Stack, c.Call))
		}
		if groups = append(groups, &alike{[]int{r.Number}, h}); len(groups) > mostGroups {
			return nil
		}
	}
	slices.SortStableFunc(groups, func(x, y *alike) int { return len(y.ranks) - len(x.ranks) })
	return groups
}

// callPlace is what makes two ranks' collectives the same call.
func (a *analysis) callPlace(stack inspect.StackID, call string) divergence.Place {
	if _, known := a.ownParts[stack]; !known {
		a.ownParts[stack] = a.ownPart(stack)
	}
	return divergence.Place{Frames: a.ownParts[stack], Call: call}
}

// ownPart identifies the user's frames of a stack, or all of them where none is the user's.
func (a *analysis) ownPart(id inspect.StackID) inspect.StackID {
	own := ownFrames(a.Stacks[id])
	if len(own) == 0 {
		return id
	}
	return inspect.Stack{Frames: own}.ID()
}

func (a *analysis) divergenceOn(comm inspect.CommID, groups []*alike) (finding, bool) {
	if len(groups) < 2 {
		return finding{}, false
	}
	var histories []*divergence.History
	for _, g := range groups {
		histories = append(histories, g.History)
	}
	rotating := divergence.Rotating(histories)
	usual := groups[0].Without(rotating)
	var first divergence.Parting
	var parted, all inspect.RankSet
	var example *alike
	for _, g := range groups {
		ranks := inspect.NewRankSet(g.ranks...)
		all = all.Union(ranks)
		switch p, is := divergence.Find(g.Without(rotating), usual); {
		case !is:
		case example != nil && p.Place == first.Place && p.Extra*first.Extra > 0:
			parted = parted.Union(ranks)
		case example == nil || p.When < first.When:
			first, parted, example = p, ranks, g
		}
	}
	if example == nil {
		return finding{}, false
	}
	own, others, rest := example.Callers[first.Place], groups[0].Callers[first.Place], all.Without(parted)
	// On a tie the extra call is told, since that has a line on the rank that made it.
	if more := parted.Len() - rest.Len(); more > 0 || more == 0 && first.Extra < 0 {
		parted, rest, own, others, first.Extra = rest, parted, others, own, -first.Extra
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.CollectiveMismatch, Culprits: parted, Advice: collectiveAdvice}}
	if parted.Len() == rest.Len() {
		f.Culprits = all
	}
	f.describe = func(f *finding) {
		stack := a.apart(cmp.Or(own.Stack, others.Stack), slices.Concat(slices.Collect(maps.Values(example.Callers)), slices.Collect(maps.Values(groups[0].Callers))))
		a.describeParting(f, comm, first, stack, parted, rest, own, others)
	}
	return f, true
}

// apart returns a stack in which the user's innermost frames are taken for a library's, as far as other
// callers share them. The line to open is then the call of a common helper, and not the helper's own.
func (a *analysis) apart(id inspect.StackID, callers []inspect.Caller) inspect.Stack {
	own, shared := ownFrames(a.Stacks[id]), 0
	for _, c := range callers {
		other, same := ownFrames(a.Stacks[c.Stack]), 0
		for same < min(len(own), len(other)) && own[same] == other[same] {
			same++
		}
		if same < len(own) {
			shared = max(shared, same)
		}
	}
	frames := slices.Clone(a.Stacks[id].Frames)
	for i := 0; shared > 0; i++ {
		if frames[i].Line > 0 && frames[i].IsOwn() {
			frames[i].Owner, shared = inspect.OwnerLibrary, shared-1
		}
	}
	return inspect.Stack{Frames: frames}
}

func (a *analysis) describeParting(f *finding, comm inspect.CommID, p divergence.Parting, stack inspect.Stack, parted, rest inspect.RankSet, own, others inspect.Caller) {
	_, site := stack.MPICall()
	call, makers := p.Call, parted
	if p.Extra < 0 {
		makers = rest
	}
	if f.Origin = originOn(parted, stack, site, p.Call); f.Origin != nil {
		f.Origin.Skipped, call = p.Extra < 0, f.Origin.API
	}
	what := call + words.At(site)
	switch {
	case others.Count == 0:
		f.Summary = fmt.Sprintf("%s called %s, and %s did not.", words.Capital(parted.Phrase()), what, rest.Phrase())
	case own.Count == 0:
		f.Summary = fmt.Sprintf("%s left out %s, which %s called.", words.Capital(parted.Phrase()), what, rest.Phrase())
	default:
		f.Summary = fmt.Sprintf("%s called %s %s often than %s.", words.Capital(parted.Phrase()), what, map[bool]string{true: "more", false: "less"}[p.Extra > 0], rest.Phrase())
	}
	f.Summary += " The collectives after that paired up wrongly, so the hang shows later."
	f.Sites = append([]inspect.Site{{Ranks: makers, Call: p.Call, Frame: site}}, a.sites(f.affected)...)
	since := ""
	if own.Count == 0 || others.Count == 0 { // otherwise any of the calls may have been the odd one
		since = fmt.Sprintf(" They had parted by collective number %d.", p.When)
	}
	f.show(parted[0].First, inspect.MPILayer, 0, "From there %s made %s on %s, and %s made %s.%s",
		parted.Phrase(), words.Plural(own.Count, p.Call+" call"), a.CommName(comm), rest.Phrase(), words.Count(others.Count), since)
	a.describeGroups(f, parted.Union(rest).Without(f.affected))
	a.describeWaits(f, f.affected)
}
