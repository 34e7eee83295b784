package verbs

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

// Destroy is the Reason of a call that destroys an object, and waits for the acks of its events.
type Destroy struct {
	waitgraph.Text
	*inspect.VerbsCall
}

// Destroys adds a Wait for each such call. It never ends unless another thread may yet ack.
func Destroys(j *waits.Job) {
	for r := range j.Seen() {
		for i := 0; r.Traced() && i < len(r.Threads); i++ {
			t := &r.Threads[i]
			call := callOf(r, t)
			if call == nil || len(r.Verbs.Blockers(*call)) == 0 || t.State != inspect.Sleeping || t.Trend.InState == 0 && r.Age(call.Since) < waits.LongCall {
				continue
			}
			w := &waitgraph.Wait{Local: true, Any: true, Strength: waitgraph.Certain, Reason: Destroy{"the acks of events", call}}
			if doubt := mayAck(r, *call); doubt != "" {
				w.Weaken(waitgraph.Likely, "%s", doubt)
			}
			r.Add(t, w)
		}
	}
}

func callOf(r *waits.Rank, t *inspect.Thread) *inspect.VerbsCall {
	if at := slices.IndexFunc(r.Verbs.Calls, func(call inspect.VerbsCall) bool { return call.Thread == t.TID }); at >= 0 {
		return &r.Verbs.Calls[at]
	}
	return nil
}

// mayAck says which thread could still ack for a blocked call. It is empty if none can.
func mayAck(r *waits.Rank, call inspect.VerbsCall) string {
	if !r.Trend.Known {
		return "a proof takes two samples"
	}
	if doubt := r.HandlerDoubt(); doubt != "" {
		return doubt
	}
	events := r.Verbs.Blockers(call)
	for i := range r.Threads {
		t := &r.Threads[i]
		took := slices.ContainsFunc(events, func(e inspect.Event) bool { return e.Thread == t.TID })
		if t.TID != call.Thread && (took || i == 0 || r.IsProgramThread(t)) && !isPastAcking(r, t, call.Thread) {
			return fmt.Sprintf("thread %d of rank %d %s, and may yet ack", t.TID, r.Number, r.Doing(t))
		}
	}
	return ""
}

// isPastAcking holds for a thread that waits for the destroyer, or has gone back to sleep for the
// next event.
func isPastAcking(r *waits.Rank, t *inspect.Thread, destroyer int) bool {
	for range r.Threads {
		lock := waits.LockOf(t)
		if lock == nil || !t.Syscall.Forever {
			return t.Trend.InState > 0 && callOf(r, t) != nil && callOf(r, t).Destroys == ""
		}
		if t = r.Thread(lock.Owner); t == nil || t.TID == destroyer {
			return t != nil
		}
	}
	return false
}
