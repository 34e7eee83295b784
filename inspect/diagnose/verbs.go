package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// verbsWaits is what the analysis has worked out about RDMA.
type verbsWaits struct {
	onCQs   map[int][]*cqWait // by rank
	ends    map[connection]qpEnd
	ports   map[string][]inspect.Port // by host
	senders map[int]node              // by rank, in the proof
}

// verbsFaults runs the rules beneath MPI, cause before effect: a rank that misses a wake-up also
// stops posting receives.
func verbsFaults(a *analysis) {
	uninterruptibleSleeps(a)
	unackedEvents(a)
	exhaustedRegistrations(a)
	qpErrors(a)
	lostWakeups(a)
	unreadyReceivers(a)
}

// verbsNotes adds what RDMA has to say to the findings of other rules.
func verbsNotes(a *analysis) {
	stalledConnections(a)
	destroysBehindLocks(a)
	overlappingRegistrations(a)
}

// halted reports whether the rank is alive, is free to run, and has completed nothing.
func (r *rankState) halted() bool {
	return r.Rank != nil && !r.dead() && !r.stopped() && !r.Held && !r.Trend.Progressed
}

// traced reports whether the probe follows the rank's use of verbs.
func (r *rankState) traced() bool { return r.Rank != nil && r.Verbs != nil && !r.Verbs.KernelOnly }

// waitsBelowMPI reports whether the rank waits, and not for a call that some peer has yet to make.
func (a *analysis) waitsBelowMPI(r *rankState) bool {
	switch {
	case !r.halted():
		return false
	case slices.ContainsFunc(a.verbs.onCQs[r.Rank.Rank], func(w *cqWait) bool { return w.holdsRank }):
		return true
	case r.observed() && len(r.waits) > 0:
		return slices.ContainsFunc(r.waits, func(w *wait) bool { return len(w.blockers) == 0 && !w.final })
	}
	return a.waited(r) && a.Position(r.Rank).Call != "MPI_Finalize"
}

// fault is one rank's share of a finding.
type fault struct {
	rank  *rankState
	class string // the faults of one class make one finding, in the words of the first
	site  inspect.Frame
	// partners are further culprits, and witnesses are further ranks that it holds up directly.
	partners, witnesses inspect.RankSet
	doubt               string
	certain             bool // whatever the other ranks and threads do
	remedies            []inspect.Remedy
	describe            func(*finding)
}

func (a *analysis) reportFaults(kind inspect.Kind, faults []fault) {
	type key struct {
		class  string
		proven bool
	}
	var findings []finding
	index := map[key]int{}
	for _, one := range faults {
		if one.rank.finished() && !one.certain {
			one.doubt = cmp.Or(one.doubt, "the rank is done with MPI, so what else it waits for is not modelled")
		}
		k := key{one.class, one.certain || one.doubt == "" && one.rank.doubt == nil}
		if _, seen := index[k]; !seen {
			index[k], findings = len(findings), append(findings, a.findingOf(kind, one))
		}
		f, self := &findings[index[k]], inspect.NewRankSet(one.rank.Rank.Rank)
		f.Culprits, f.witnesses = append(append(f.Culprits, self...), one.partners...), append(append(f.witnesses, self...), one.witnesses...)
		f.Remedies = append(f.Remedies, one.remedies...)
	}
	for i := range findings {
		findings[i].Culprits, findings[i].witnesses = findings[i].Culprits.Union(nil), findings[i].witnesses.Union(nil)
	}
	a.report(findings...)
}

func (a *analysis) findingOf(kind inspect.Kind, first fault) finding {
	self := inspect.NewRankSet(first.rank.Rank.Rank)
	return finding{Finding: inspect.Finding{Kind: kind, Proven: first.certain}, doubt: first.doubt, describe: func(f *finding) {
		first.describe(f)
		if others := f.Culprits.Without(self.Union(first.partners)); len(others) > 0 {
			f.say("It is the same on %s.", others.Phrase())
		}
		if first.site.Line > 0 {
			f.Sites = append([]inspect.Site{{Ranks: self, Frame: first.site}}, append(f.Sites, a.sites(first.partners)...)...)
		}
	}}
}

// proveVerbsWait models a thread that is blocked in verbs, and reports whether it is one.
func (a *analysis) proveVerbsWait(p *proof, n node, r *rankState, t *inspect.Thread) bool {
	if !r.traced() {
		return false
	}
	if call := blockedDestroy(r, t); call != nil {
		if doubt := a.mayAck(r, *call); doubt != "" {
			p.doubtf(n, "%s", doubt)
		} else {
			p.await(n, true)
		}
		return true
	}
	if call := heldRegistration(r, t); call != nil {
		a.proveHeldRegistration(p, n, r, call)
		return true
	}
	for _, w := range a.verbs.onCQs[r.Rank.Rank] {
		// Inside MPI, a rightful sleep is the MPI call's own wait.
		if w.thread == t && !w.polls && (len(w.missed) > 0 || !t.InCall()) {
			a.proveCQWait(p, n, w)
			return true
		}
	}
	return false
}

// awaitVerbsOf makes a node wait until any of the ranks may make a verbs call.
func (a *analysis) awaitVerbsOf(p *proof, n node, ranks inspect.RankSet) {
	if a.verbs.senders == nil {
		a.verbs.senders = map[int]node{}
	}
	var nodes []node
	for rank := range ranks.All() {
		if a.verbs.senders[rank] == 0 {
			a.verbs.senders[rank] = a.mayUseVerbs(p, &a.ranks[rank])
		}
		nodes = append(nodes, a.verbs.senders[rank])
	}
	p.await(n, true, nodes...)
}

// mayUseVerbs is wider than a rank's own node: MPI's thread level and MPI_Finalize forbid no verb.
func (a *analysis) mayUseVerbs(p *proof, r *rankState) node {
	rank := r.Rank.Rank
	for i := range r.Threads {
		t, doubt := &r.Threads[i], ""
		switch {
		case r.dead() || r.stopped() || i > 0 && t.Sequence == 0 && !a.isProgramThread(t):
		case r.finished() && !a.restsInFinalize(r, t):
			doubt = fmt.Sprintf("rank %d is done with MPI, but may still use verbs", rank)
		case !r.finished() && !a.mayCallMPI(r, t):
			doubt = fmt.Sprintf("thread %d of rank %d may still use verbs", t.TID, rank)
		}
		if doubt != "" {
			return p.doubtf(p.add(), "%s", doubt)
		}
	}
	return rankNode(rank)
}

// restsInFinalize reports whether MPI_Finalize keeps a thread, and not in a callback of the program's.
func (a *analysis) restsInFinalize(r *rankState, t *inspect.Thread) bool {
	frames := a.Stacks[t.Stack].Frames
	inner := slices.IndexFunc(frames, func(f inspect.Frame) bool { return f.Origin() == inspect.ProgramCode || f.Origin() == inspect.MPICode })
	return r.MPI.Phase == inspect.Finalizing && t.InCall() && r.Age(t.Call.Since) >= longCall && inner >= 0 && frames[inner].Origin() == inspect.MPICode
}

// amend replaces a reported finding with one that has more evidence, and keeps its doubt last.
func (a *analysis) amend(i int, f finding) {
	if last := len(a.findings[i].Evidence) - 1; !f.Proven && last >= 0 {
		f.Evidence = slices.Concat(f.Evidence[:last], f.Evidence[last+1:], f.Evidence[last:last+1])
	}
	a.findings[i] = f.Finding
}
