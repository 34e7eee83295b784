package verbs

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// Missed is a CQ that holds, or may hold, a completion for which no event will come.
type Missed struct {
	CQ    *inspect.CQ
	Sign  string // what suggests it, where the CQ cannot be looked into
	Doubt string
}

func (l *Links) missedCompletions(w *CQWait) []Missed {
	var missed []Missed
	anyArmed := slices.ContainsFunc(w.cqs, func(cq *inspect.CQ) bool { return cq.Arms > 0 })
	for _, cq := range w.cqs {
		switch {
		case w.polls || !cq.MayMissCompletion():
		case cq.Arms == 0 && anyArmed: // it only shares the channel, and is polled at leisure
		case cq.SolicitedOnly && !cq.ArmedAfterLastPoll(): // the program asked to sleep through these
		case w.isBesideEngine():
		case cq.Waiting != nil:
			missed = append(missed, Missed{CQ: cq})
		case w.isBesidePoller(cq):
		default:
			if sign, possible := l.unpolled(w.rank, cq); possible {
				missed = append(missed, Missed{cq, sign, fmt.Sprintf(
					"CQ %d of rank %d cannot be looked into without consuming from it, so only the order of the calls tells", cq.ID, w.rank.Number)})
			}
		}
	}
	return missed
}

// isBesideEngine reports whether the sleeper is a transport's helper, such as UCX's async thread, while
// the program's drives the progress engine. The transport may leave an idle interface's completions lying.
func (w *CQWait) isBesideEngine() bool {
	r := w.rank
	return w.Thread != &r.Threads[0] && !r.IsProgramThread(w.Thread) && slices.ContainsFunc(r.Threads, func(t inspect.Thread) bool { return t.InCall() && t.Trend.Ran })
}

// isBesidePoller reports whether another thread looks after the CQ.
func (w *CQWait) isBesidePoller(cq *inspect.CQ) bool {
	return slices.ContainsFunc(cq.Recent, func(op inspect.CQOperation) bool {
		return op.Kind == inspect.CQPoll && w.rank.Age(op.At) < min(w.Thread.Trend.InState, waits.LongCall)
	})
}

// unpolled holds what the peers have posted against what the rank has polled. Every rank that runs
// a faulty loop shows the same order of calls, and this tells apart the one that it caught.
func (l *Links) unpolled(r *waits.Rank, cq *inspect.CQ) (sign string, possible bool) {
	possible = r.Verbs.Omitted.QPs+r.Verbs.Untracked.QPs > 0
	for i := range r.Verbs.QPs {
		end := End{r, &r.Verbs.QPs[i]}
		peer, found := l.PeerOf(end)
		if end.SendCQ == cq.ID && end.Sends.Signalled > 0 && !AheadOfPeer(end, peer) {
			return fmt.Sprintf("QP %d has %s whose completion was not polled.", end.QPN, words.Plural(end.Sends.Signalled, "signalled send")), true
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
				peer.Rank.Number, words.Plural(peer.Sends.Posted, "request"), end.QPN, end.Rank.Number, polled), true
		}
	}
	return "", possible
}
