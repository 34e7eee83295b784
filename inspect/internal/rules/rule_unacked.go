package rules

import (
	"cmp"
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
)

var ackCalls = map[inspect.EventSource]string{
	inspect.CMEvent: "rdma_ack_cm_event", inspect.CompletionEvent: "ibv_ack_cq_events", inspect.AsyncEvent: "ibv_ack_async_event",
}

// unackedEvents finds a call that destroys an object, and waits for the ack of one of its events.
func unackedEvents(a *analysis) {
	var faults []fault
	var finalizing inspect.RankSet
	for r := range a.Seen() {
		for w, call := range waits.Of[verbs.Destroy](r) {
			if !r.Stalled() {
				break
			}
			found := a.unackedEvent(r, *call.VerbsCall)
			if found.thread = w.Waiter; w.Doubt != nil {
				found.doubt = w.Doubt()
			}
			if r.Finished() && finalizing == nil { // the graph has no edges between ranks in MPI_Finalize
				finalizing = a.Select(func(r *waits.Rank) bool { return r.Phase == inspect.Finalizing && len(r.Waits) > 0 })
				found.affected = finalizing
			}
			faults = append(faults, found)
		}
	}
	a.reportFaults(inspect.UnackedEvent, faults)
}

func (a *analysis) unackedEvent(r *waits.Rank, call inspect.VerbsCall) fault {
	rank, events := r.Number, r.Verbs.Blockers(call)
	first := events[0]
	return fault{
		rank: r, class: call.Name + first.Name, site: call.Site,
		remedies: []inspect.Remedy{{Action: inspect.AckEvents, Rank: rank, Object: uint64(call.Thread)}},
		describe: func(f *finding) {
			f.Summary = fmt.Sprintf("Rank %d is blocked in %s%s, which waits for the ack of the %s event taken%s.", rank, call.Name, words.At(call.Site), first.Name, words.At(first.Site))
			a.describeDestroy(f, r, call)
			for _, e := range events[:min(len(events), mostLines)] {
				f.show(rank, inspect.RDMALayer, 0, "Thread %d took %s%s, %s, and has not called %s.",
					e.Thread, words.Plural(e.Count, e.Name+" event"), words.At(e.Site), ago(r, e.Taken), ackCalls[e.Source])
			}
			if first.Site.Line > 0 {
				f.Sites = []inspect.Site{{Ranks: inspect.NewRankSet(rank), Frame: first.Site}}
			}
			f.Advice = fmt.Sprintf("Call %s for every event that was taken, on every path, before %s.", ackCalls[first.Source], call.Name)
		},
	}
}

func (a *analysis) describeDestroy(f *finding, r *waits.Rank, call inspect.VerbsCall) {
	rank, within := r.Number, ""
	if t := r.Thread(call.Thread); t != nil {
		if outer := cmp.Or(r.Where(t).Call, r.Stack(t).CalledBackBy()); outer != "" {
			within = ", inside " + outer
		}
	}
	f.show(rank, inspect.StackLayer, uint64(call.Thread), "Thread %d has been in %s%s for %s%s.", call.Thread, call.Name, words.At(call.Site), words.Span(r.Age(call.Since)), within)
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
			object = fmt.Sprintf("QP %d on %s (%s), made%s", qp.QPN, qp.Device, qp.State, words.At(qp.Site))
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
		if f.Kind != inspect.LockWait || !a.At(f.Culprits[0].First).Traced() {
			continue
		}
		r := a.At(f.Culprits[0].First)
		for _, call := range r.Verbs.Calls {
			if t := r.Thread(call.Thread); call.Destroys != "" && t != nil && waits.LockOf(t) != nil && r.Verbs.Untracked.Events == 0 && len(r.Verbs.Blockers(call)) == 0 {
				a.describeDestroy(&f, r, call)
				f.say("All its events have been acked, so that is not what %s waits for.", call.Name)
			}
		}
		a.amend(i, f)
	}
}
