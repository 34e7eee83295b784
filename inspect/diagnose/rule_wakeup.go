package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
)

// missedCompletion is a CQ that holds, or may hold, a completion for which no event will come.
type missedCompletion struct {
	cq    *inspect.CQ
	sign  string // what suggests it, where the CQ cannot be looked into
	doubt string
}

// lostWakeups finds a thread asleep on a CQ that already holds what it waits for.
func lostWakeups(a *analysis) {
	var likely, possible []fault
	for rank := range a.ranks {
		for _, w := range a.verbs.onCQs[rank] {
			// A rank that computes may have a helper that is in no hurry.
			if len(w.missed) == 0 || !a.allThreadsWait(w.rank) {
				continue
			}
			if m := w.missed[0]; m.doubt == "" || m.sign != "" {
				likely = append(likely, a.lostWakeup(w, m))
			} else {
				possible = append(possible, a.lostWakeup(w, m))
			}
		}
	}
	a.reportFaults(inspect.LostWakeup, likely)
	a.reportFaults(inspect.LostWakeup, possible)
}

func (a *analysis) missedCompletions(w *cqWait) []missedCompletion {
	var missed []missedCompletion
	anyArmed := slices.ContainsFunc(w.cqs, func(cq *inspect.CQ) bool { return cq.Arms > 0 })
	for _, cq := range w.cqs {
		switch {
		case w.polls || !cq.MayMissCompletion():
		case cq.Arms == 0 && anyArmed: // it only shares the channel, and is polled at leisure
		case cq.SolicitedOnly && !cq.ArmedAfterLastPoll(): // the program asked to sleep through these
		case cq.Waiting != nil:
			missed = append(missed, missedCompletion{cq: cq})
		default:
			if sign, possible := a.unpolled(w.rank, cq); possible {
				missed = append(missed, missedCompletion{cq, sign, fmt.Sprintf(
					"CQ %d of rank %d cannot be looked into without consuming from it, so only the order of the calls tells", cq.ID, w.rank.Rank.Rank)})
			}
		}
	}
	return missed
}

// unpolled holds what the peers have posted against what the rank has polled. Every rank that runs
// a faulty loop shows the same order of calls, and this tells apart the one that it caught.
func (a *analysis) unpolled(r *rankState, cq *inspect.CQ) (sign string, possible bool) {
	possible = r.Verbs.Omitted.QPs+r.Verbs.Untracked.QPs > 0
	for i := range r.Verbs.QPs {
		end := qpEnd{r, &r.Verbs.QPs[i]}
		peer, found := a.peerOf(end)
		if end.SendCQ == cq.ID && end.Sends.Signalled > 0 && !aheadOfPeer(end, peer) {
			return fmt.Sprintf("QP %d has %s whose completion was not polled.", end.QPN, plural(end.Sends.Signalled, "signalled send")), true
		}
		if end.RecvCQ != cq.ID || !end.mayReceive() {
			continue
		}
		polled := end.Recvs.Posted - uint64(end.Recvs.Outstanding)
		switch {
		case !found || end.SRQ != 0 || end.Unobserved != "" || peer.Unobserved != "" || end.State == "ERR":
			possible = true
		case peer.Sends.Posted > polled:
			return fmt.Sprintf("Rank %d has posted %s to QP %d, and rank %d has polled %d of them.",
				peer.owner(), plural(int(peer.Sends.Posted), "request"), end.QPN, end.owner(), polled), true
		}
	}
	return "", possible
}

func (a *analysis) lostWakeup(w *cqWait, m missedCompletion) fault {
	rank, cq := w.rank.Rank.Rank, m.cq
	cause, advice := wakeupCause(cq)
	found := fault{
		rank: w.rank, class: cause, doubt: m.doubt, site: a.Where(w.rank.Rank, w.thread).Site,
		remedies: []inspect.Remedy{{Action: inspect.WakeCQ, Rank: rank, Object: cq.ID}},
	}
	if cq.ArmedAfterLastPoll() && cq.Recent[len(cq.Recent)-1].Site.Line > 0 {
		found.site = cq.Recent[len(cq.Recent)-1].Site
	}
	found.describe = func(f *finding) {
		holds, state := "may hold a completion", "not armed"
		if cq.Waiting != nil {
			holds = "holds " + plural(*cq.Waiting, "completion")
		}
		if cq.Armed {
			state = "armed"
		}
		f.Summary = fmt.Sprintf("Rank %d sleeps in %s, while CQ %d %s for which no event will come: %s.", rank, w.call, cq.ID, holds, cause)
		f.show(rank, inspect.CQLayer, cq.ID, "CQ %d on %s is %s and %s. It has raised %s.", cq.ID, cq.Device, state, holds, plural(int(cq.EventsTaken), "event"))
		f.show(rank, inspect.CQLayer, cq.ID, "The last calls on it: %s.", strings.Join(append(lastCalls(cq), "sleep"), ", then "))
		if m.sign != "" {
			f.show(rank, inspect.RDMALayer, 0, "%s", m.sign)
		}
		f.show(rank, inspect.StackLayer, uint64(w.thread.TID), "Thread %d has slept in %s%s for %s.", w.thread.TID, w.call,
			at(a.Where(w.rank.Rank, w.thread).Site), span(max(w.rank.Age(w.since), w.thread.Trend.InState)))
		if f.Proven && len(w.peers) > 0 {
			f.say("Only %s could send it another message, and %s blocked too.", w.peers.Phrase(), agree(w.peers, "that is", "they are"))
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
		calls = append(calls, string(op.Kind)+at(op.Site))
	}
	return calls[max(0, len(calls)-4):]
}
