package rules

import (
	"fmt"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
)

// lostWakeups finds a thread asleep on a CQ that already holds what it waits for.
func lostWakeups(a *analysis) {
	var likely, possible []fault
	for r := range a.Seen() {
		for _, w := range waits.Of[*verbs.CQWait](r) {
			// A rank that computes may have a helper that is in no hurry.
			if len(w.Missed) == 0 || !w.AllWait {
				continue
			}
			if m := w.Missed[0]; m.Doubt == "" || m.Sign != "" {
				likely = append(likely, a.lostWakeup(r, w, m))
			} else {
				possible = append(possible, a.lostWakeup(r, w, m))
			}
		}
	}
	a.reportFaults(inspect.LostWakeup, likely)
	a.reportFaults(inspect.LostWakeup, possible)
}

func (a *analysis) lostWakeup(r *waits.Rank, w *verbs.CQWait, m verbs.Missed) fault {
	rank, cq := r.Number, m.CQ
	cause, advice := wakeupCause(cq)
	found := fault{rank: r, class: cause, doubt: m.Doubt, site: r.Where(w.Thread).Site}
	if !cq.CannotWake {
		found.remedies = []inspect.Remedy{{Action: inspect.WakeCQ, Rank: rank, Object: cq.ID}}
	}
	if cq.ArmedAfterLastPoll() && cq.Recent[len(cq.Recent)-1].Site.Line > 0 {
		found.site = cq.Recent[len(cq.Recent)-1].Site
	}
	found.describe = func(f *finding) {
		holds, state := "may hold a completion", "not armed"
		if cq.Waiting != nil {
			holds = "holds " + words.Plural(*cq.Waiting, "completion")
		}
		if cq.Armed {
			state = "armed"
		}
		f.Summary = fmt.Sprintf("Rank %d sleeps in %s, while CQ %d %s for which no event will come: %s.", rank, w.Call, cq.ID, holds, cause)
		f.show(rank, inspect.CQLayer, cq.ID, "CQ %d on %s is %s and %s. It has raised %s.", cq.ID, cq.Device, state, holds, words.Plural(cq.EventsTaken, "event"))
		f.show(rank, inspect.CQLayer, cq.ID, "The last calls on it: %s.", strings.Join(append(lastCalls(cq), "sleep"), ", then "))
		if m.Sign != "" {
			f.show(rank, inspect.RDMALayer, 0, "%s", m.Sign)
		}
		f.show(rank, inspect.StackLayer, uint64(w.Thread.TID), "Thread %d has slept in %s%s for %s.", w.Thread.TID, w.Call,
			words.At(r.Where(w.Thread).Site), words.Span(max(r.Age(w.Since), w.Thread.Trend.InState)))
		if f.Proven && len(w.Peers) > 0 {
			f.say("Only %s could send it another message, and %s blocked too.", w.Peers.Phrase(), words.Agree(w.Peers, "that is", "they are"))
		}
		f.Advice = advice
	}
	return found
}

func wakeupCause(cq *inspect.CQ) (cause, advice string) {
	switch {
	case !cq.Armed:
		return "the CQ is not armed", "Call ibv_req_notify_cq before every sleep, since each event disarms the CQ. Then poll until the CQ is empty."
	case cq.ArmedAfterLastPoll():
		return "the CQ was armed after its last poll", "Arm the CQ first and poll it afterwards, until it is empty. A completion that lands before the arm raises no event."
	}
	return "the last poll did not empty the CQ", "After arming, poll until ibv_poll_cq returns 0. One event stands for any number of completions."
}

// lastCalls are those since the latest event.
func lastCalls(cq *inspect.CQ) []string {
	var calls []string
	for _, op := range cq.Recent {
		if op.Kind == inspect.CQEvent {
			calls = nil
		}
		calls = append(calls, string(op.Kind)+words.At(op.Site))
	}
	return calls[max(0, len(calls)-4):]
}
