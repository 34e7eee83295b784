package verbs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// CQWait is the Reason of a thread that sleeps on the channels of some CQs, or that keeps polling them.
type CQWait struct {
	waitgraph.Text
	Thread *inspect.Thread
	Call   string
	Since  inspect.Stamp
	// AllWait means that no other thread of the program is at work, and HoldsRank that this one is
	// also the program's and outside MPI.
	AllWait, HoldsRank bool
	Missed             []Missed
	Peers              inspect.RankSet // those that could end it

	rank     *waits.Rank
	cqs      []*inspect.CQ
	polls    bool
	external string // how it may end without any rank's doing
}

// CQs adds a Wait for each such thread. It is for the ranks at the other ends of the QPs that complete there.
func CQs(j *waits.Job) {
	links, users := NewLinks(j), verbsUsers{}
	for r := range j.Seen() {
		var found []*CQWait
		for i := 0; r.Stalled() && r.Traced() && i < len(r.Threads); i++ {
			if w := cmp.Or(sleepOnCQs(r, &r.Threads[i]), pollOfCQs(r, &r.Threads[i])); w != nil {
				found = append(found, w)
			}
		}
		for _, w := range found {
			links.findSources(w)
			w.Missed, w.AllWait = links.missedCompletions(w), allThreadsWait(r, found)
			w.HoldsRank = w.AllWait && !w.Thread.InCall() && r.IsProgramThread(w.Thread)
			r.Add(w.Thread, w.wait(users))
		}
	}
}

func (w *CQWait) wait(users verbsUsers) *waitgraph.Wait {
	r := w.rank
	wait := &waitgraph.Wait{
		Reason: w, Call: w.Call + " on " + cqNames(w.cqs), Age: r.Age(w.Since), Strength: waitgraph.Certain, Any: true,
		Else: users.among(r.Job, w.Peers.Union(r.Party.Ranks)), Local: !w.HoldsRank || len(w.Missed) > 0 || len(w.Peers) == 0,
	}
	w.Text = waitgraph.Text(wait.Call + words.At(r.Where(w.Thread).Site))
	if wait.On = []*waitgraph.Party{r.Job.AnyOf(w.Peers)}; len(w.Peers) == 0 {
		wait.On = nil
	} else if w.Peers.Len() == 1 {
		wait.On[0] = r.Job.One(w.Peers[0].First)
	}
	switch {
	case w.polls:
		wait.Weaken(waitgraph.Passing, "rank %d polls with %s, and its loop may give up", r.Number, w.Call)
	case len(w.Missed) == 0 && w.Thread.InCall(): // a rightful sleep is the MPI call's own wait
		wait.Strength = waitgraph.Passing
	case w.external != "":
		wait.Weaken(waitgraph.Passing, "%s", w.external)
	case len(w.Missed) > 0 && w.Missed[0].Doubt != "": // or the waits behind it would be a proven deadlock
		wait.Weaken(waitgraph.Passing, "%s", w.Missed[0].Doubt)
	}
	return wait
}

func sleepOnCQs(r *waits.Rank, t *inspect.Thread) *CQWait {
	var descriptors []inspect.Descriptor
	if t.Syscall != nil {
		descriptors = t.Syscall.Descriptors
	}
	w := CQWait{rank: r, Thread: t}
	for i := range r.Verbs.CQs {
		cq := &r.Verbs.CQs[i]
		switch {
		case slices.Contains(cq.Sleepers, t.TID):
			w.Call = "ibv_get_cq_event"
		case cq.HasChannel && slices.ContainsFunc(descriptors, func(d inspect.Descriptor) bool { return d.FD == cq.Channel }):
			w.Call = t.Syscall.Name
		default:
			continue
		}
		if w.cqs = append(w.cqs, cq); len(cq.Recent) > 0 {
			w.Since = max(w.Since, cq.Recent[len(cq.Recent)-1].At)
		}
	}
	if len(w.cqs) == 0 || t.Trend.InState == 0 && r.Age(w.Since) < waits.LongCall {
		return nil
	}
	other := slices.IndexFunc(descriptors, func(d inspect.Descriptor) bool {
		return !slices.ContainsFunc(w.cqs, func(cq *inspect.CQ) bool { return cq.Channel == d.FD })
	})
	switch {
	case t.Trend.InState == 0 || w.Call != "ibv_get_cq_event" && !t.Syscall.Forever:
		w.external = fmt.Sprintf("rank %d's %s may end without an event", r.Number, w.Call)
	case t.Syscall != nil && t.Syscall.Omitted > 0:
		w.external = fmt.Sprintf("rank %d's %s waits for more descriptors than are listed", r.Number, w.Call)
	case other >= 0:
		w.external = fmt.Sprintf("rank %d's %s also waits for fd %d, %s", r.Number, w.Call, descriptors[other].FD, descriptors[other].Target)
	}
	return new(w)
}

