package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
)

// deadlocks reports the cycles of the wait-for graph that nothing more particular explains.
func deadlocks(a *analysis) {
	var found []finding
	for _, cycle := range a.cycles {
		f := finding{Finding: inspect.Finding{Kind: inspect.Deadlock, Culprits: cycle}, witnesses: cycle}
		f.describe = func(f *finding) {
			f.Summary = capital(subject(cycle, "waits for itself", "wait for each other"))
			if sites := a.sites(cycle); len(sites) == 1 {
				f.Summary += " in " + sites[0].Call + at(sites[0].Frame)
			} else if len(sites) == 2 {
				f.Summary += fmt.Sprintf(", in %s%s and %s%s", sites[0].Call, at(sites[0].Frame), sites[1].Call, at(sites[1].Frame))
			}
			f.Summary += "."
			f.Advice = a.deadlockAdvice(cycle)
			if loose := a.where(func(r *rankState) bool {
				return cycle.Contains(r.Rank.Rank) && slices.ContainsFunc(r.waits, (*wait).isLoose)
			}); len(loose) > 0 {
				f.Summary = strings.Replace(f.Summary, " wait for each other", " seem to wait for each other", 1)
				f.say("Whom %s for cannot be seen without the probe, so this is a guess.", subject(loose, "waits", "wait"))
				f.Advice = "Compare the peer, tag and communicator of each of these calls with those of its counterpart."
			} else if ring := a.ring(cycle); len(ring) > 2 {
				f.say("The cycle: %s.", strings.Join(ring, " -> "))
			}
			a.describeAstray(f, cycle)
			a.describeWaits(f, cycle)
		}
		found = append(found, f)
	}
	a.report(found...)
}

// ring follows the waits from the first rank of a cycle until they come round.
func (a *analysis) ring(cycle inspect.RankSet) []string {
	const longest = 12
	var path []int
	seen := map[int]int{}
	rank := cycle[0].First
	for ; seen[rank] == 0; rank = a.nextIn(cycle, rank) {
		path = append(path, rank)
		seen[rank] = len(path)
	}
	var names []string
	for _, member := range append(path[seen[rank]-1:], rank) {
		names = append(names, strconv.Itoa(member))
	}
	if len(names) > longest {
		return slices.Concat(names[:longest/2], []string{"..."}, names[len(names)-2:])
	}
	return names
}

func (a *analysis) nextIn(cycle inspect.RankSet, rank int) int {
	for _, w := range a.ranks[rank].waits {
		for _, n := range w.blockers {
			for other := range n.on.ranks.All() {
				if other != rank && cycle.Contains(other) {
					return other
				}
			}
		}
	}
	return rank
}

func (a *analysis) deadlockAdvice(cycle inspect.RankSet) string {
	ops := map[inspect.Op]bool{}
	for rank := range cycle.All() {
		for _, w := range a.ranks[rank].waits {
			for _, n := range w.blockers {
				if n.request != nil {
					ops[n.request.Op] = true
				}
			}
		}
	}
	switch {
	case len(ops) == 0:
		return "Every rank waits for a message before it sends its own. Let one of them send first."
	case ops[inspect.WindowLock]:
		return "Take window locks in the same order on every rank, and release them before waiting for another rank."
	case ops[inspect.WindowStart] || ops[inspect.WindowWait]:
		return "Call MPI_Win_post before MPI_Win_start, and MPI_Win_complete before MPI_Win_wait."
	case ops[inspect.Collective]:
		return "Finish the point-to-point exchange on both sides before either enters the collective, or make it non-blocking."
	case ops[inspect.Send] && len(ops) == 1:
		return "Every rank sends before it receives, which works only while MPI buffers the message. Use MPI_Sendrecv, or post the receives first with MPI_Irecv."
	}
	return "Every rank waits for a message before it sends its own. Use MPI_Sendrecv or non-blocking calls, or let one rank send first."
}
