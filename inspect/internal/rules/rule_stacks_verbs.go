package rules

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// destroyers are the calls that wait for the acks of an object's events, with the call that gives
// those. libibverbs jumps to the provider, so some leave only the frame of their ibv_cmd_ half.
var destroyers = []struct{ call, ack string }{
	{"rdma_destroy_id", "rdma_ack_cm_event"},
	{"ibv_destroy_cq", "ibv_ack_cq_events"},
	{"ibv_destroy_qp", "ibv_ack_async_event"},
	{"ibv_destroy_srq", "ibv_ack_async_event"},
}

const needsProbe = `Start the job with "mpistuck run" to see `

// sleepsUnderVerbs finds, from their stacks, the threads of ranks without the probe that have slept
// through the window under a verbs call.
func sleepsUnderVerbs(a *analysis) {
	var destroys, sleeps []fault
	atWork := len(a.Unseen()) > 0
	for r := range a.Seen() {
		if r.Dead() {
			continue
		}
		before := len(sleeps)
		for i := 0; r.Stalled() && !r.Probed && !r.Traced() && i < len(r.Threads); i++ {
			t := &r.Threads[i]
			if t.Trend.InState == 0 || t.State != inspect.Sleeping || waits.LockOf(t) != nil {
				continue
			}
			if found, is := a.destroyOnStack(r, t); is {
				destroys = append(destroys, found)
			} else if t == r.Lead() && r.Stack(t).Has("ibv_get_cq_event") {
				sleeps = append(sleeps, a.sleepOnStack(r, t))
			}
		}
		atWork = atWork || len(sleeps) == before && len(r.Waits) == 0 && !r.Finished()
	}
	a.reportFaults(inspect.UnackedEvent, destroys)
	// While some rank may yet send, sleeping on a CQ is what a healthy rank does.
	if !atWork {
		a.reportFaults(inspect.LostWakeup, sleeps)
	}
}

func (a *analysis) destroyOnStack(r *waits.Rank, t *inspect.Thread) (fault, bool) {
	stack, rank := r.Stack(t), r.Number
	index := slices.IndexFunc(destroyers, func(d struct{ call, ack string }) bool {
		return stack.Has(d.call, strings.Replace(d.call, "ibv_", "ibv_cmd_", 1))
	})
	if index < 0 || !stack.Has("pthread_cond_wait") {
		return fault{}, false
	}
	d, site := destroyers[index], innermostOwn(stack)
	return fault{rank: r, class: d.call, site: site, doubt: "without the probe, the events that were taken cannot be seen", describe: func(f *finding) {
		f.Summary = fmt.Sprintf("Rank %d is blocked in %s%s, which waits until every event of the object has been acked.", rank, d.call, words.At(site))
		f.show(rank, inspect.StackLayer, uint64(t.TID), "Thread %d has slept on a condition variable under %s for at least %s.", t.TID, d.call, words.Span(t.Trend.InState))
		f.Advice = fmt.Sprintf("Call %s for every event that was taken, on every path, before %s. %swhich event it is, and to ack it.", d.ack, d.call, needsProbe)
	}}, true
}

func (a *analysis) sleepOnStack(r *waits.Rank, t *inspect.Thread) fault {
	rank, site := r.Number, innermostOwn(r.Stack(t))
	doubt := "without the probe, a completion that raised no event looks the same as a message that was never sent"
	return fault{rank: r, class: site.Place(), site: site, doubt: doubt, describe: func(f *finding) {
		f.Summary = fmt.Sprintf("Rank %d sleeps in ibv_get_cq_event%s, and no rank is at work that could wake it.", rank, words.At(site))
		f.show(rank, inspect.StackLayer, uint64(t.TID), "Thread %d has slept there for at least %s.", t.TID, words.Span(t.Trend.InState))
		f.Advice = "Check that the CQ is armed first and polled afterwards, until it is empty. " + needsProbe + "what the CQ holds, and to wake it."
	}}
}

// innermostOwn also finds the program's code where MPI has called back into it.
func innermostOwn(stack inspect.Stack) inspect.Frame {
	if at := slices.IndexFunc(stack.Frames, func(f inspect.Frame) bool { return f.Line > 0 && f.IsOwn() }); at >= 0 {
		return stack.Frames[at]
	}
	_, site := stack.MPICall()
	return site
}
