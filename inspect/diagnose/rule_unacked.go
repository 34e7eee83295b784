package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
)

var ackCalls = map[inspect.EventSource]string{
	inspect.CMEvent: "rdma_ack_cm_event", inspect.CompletionEvent: "ibv_ack_cq_events", inspect.AsyncEvent: "ibv_ack_async_event",
}

// unackedEvents finds a call that destroys an object, and waits for the ack of one of its events.
func unackedEvents(a *analysis) {
	var faults []fault
	var finalizing inspect.RankSet
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if !r.halted() || !r.traced() {
			continue
		}
		for i := range r.Threads {
			call := blockedDestroy(r, &r.Threads[i])
			if call == nil {
				continue
			}
			found := a.unackedEvent(r, *call)
			if r.finished() && finalizing == nil { // the graph has no edges between ranks in MPI_Finalize
				finalizing = a.where(func(r *rankState) bool { return slices.ContainsFunc(r.waits, func(w *wait) bool { return w.final }) })
				found.witnesses = finalizing
			}
			faults = append(faults, found)
		}
	}
	a.reportFaults(inspect.UnackedEvent, faults)
}

func verbsCallOf(r *rankState, t *inspect.Thread) *inspect.VerbsCall {
	if at := slices.IndexFunc(r.Verbs.Calls, func(call inspect.VerbsCall) bool { return call.Thread == t.TID }); at >= 0 {
		return &r.Verbs.Calls[at]
	}
	return nil
}

// blockedDestroy returns the call in which a thread has been waiting for acks, or nil.
func blockedDestroy(r *rankState, t *inspect.Thread) *inspect.VerbsCall {
	call := verbsCallOf(r, t)
	if call == nil || len(r.Verbs.Blockers(*call)) == 0 || t.State != inspect.Sleeping || t.Trend.InState == 0 && r.Age(call.Since) < longCall {
		return nil
	}
	return call
}

// mayAck says which thread could still ack for a blocked call. It is empty if none can.
func (a *analysis) mayAck(r *rankState, call inspect.VerbsCall) string {
	if !r.Trend.Known {
		return "a proof takes two samples"
	}
	if doubt := a.handlerDoubt(r); doubt != "" {
		return doubt
	}
	events := r.Verbs.Blockers(call)
	for i := range r.Threads {
		t := &r.Threads[i]
		took := slices.ContainsFunc(events, func(e inspect.Event) bool { return e.Thread == t.TID })
		if t.TID != call.Thread && (took || i == 0 || a.isProgramThread(t)) && !isPastAcking(r, t, call.Thread) {
			return fmt.Sprintf("thread %d of rank %d %s, and may yet ack", t.TID, r.Rank.Rank, a.doing(r, t))
		}
	}
	return ""
}

// isPastAcking holds for a thread that waits for the destroyer, or has gone back to sleep for the
// next event.
func isPastAcking(r *rankState, t *inspect.Thread, destroyer int) bool {
	for range r.Threads {
		lock := lockOf(t)
		if lock == nil || !t.Syscall.Forever {
			return t.Trend.InState > 0 && verbsCallOf(r, t) != nil && verbsCallOf(r, t).Destroys == ""
		}
		if t = r.Thread(lock.Owner); t == nil || t.TID == destroyer {
			return t != nil
		}
	}
	return false
}

func (a *analysis) unackedEvent(r *rankState, call inspect.VerbsCall) fault {
	rank, events, doubt := r.Rank.Rank, r.Verbs.Blockers(call), a.mayAck(r, call)
	first := events[0]
	return fault{
		rank: r, class: call.Name + first.Name, site: call.Site, doubt: doubt, certain: doubt == "",
		remedies: []inspect.Remedy{{Action: inspect.AckEvents, Rank: rank, Object: uint64(call.Thread)}},
		describe: func(f *finding) {
			f.Summary = fmt.Sprintf("Rank %d is blocked in %s%s, which waits for the ack of the %s event taken%s.", rank, call.Name, at(call.Site), first.Name, at(first.Site))
			a.describeDestroy(f, r, call)
			for _, e := range events[:min(len(events), mostLines)] {
				f.show(rank, inspect.RDMALayer, 0, "Thread %d took %s%s, %s, and has not called %s.",
					e.Thread, plural(int(e.Count), e.Name+" event"), at(e.Site), ago(r, e.Taken), ackCalls[e.Source])
			}
			if first.Site.Line > 0 {
				f.Sites = []inspect.Site{{Ranks: inspect.NewRankSet(rank), Frame: first.Site}}
			}
			f.Advice = fmt.Sprintf("Call %s for every event that was taken, on every path, before %s.", ackCalls[first.Source], call.Name)
		},
	}
}

func (a *analysis) describeDestroy(f *finding, r *rankState, call inspect.VerbsCall) {
	rank, within := r.Rank.Rank, ""
	if t := r.Thread(call.Thread); t != nil {
		if outer := cmp.Or(a.Where(r.Rank, t).Call, a.Stacks[t.Stack].CalledBackBy()); outer != "" {
			within = ", inside " + outer
		}
	}
	f.show(rank, inspect.StackLayer, uint64(call.Thread), "Thread %d has been in %s%s for %s%s.", call.Thread, call.Name, at(call.Site), span(r.Age(call.Since)), within)
	object := fmt.Sprintf("%s %d", call.Destroys, call.Object)
	for _, id := range r.Verbs.CMIDs {
		if call.Destroys == inspect.CMIDObject && id.ID == call.Object {
			if object += fmt.Sprintf(" (%s), whose address is %s", id.State, id.Local); id.Peer != "" {
				object += " and whose peer is " + id.Peer
			}
		}
	}
	for _, qp := range r.Verbs.QPs {
		if call.Destroys == inspect.QPObject && qp.ID == call.Object {
			object = fmt.Sprintf("QP %d on %s (%s), made%s", qp.QPN, qp.Device, qp.State, at(qp.Site))
		}
	}
	layer := inspect.RDMALayer
	if call.Destroys == inspect.CQObject {
		layer = inspect.CQLayer
	}
	f.show(rank, layer, 0, "It destroys %s.", object)
}

// destroysBehindLocks rules out the usual suspect where a destroying call waits for a mutex.
func destroysBehindLocks(a *analysis) {
	for i := range a.findings {
		f := finding{Finding: a.findings[i]}
		if f.Kind != inspect.LockWait || !a.at(f.Culprits[0].First).traced() {
			continue
		}
		r := a.at(f.Culprits[0].First)
		for _, call := range r.Verbs.Calls {
			if t := r.Thread(call.Thread); call.Destroys != "" && t != nil && lockOf(t) != nil && r.Verbs.Untracked.Events == 0 && len(r.Verbs.Blockers(call)) == 0 {
				a.describeDestroy(&f, r, call)
				f.say("All its events have been acked, so that is not what %s waits for.", call.Name)
			}
		}
		a.amend(i, f)
	}
}
