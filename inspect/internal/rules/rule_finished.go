package rules

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

const finishedAdvice = "One side makes a call that the other skips. Look for an early exit, an error path, or a loop count that differs between them."

// finishedPeers finds waits for ranks that are in MPI_Finalize, or beyond it.
func finishedPeers(a *analysis) {
	var waiters []int
	var culprits inspect.RankSet
	passed := map[*waitgraph.Party]bool{}
	for r := range a.Seen() {
		if a.explained[r.Number] == proven {
			continue
		}
		for _, t := range a.awaitsFinished(r) {
			waiters = append(waiters, r.Number)
			if passed[t] {
				continue
			}
			passed[t] = true
			for member := range t.Ranks.All() {
				if a.At(member).Finished() {
					culprits = append(culprits, inspect.Span{First: member, Last: member})
				}
			}
		}
	}
	if culprits = culprits.Union(nil); len(culprits) == 0 {
		return
	}
	affected := inspect.NewRankSet(waiters...)
	if len(a.raisers(culprits)) == 0 && affected.Len() < culprits.Len() && a.onlyInCollectives(affected) {
		a.report(a.loneCollective(affected, culprits))
	} else {
		a.report(a.peerFinished(culprits, affected))
	}
}

// raisers returns those of some ranks whose scripts an exception has ended.
func (a *analysis) raisers(ranks inspect.RankSet) (raised inspect.RankSet) {
	for r := range a.Among(ranks) {
		if r.MPI != nil && r.MPI.Exception != nil {
			raised = waits.Extend(raised, r.Number)
		}
	}
	return raised
}

func (a *analysis) peerFinished(culprits, waiters inspect.RankSet) finding {
	f := finding{Finding: inspect.Finding{Kind: inspect.PeerFinished, Culprits: culprits}, affected: waiters}
	f.describe = func(f *finding) {
		first := a.At(culprits[0].First)
		places := a.sites(culprits)
		slices.SortStableFunc(places, func(x, y inspect.Site) int { return x.Ranks.Len() - y.Ranks.Len() }) // an early exit is the rarer line
		state := words.Agree(culprits, "is", "are") + " in MPI_Finalize"
		oneLine := len(places) == 1 && coverAll(places, culprits)
		if oneLine {
			state += words.At(places[0].Frame)
		}
		switch {
		case slices.ContainsFunc(slices.Collect(a.Among(culprits)), func(r *waits.Rank) bool { return r.Dead() != first.Dead() || r.Phase != first.Phase }):
			state = "have called MPI_Finalize"
		case first.Dead():
			state = words.Agree(culprits, "has", "have") + " exited"
		case first.Phase == inspect.Finalized:
			state = words.Agree(culprits, "is", "are") + " past MPI_Finalize"
		}
		f.Summary = fmt.Sprintf("%s %s, while %s for %s%s.", words.Capital(culprits.Phrase()), state,
			words.Subject(f.affected, "still waits", "still wait"), words.Agree(culprits, "it", "them"), a.placeOf(f.affected, waitingThread))
		if f.Sites = append(places, a.sites(f.affected)...); len(places) > 0 && !oneLine {
			a.describeGroups(f, culprits)
		}
		f.Advice = finishedAdvice
		if raised := a.raisers(culprits); len(raised) > 0 {
			a.describeException(f, raised)
		}
		a.describeAstray(f, f.affected)
		a.describeWaits(f, f.affected)
	}
	return f
}

func (a *analysis) onlyInCollectives(ranks inspect.RankSet) bool {
	for r := range a.Among(ranks) {
		needs := slices.Collect(blockersOf(r))
		if len(needs) == 0 || slices.ContainsFunc(needs, func(n mpi.Need) bool { return n.Collective == nil }) {
			return false
		}
	}
	return true
}

// loneCollective blames the few that wait in a collective, where most have finished without it.
func (a *analysis) loneCollective(few, finished inspect.RankSet) finding {
	f := finding{Finding: inspect.Finding{Kind: inspect.CollectiveMismatch, Culprits: few, Advice: collectiveAdvice}, affected: few}
	f.describe = func(f *finding) {
		first, where := a.At(few[0].First), "in collectives"
		if len(a.groups(few)) == 1 {
			where = waits.Whereabouts(first.Position(), first.Lead())
		}
		f.Summary = fmt.Sprintf("%s %s, while %s finished without that call.", words.Capital(words.Subject(few, "is", "are")), where, words.Subject(finished, "has", "have"))
		f.Sites = append(a.sites(few), a.sites(finished)...)
		a.describeWaits(f, few)
		a.describeGroups(f, finished)
	}
	return f
}

// describeException puts first what has ended the scripts of some ranks.
func (a *analysis) describeException(f *finding, raised inspect.RankSet) {
	e := a.At(raised[0].First).MPI.Exception
	f.Cause = &inspect.Cause{What: "exception", Detail: strings.TrimSuffix(e.Type+": "+e.Message, ": ")}
	_, site := a.Stacks[e.Stack].MPICall()
	f.Summary = fmt.Sprintf("%s raised %s%s, and nothing caught it. %s", words.Capital(raised.Phrase()), e.Type, words.At(site), f.Summary)
	f.Origin, f.Sites = originOn(raised, a.Stacks[e.Stack], site, ""), slices.Insert(f.Sites, 0, inspect.Site{Ranks: raised, Frame: site})
	f.show(raised[0].First, inspect.ProcessLayer, 0, "%s", f.Cause.Detail)
	f.Advice = `Mend what raised it. To have an uncaught exception end the job and not hang it, start the script with "python -m mpi4py".`
}
