package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
)

// cqWait is a thread that sleeps on the channels of some CQs, or that keeps polling them.
type cqWait struct {
	rank   *rankState
	thread *inspect.Thread
	cqs    []*inspect.CQ
	call   string
	since  inspect.Stamp
	polls  bool
	// holdsRank means that no other thread of the program is at work.
	holdsRank bool
	missed    []missedCompletion

	peers    inspect.RankSet // those that could end it
	moving   bool            // a message to or from it is under way
	external string          // how it may end without any rank's doing
}

func (a *analysis) readVerbsWaits() {
	a.verbs.onCQs = map[int][]*cqWait{}
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if !r.halted() || !r.traced() {
			continue
		}
		for i := range r.Threads {
			if w := cmp.Or(sleepOnCQs(r, &r.Threads[i]), pollOfCQs(r, &r.Threads[i])); w != nil {
				a.verbs.onCQs[rank] = append(a.verbs.onCQs[rank], w)
			}
		}
	}
	for rank := range a.ranks {
		for _, w := range a.verbs.onCQs[rank] {
			a.findSources(w)
			w.missed = a.missedCompletions(w)
			w.holdsRank = !w.thread.InCall() && a.isProgramThread(w.thread) && a.allThreadsWait(w.rank)
			if w.holdsRank && len(w.missed) == 0 && len(w.peers) > 0 {
				w.rank.waits = append(w.rank.waits, a.joinGraph(w))
			}
		}
	}
}

func sleepOnCQs(r *rankState, t *inspect.Thread) *cqWait {
	var descriptors []inspect.Descriptor
	if t.Syscall != nil {
		descriptors = t.Syscall.Descriptors
	}
	w := cqWait{rank: r, thread: t}
	for i := range r.Verbs.CQs {
		cq := &r.Verbs.CQs[i]
		switch {
		case slices.Contains(cq.Sleepers, t.TID):
			w.call = "ibv_get_cq_event"
		case cq.HasChannel && slices.ContainsFunc(descriptors, func(d inspect.Descriptor) bool { return d.FD == cq.Channel }):
			w.call = t.Syscall.Name
		default:
			continue
		}
		if w.cqs = append(w.cqs, cq); len(cq.Recent) > 0 {
			w.since = max(w.since, cq.Recent[len(cq.Recent)-1].At)
		}
	}
	if len(w.cqs) == 0 || t.Trend.InState == 0 && r.Age(w.since) < longCall {
		return nil
	}
	other := slices.IndexFunc(descriptors, func(d inspect.Descriptor) bool {
		return !slices.ContainsFunc(w.cqs, func(cq *inspect.CQ) bool { return cq.Channel == d.FD })
	})
	switch {
	case t.Trend.InState == 0 || w.call != "ibv_get_cq_event" && !t.Syscall.Forever:
		w.external = fmt.Sprintf("rank %d's %s may end without an event", r.Rank.Rank, w.call)
	case t.Syscall != nil && t.Syscall.Omitted > 0:
		w.external = fmt.Sprintf("rank %d's %s waits for more descriptors than are listed", r.Rank.Rank, w.call)
	case other >= 0:
		w.external = fmt.Sprintf("rank %d's %s also waits for fd %d, %s", r.Rank.Rank, w.call, descriptors[other].FD, descriptors[other].Target)
	}
	return new(w)
}

// pollOfCQs leaves out the polls of an MPI library, which are its calls' own waits.
func pollOfCQs(r *rankState, t *inspect.Thread) *cqWait {
	if !t.Trend.Ran || !t.Trend.Unchanged || t.InCall() {
		return nil
	}
	var cqs []*inspect.CQ
	for i := range r.Verbs.CQs {
		cq := &r.Verbs.CQs[i]
		if len(cq.Recent) == 0 {
			continue
		}
		last := cq.Recent[len(cq.Recent)-1]
		if last.Kind == inspect.CQPoll && last.Thread == t.TID && r.Age(last.At) < min(r.Trend.Quiet, longCall) &&
			(!r.observed() || last.Site.Origin() == inspect.ProgramCode) {
			cqs = append(cqs, cq)
		}
	}
	if cqs == nil {
		return nil
	}
	return &cqWait{rank: r, thread: t, cqs: cqs, call: "ibv_poll_cq", polls: true, since: r.Now - inspect.Stamp(r.Trend.Quiet.Milliseconds())}
}