// pollOfCQs leaves out the polls of an MPI library, which are its calls' own waits.
func pollOfCQs(r *waits.Rank, t *inspect.Thread) *CQWait {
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
		if last.Kind == inspect.CQPoll && last.Thread == t.TID && r.Age(last.At) < min(r.Trend.Quiet, waits.LongCall) &&
			(!r.Observed() || last.Site.Origin() == inspect.ProgramCode) {
			cqs = append(cqs, cq)
		}
	}
	if cqs == nil {
		return nil
	}
	return &CQWait{rank: r, Thread: t, cqs: cqs, Call: "ibv_poll_cq", polls: true, Since: r.Now - inspect.Stamp(r.Trend.Quiet.Milliseconds())}
}

func allThreadsWait(r *waits.Rank, onCQs []*CQWait) bool {
	for i := range r.Threads {
		t := &r.Threads[i]
		if (i == 0 || r.IsProgramThread(t)) && !t.InCall() && t.Trend.InState == 0 &&
			!slices.ContainsFunc(onCQs, func(w *CQWait) bool { return w.Thread == t }) {
			return false
		}
	}
	return true
}

func (w *CQWait) cq(id uint64) *inspect.CQ {
	if at := slices.IndexFunc(w.cqs, func(cq *inspect.CQ) bool { return cq.ID == id }); at >= 0 {
		return w.cqs[at]
	}
	return nil
}

func (w *CQWait) mayEnd(format string, args ...any) {
	if w.external == "" {
		w.external = fmt.Sprintf(format, args...)
	}
}

// findSources follows the QPs that complete on the CQs to the ranks at their other ends.
func (l *Links) findSources(w *CQWait) {
	rank, v := w.rank.Number, w.rank.Verbs
	if v.Omitted.QPs+v.Omitted.CQs+v.Untracked.QPs+v.Untracked.CQs > 0 {
		w.mayEnd("not all the QPs and CQs of rank %d are known", rank)
	}
	for _, cq := range w.cqs {
		if cq.Unobserved != "" || cq.FromRing || cq.Site.Origin() == inspect.TransportCode || cq.EventQueued != nil && *cq.EventQueued {
			w.mayEnd("CQ %d of rank %d may get an event that no rank's program causes", cq.ID, rank)
		}
	}
	var peers []int
	for i := range v.QPs {
		end := End{w.rank, &v.QPs[i]}
		receives, sends := w.cq(end.RecvCQ) != nil && end.mayReceive(), w.cq(end.SendCQ) != nil && end.Sends.Outstanding > 0
		if end.Unobserved != "" && (end.SendCQ == 0 || w.cq(end.SendCQ) != nil || w.cq(end.RecvCQ) != nil) {
			w.mayEnd("the traffic of %s is unobserved", end.FullName())
		}
		if !receives && !sends {
			continue
		}
		peer, found := l.PeerOf(end)
		if !found {
			w.mayEnd("%s may hear from a peer that is not among the ranks that were seen", end.FullName())
			continue
		}
		moving := receives && l.underWay(peer, end) || sends && (l.underWay(end, peer) || l.awaitsAck(end, w.cq(end.SendCQ)))
		if moving {
			w.mayEnd("a message on %s may still arrive", end.FullName())
		}
		if receives || moving || end.Sends.Signalled > 0 {
			peers = append(peers, peer.Rank.Number)
		}
	}
	w.Peers = inspect.NewRankSet(peers...)
}

func cqNames(cqs []*inspect.CQ) string {
	var ids []string
	const most = 6
	for _, cq := range cqs[:min(len(cqs), most)] {
		ids = append(ids, fmt.Sprint(cq.ID))
	}
	return "CQ " + strings.Join(ids, ",")
}
