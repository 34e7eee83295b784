package rules

import (
	"fmt"
	"regexp"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// transportStalls finds requests that are matched and yet do not complete, while both sides poll.
func transportStalls(a *analysis) {
	var stalled []int
	var example *mpi.Call
	passed := map[*waitgraph.Party]bool{}
	for r := range a.Seen() {
		for _, c := range callsOf(r) {
			if a.explained[r.Number] != unexplained || len(c.Blockers) > 0 || len(c.In(mpi.Opaque)) > 0 || !c.Idle() {
				continue
			}
			for _, n := range c.In(mpi.Matched) {
				if n.Request == nil || n.Request.Call == "MPI_Intercomm_create" || !a.allIdle(n.On) {
					continue // MPI_Intercomm_create also waits for the rest of the other group, unseen
				}
				if stalled = append(stalled, r.Number); example == nil {
					example = c
				}
				if n.Departed != nil && n.Departed.Ranks.Len() == 1 {
					stalled = append(stalled, n.Departed.Ranks[0].First)
				}
				if !passed[n.On] && (len(c.Needs) == 1 || c.PeerOwesHalf(n)) {
					passed[n.On] = true
					stalled = slices.AppendSeq(stalled, n.On.Ranks.All())
				}
			}
		}
	}
	if example == nil {
		return
	}
	culprits := inspect.NewRankSet(stalled...)
	f := finding{
		Finding:  inspect.Finding{Kind: inspect.TransportStall, Culprits: culprits},
		affected: culprits, doubt: "the transport may recover, or may only be very slow",
	}
	f.describe = func(f *finding) {
		f.Summary = fmt.Sprintf("The calls of %s match and the ranks poll, but nothing has moved for %s.", culprits.Phrase(), words.Span(example.Age))
		a.describeWaits(f, culprits)
		if t := example.Thread; t.Engine != nil {
			f.show(example.Rank.Number, inspect.ProgressLayer, uint64(t.TID), "On rank %d, %s makes %.0f turns a second, and none achieves anything.",
				example.Rank.Number, t.Engine.Name, t.Trend.TurnRate)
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
				call.Call, words.At(call.Site), culprits.Phrase(), words.Span(example.Age))
			a.describeWaits(f, culprits)
			f.Advice = countsAdvice
		}
	}
	a.report(f)
}

const countsAdvice = "Check that each rank sends as much as its receiver expects. MPI may send no message at all for a count of 0."

// uncompared returns the collective of a wait, if its ranks each give counts of their own.
func uncompared(c *mpi.Call) *inspect.Request {
	for _, n := range c.In(mpi.Matched) {
		if r := n.Request; r != nil && r.Op == inspect.Collective && r.Bytes < 0 && ownCounts.MatchString(r.Call) {
			return r
		}
	}
	return nil
}

var ownCounts = regexp.MustCompile(`(?i)gather|scatter|alltoall`)

func (a *analysis) onOneHost(ranks inspect.RankSet) bool {
	hosts := map[string]bool{}
	for rank := range a.Within(ranks).All() {
		if a.At(rank).Rank == nil {
			return false
		}
		hosts[a.At(rank).Host] = true
	}
	return len(hosts) == 1
}

// allIdle reports whether every rank of a target sits in MPI with nothing to do.
func (a *analysis) allIdle(t *waitgraph.Party) bool {
	return a.Count(t, "busy", func(r *waits.Rank) bool { return !waits.Has(r, (*mpi.Call).Polls) }) == 0
}