func (a *analysis) allThreadsWait(r *rankState) bool {
	for i := range r.Threads {
		t := &r.Threads[i]
		if (i == 0 || a.isProgramThread(t)) && !t.InCall() && t.Trend.InState == 0 &&
			!slices.ContainsFunc(a.verbs.onCQs[r.Rank.Rank], func(w *cqWait) bool { return w.thread == t }) {
			return false
		}
	}
	return true
}

func (w *cqWait) cq(id uint64) *inspect.CQ {
	if at := slices.IndexFunc(w.cqs, func(cq *inspect.CQ) bool { return cq.ID == id }); at >= 0 {
		return w.cqs[at]
	}
	return nil
}

func (w *cqWait) mayEnd(format string, args ...any) {
	if w.external == "" {
		w.external = fmt.Sprintf(format, args...)
	}
}

// findSources follows the QPs that complete on the CQs to the ranks at their other ends.
func (a *analysis) findSources(w *cqWait) {
	rank, v := w.rank.Rank.Rank, w.rank.Verbs
	if v.Omitted.QPs+v.Omitted.CQs+v.Untracked.QPs+v.Untracked.CQs > 0 {
		w.mayEnd("not all the QPs and CQs of rank %d are known", rank)
	}
	for _, cq := range w.cqs {
		if cq.Unobserved != "" || cq.Site.Origin() == inspect.TransportCode || cq.EventQueued != nil && *cq.EventQueued {
			w.mayEnd("CQ %d of rank %d may get an event that no rank's program causes", cq.ID, rank)
		}
	}
	var peers []int
	for i := range v.QPs {
		end := qpEnd{w.rank, &v.QPs[i]}
		receives, sends := w.cq(end.RecvCQ) != nil && end.mayReceive(), w.cq(end.SendCQ) != nil && end.Sends.Outstanding > 0
		if end.Unobserved != "" && (end.SendCQ == 0 || w.cq(end.SendCQ) != nil || w.cq(end.RecvCQ) != nil) {
			w.mayEnd("the traffic of %s is unobserved", end.fullName())
		}
		if !receives && !sends {
			continue
		}
		peer, found := a.peerOf(end)
		if !found {
			w.mayEnd("%s may hear from a peer that is not among the ranks that were seen", end.fullName())
			continue
		}
		moving := receives && a.underWay(peer, end) || sends && (a.underWay(end, peer) || a.awaitsAck(end, w.cq(end.SendCQ)))
		if moving {
			w.moving = true
			w.mayEnd("a message on %s may still arrive", end.fullName())
		}
		if receives || moving || end.Sends.Signalled > 0 {
			peers = append(peers, peer.rank.Rank.Rank)
		}
	}
	w.peers = inspect.NewRankSet(peers...)
}

// joinGraph gives the wait the form of an MPI call's, so that every other rule can follow it.
func (a *analysis) joinGraph(w *cqWait) *wait {
	thread := *w.thread
	thread.Call = &inspect.Call{Name: w.call + " on " + cqNames(w.cqs), Site: a.Where(w.rank.Rank, w.thread).Site, Since: w.since, Waits: inspect.WaitsForAny}
	thread.Trend.Ran = false // it turns no MPI progress engine
	n := need{strength: firm, on: &target{ranks: w.peers, any: true}}
	if w.peers.Len() == 1 {
		n.on = a.one(w.peers[0].First)
	}
	if w.polls || w.external != "" {
		n.strength = moving
	}
	joined := &wait{rank: w.rank, thread: &thread, any: true, needs: []need{n}}
	joined.chooseBlockers()
	return joined
}

func cqNames(cqs []*inspect.CQ) string {
	var ids []string
	for _, cq := range cqs[:min(len(cqs), mostLines)] {
		ids = append(ids, fmt.Sprint(cq.ID))
	}
	return "CQ " + strings.Join(ids, ",")
}

func (a *analysis) proveCQWait(p *proof, n node, w *cqWait) {
	switch {
	case w.external != "":
		p.doubtf(n, "%s", w.external)
	case len(w.missed) > 0 && w.missed[0].doubt != "":
		// Otherwise the waits behind it would be a proven deadlock, and would be told first.
		p.doubtf(n, "%s", w.missed[0].doubt)
	default:
		a.awaitVerbsOf(p, n, w.peers.Union(inspect.NewRankSet(w.rank.Rank.Rank)))
	}
}
