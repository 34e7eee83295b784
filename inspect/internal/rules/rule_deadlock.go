package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// deadlocks reports the cycles of the wait-for graph that nothing more particular explains.
func deadlocks(a *analysis) {
	var found []finding
	for _, cycle := range a.Cycles {
		f := finding{Finding: inspect.Finding{Kind: inspect.Deadlock, Culprits: cycle}, affected: cycle}
		f.describe = func(f *finding) {
			f.Summary = words.Capital(words.Subject(cycle, "waits for itself", "wait for each other"))
			switch sites := a.sites(cycle); {
			case !coverAll(sites, cycle):
			case len(sites) == 1:
				f.Summary += " in " + sites[0].Call + words.At(sites[0].Frame)
			case len(sites) == 2:
				f.Summary += fmt.Sprintf(", in %s%s and %s%s", sites[0].Call, words.At(sites[0].Frame), sites[1].Call, words.At(sites[1].Frame))
			}
			f.Summary += "."
			f.Advice = a.deadlockAdvice(cycle)
			if loose := a.Select(func(r *waits.Rank) bool {
				return cycle.Contains(r.Number) && slices.ContainsFunc(r.Waits, isGuessed)
			}); len(loose) > 0 {
				f.Summary = strings.Replace(f.Summary, " wait for each other", " seem to wait for each other", 1)
				f.say("Whom %s for cannot be seen without the probe, so this is a guess.", words.Subject(loose, "waits", "wait"))
				f.Advice = "Compare the peer, tag and communicator of each of these calls with those of its counterpart."
			} else if ring := a.ring(cycle); len(ring) > 2 {
				f.say("The cycle: %s.", strings.Join(ring, " -> "))
			}
			f.Origin = a.oddOneOut(cycle)
			for r := range a.Among(cycle) {
				if cause, has := causeOf(r); has && f.Cause == nil && r.Position().Call == "" {
					f.Advice = "Each of these waits needs the other to end first. Change their order."
					a.lead(f, r, leadOf(r), cause)
				}
			}
			a.describeAstray(f, cycle)
			a.describeOtherSource(f, cycle)
			a.describeWaits(f, cycle)
		}
		found = append(found, f)
	}
	a.report(found...)
}

// describeOtherSource points out a message that a receive would take, were its source another.
func (a *analysis) describeOtherSource(f *finding, cycle inspect.RankSet) {
	for r := range a.Among(cycle) {
		for _, c := range callsOf(r) {
			for _, b := range c.Inbox(r.Number).Backlogs {
				if b.Count > b.Takers && !c.IsRoutine(r.Number, b.Envelope) && slices.ContainsFunc(c.Blockers, func(n mpi.Need) bool {
					q := n.Request
					return q != nil && q.Op == inspect.Recv && q.Comm == b.Comm && q.Tag == b.Tag && q.Peer != b.From && !c.IsRoutine(r.Number, mpi.PatternOf(q))
				}) {
					f.show(r.Number, inspect.MPILayer, 0, "Rank %d has a message with tag %d waiting, but from rank %d, which its receive does not name.", r.Number, b.Tag, b.From)
					return
				}
			}
		}
	}
}

// oddOneOut is the line of those in a cycle that have the least company in the job, if some have.
func (a *analysis) oddOneOut(cycle inspect.RankSet) *inspect.OwnLine {
	sites := a.sites(cycle)
	if len(sites) < 2 {
		return nil
	}
	least := slices.MinFunc(sites, func(x, y inspect.Site) int { return a.company(x.Frame) - a.company(y.Frame) })
	r := a.At(least.Ranks[0].First)
	return originAt(least.Ranks, r, leadOf(r))
}

// ring follows the waits from the first rank of a cycle until they come round.
func (a *analysis) ring(cycle inspect.RankSet) []string {
	const longest = 12
	var path []int
	first := cycle[0].First
	rank, seen := first, make([]int32, cycle[len(cycle)-1].Last-first+1)
	for ; seen[rank-first] == 0; rank = a.nextIn(cycle, rank) {
		path = append(path, rank)
		seen[rank-first] = int32(len(path))
	}
	path = append(path[seen[rank-first]-1:], rank)
	var names []string
	for i, member := range path {
		if len(path) <= longest || i < longest/2 || i >= len(path)-2 {
			names = append(names, strconv.Itoa(member))
		} else if i == longest/2 {
			names = append(names, "...")
		}
	}
	return names
}

func (a *analysis) nextIn(cycle inspect.RankSet, rank int) int {
	for _, w := range a.At(rank).Waits {
		for _, p := range w.Blockers() {
			for other := range p.Ranks.All() {
				if other != rank && cycle.Contains(other) {
					return other
				}
			}
		}
	}
	return rank
}

func (a *analysis) deadlockAdvice(cycle inspect.RankSet) string {
	ops, latest := map[inspect.Op]bool{}, inspect.Op("")
	for r := range a.Among(cycle) {
		for n := range blockersOf(r) {
			if n.Request != nil && n.Request.Op != latest {
				ops[n.Request.Op], latest = true, n.Request.Op
			}
		}
	}
	switch {
	case cycle.Len() == 1 && (ops[inspect.Recv] || ops[inspect.Probe] || ops[inspect.Send]):
		return "Check the peer, which counts within its communicator, and the bounds of the loop that gives it. To send to itself, a rank needs MPI_Sendrecv or a non-blocking call."
	case len(ops) == 0:
		return "Every rank waits for a message before it sends its own. Let one of them send first."
	case ops[inspect.WindowLock]:
		return "Take window locks in the same order on every rank, and release them before waiting for another rank."
	case ops[inspect.WindowStart] || ops[inspect.WindowWait]:
		return "Call MPI_Win_post before MPI_Win_start, and MPI_Win_complete before MPI_Win_wait."
	case ops[inspect.Collective]:
		return "Finish the point-to-point exchange on both sides before either enters the collective. Check that all ranks make the same number of exchanges."
	case ops[inspect.Send] && len(ops) == 1:
		return "Every rank sends before it receives, which works only while MPI buffers the message, and never for a synchronous send. Use MPI_Sendrecv, or post the receives first with MPI_Irecv."
	case ops[inspect.Send]:
		return "Some ranks wait to send, and others to receive something else. Compare the order, peers and tags of the calls on both sides."
	}
	return "Every rank waits for a message before it sends its own. Use MPI_Sendrecv or non-blocking calls, or let one rank send first."
}
