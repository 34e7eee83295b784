package diagnose

import (
	"fmt"
	"regexp"
	"slices"

	"mpistuck/inspect"
)

// transportStalls finds requests that are matched and yet do not complete, while both sides poll.
func transportStalls(a *analysis) {
	var stalled []int
	var example *wait
	passed := map[*target]bool{}
	for rank := range a.ranks {
		for _, w := range a.ranks[rank].waits {
			if w.rank.explained != unexplained || len(w.blockers) > 0 || len(w.needsOf(opaque)) > 0 || !w.idle() {
				continue
			}
			for _, n := range w.needsOf(moving) {
				if n.request == nil || n.request.Call == "MPI_Intercomm_create" || !a.allIdle(n.on) {
					continue // MPI_Intercomm_create also waits for the rest of the other group, unseen
				}
				if stalled = append(stalled, rank); example == nil {
					example = w
				}
				if n.departed != nil && n.departed.ranks.Len() == 1 {
					stalled = append(stalled, n.departed.ranks[0].First)
				}
				if !passed[n.on] && (len(w.needs) == 1 || a.owesHalf(w, n)) {
					passed[n.on] = true
					stalled = slices.AppendSeq(stalled, n.on.ranks.All())
				}
			}
		}
	}
	if example == nil {
		return
	}
	culprits := inspect.NewRankSet(stalled...)
	f := finding{
		Finding:   inspect.Finding{Kind: inspect.TransportStall, Culprits: culprits},
		witnesses: culprits, doubt: "the transport may recover, or may only be very slow",
	}
	f.describe = func(f *finding) {
		f.Summary = fmt.Sprintf("The calls of %s match and the ranks poll, but nothing has moved for %s.", culprits.Phrase(), span(example.age()))
		a.describeWaits(f, culprits)
		if t := example.thread; t.Engine != nil {
			f.show(example.rank.Rank.Rank, inspect.ProgressLayer, uint64(t.TID), "On rank %d, %s makes %.0f turns a second, and none achieves anything.",
				example.rank.Rank.Rank, t.Engine.Name, t.Trend.TurnRate)
		}
		f.Advice = "The program's calls agree, so look below MPI: at the link and ports between these ranks, a firewall, or the transport's settings."
		if call := uncompared(example); call != nil {
			f.Advice = countsAdvice + " If they do, look below MPI, at the links between these ranks."
		}
	}
	// Within one node, a message that was never sent is far likelier than one that was lost.
	if call := uncompared(example); call != nil && a.onOneHost(a.Comms[call.Comm].Members) {
		f.Kind, f.doubt = inspect.CollectiveMismatch, "the counts of this call are not compared between ranks"
		f.describe = func(f *finding) {
			f.Summary = fmt.Sprintf("Every rank has entered %s%s, yet nothing has reached %s for %s: their counts most likely disagree.",
				call.Call, at(call.Site), culprits.Phrase(), span(example.age()))
			a.describeWaits(f, culprits)
			f.Advice = countsAdvice
		}
	}
	a.report(f)
}

const countsAdvice = "Check that each rank sends as much as its receiver expects. MPI may send no message at all for a count of 0."

// uncompared returns the collective of a wait, if its ranks each give counts of their own.
func uncompared(w *wait) *inspect.Request {
	for _, n := range w.needsOf(moving) {
		if r := n.request; r != nil && r.Op == inspect.Collective && r.Bytes < 0 && ownCounts.MatchString(r.Call) {
			return r
		}
	}
	return nil
}

var ownCounts = regexp.MustCompile(`(?i)gather|scatter|alltoall`)

func (a *analysis) onOneHost(ranks inspect.RankSet) bool {
	hosts := map[string]bool{}
	for rank := range a.world(ranks).All() {
		if a.ranks[rank].Rank == nil {
			return false
		}
		hosts[a.ranks[rank].Host] = true
	}
	return len(hosts) == 1
}

// allIdle reports whether every rank of a target sits in MPI with nothing to do.
func (a *analysis) allIdle(t *target) bool {
	return a.count(t, func(r *rankState) bool { return !slices.ContainsFunc(r.waits, (*wait).polls) }, &t.busy) == 0
}
