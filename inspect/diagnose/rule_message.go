package diagnose

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// messageMismatches finds a receive that waits while a message from the same sender lies
// unreceived under another tag or on another communicator.
func messageMismatches(a *analysis) {
	var found []finding
	for rank := range a.ranks {
		for _, w := range a.ranks[rank].waits {
			if n, stray := a.strayFor(w); stray != nil {
				found = append(found, a.messageMismatch(w, n, stray))
			}
		}
	}
	a.report(a.mergeAlike(found)...)
}

func (a *analysis) strayFor(w *wait) (need, *backlog) {
	receiver := w.rank.Rank.Rank
	for _, n := range w.blockers {
		if n.request == nil || n.request.Op != inspect.Recv && n.request.Op != inspect.Probe {
			continue
		}
		box := a.inbox(receiver)
		for i := range box.backlogs {
			b := &box.backlogs[i]
			if b.count > b.takers && n.on.ranks.Contains(b.from) && a.Comms[b.comm].Kind != inspect.Window && a.isStray(w, n.request, b) {
				return n, b
			}
		}
	}
	return need{}, nil
}

// isStray tells a wrong envelope from a message that is merely early.
func (a *analysis) isStray(w *wait, wanted *inspect.Request, b *backlog) bool {
	receiver, sender := w.rank, a.at(b.from)
	usual := wanted.Tag != inspect.AnyTag && a.isRoutine(receiver.Rank.Rank, envelope{wanted.Comm, b.from, wanted.Tag})
	switch {
	case sender.finished():
		return receiver.doomed
	case sender.cycle != 0 && sender.cycle == receiver.cycle:
		return !usual || !a.isRoutine(receiver.Rank.Rank, b.envelope)
	}
	// A sender that is held up by someone else, or is still at work, may yet send the right one.
	sleep := a.Lead(sender.Rank).Syscall
	return !usual && len(sender.waits) == 0 && !sender.dead() && !sender.Trend.Progressed && sleep != nil && sleep.Forever
}

func (a *analysis) messageMismatch(w *wait, n need, stray *backlog) finding {
	receiver, wanted := w.rank.Rank.Rank, n.request
	f := finding{
		Finding:   inspect.Finding{Kind: inspect.MessageMismatch, Culprits: inspect.NewRankSet(receiver, stray.from)},
		witnesses: inspect.NewRankSet(receiver),
	}
	site := wanted.Site
	if site.Line == 0 {
		site = a.Where(w.rank.Rank, w.thread).Site
	}
	f.Sites = []inspect.Site{
		{Ranks: f.witnesses, Call: wanted.Call, Frame: site},
		{Ranks: inspect.NewRankSet(stray.from), Call: "the send", Frame: stray.site},
	}
	f.describe = func(f *finding) {
		want, got := "tag "+inspect.TagName(wanted.Tag), fmt.Sprintf("tag %d", stray.tag)
		if wanted.Tag == inspect.AnyTag {
			want = "any tag"
		}
		if stray.tag == unreadTag {
			got = "other tags"
		}
		f.Advice = "Give the send and the receive the same tag. If both tags are meant, receive the messages in the order in which they are sent."
		if stray.comm != wanted.Comm {
			want, got = want+" on "+a.CommName(wanted.Comm), got+" on "+a.CommName(stray.comm)
			f.Advice = "Send and receive on the same communicator. A duplicate has the same ranks, but its messages are apart."
		}
		f.Summary = fmt.Sprintf("Rank %d waits%s for %s, but rank %d sent %s%s.", receiver, at(site), want, stray.from, got, at(stray.site))
		a.describeWaits(f, inspect.NewRankSet(receiver))
		f.show(stray.from, inspect.MPILayer, 0, "Rank %d has sent it %s with %s that no receive matches.", stray.from, plural(stray.count-stray.takers, "message"), got)
		if sender := inspect.NewRankSet(stray.from); a.at(stray.from).awaitsCancelled() {
			a.describeWaits(f, sender)
		} else {
			a.describeGroups(f, sender)
		}
	}
	return f
}

func (r *rankState) awaitsCancelled() bool {
	return slices.ContainsFunc(r.waits, func(w *wait) bool {
		return slices.ContainsFunc(w.blockers, func(n need) bool { return n.request != nil && n.request.Cancelled })
	})
}

// mergeAlike makes one finding of those that have the same sites, since they are one fault.
func (a *analysis) mergeAlike(findings []finding) []finding {
	var merged []finding
	index := map[[2]inspect.Frame]int{}
	for _, f := range findings {
		key := [2]inspect.Frame{f.Sites[0].Frame, f.Sites[1].Frame}
		at, seen := index[key]
		if !seen {
			index[key], merged = len(merged), append(merged, f)
			continue
		}
		m := &merged[at]
		m.Culprits, m.witnesses = append(m.Culprits, f.Culprits...), append(m.witnesses, f.witnesses...)
		m.Sites[1].Ranks = append(m.Sites[1].Ranks, f.Sites[1].Ranks...)
	}
	for i := range merged {
		m := &merged[i]
		m.Culprits, m.witnesses, m.Sites[1].Ranks = m.Culprits.Union(nil), m.witnesses.Union(nil), m.Sites[1].Ranks.Union(nil)
		m.Sites[0].Ranks = m.witnesses
		if describe, receivers := m.describe, m.witnesses; receivers.Len() > 1 {
			m.describe = func(f *finding) {
				describe(f)
				f.say("The same lines hold up %s.", receivers.Phrase())
			}
		}
	}
	return merged
}

// describeAstray points out a message that one of the ranks awaits, if its sender addressed it to another.
func (a *analysis) describeAstray(f *finding, ranks inspect.RankSet) {
	passed := map[envelope]bool{}
	for rank := range ranks.All() {
		for _, w := range a.ranks[rank].waits {
			for _, n := range w.blockers {
				if n.request == nil || n.request.Op != inspect.Recv || passed[patternOf(n.request)] {
					continue
				}
				passed[patternOf(n.request)] = true
				if to, b := a.astray(patternOf(n.request)); b != nil {
					f.show(b.from, inspect.MPILayer, 0, "Rank %d awaits tag %d from rank %d, which sent that tag%s to rank %d, where no receive matches it.",
						rank, b.tag, b.from, at(b.site), to)
					f.Advice = "First check that send's destination and that receive's source, which count within their communicator. " + f.Advice
					return
				}
			}
		}
	}
}

// astray finds a rank that has left such a message unreceived, and never had one before.
func (a *analysis) astray(e envelope) (int, *backlog) {
	if sender := a.at(e.from); sender.observed() {
		for _, channel := range sender.MPI.Ledger {
			if channel.Comm != e.comm || len(channel.Sent) == 0 || !a.at(channel.Peer).observed() {
				continue
			}
			if b := a.inbox(channel.Peer).exact[e]; b != nil && b.count > b.takers && !a.isRoutine(channel.Peer, e) {
				return channel.Peer, b
			}
		}
	}
	return 0, nil
}
