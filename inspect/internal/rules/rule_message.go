package rules

import (
	"fmt"
	"math"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// messageMismatches finds a receive that waits while a message from the same sender lies
// unreceived under another tag or on another communicator.
func messageMismatches(a *analysis) {
	var found []finding
	for r := range a.Seen() {
		for _, c := range callsOf(r) {
			if wanted, stray := a.strayFor(c); stray != nil {
				found = append(found, a.messageMismatch(c, wanted, stray))
			}
		}
	}
	a.report(mergeAlike(found)...)
}

func (a *analysis) strayFor(c *mpi.Call) (*inspect.Request, *mpi.Backlog) {
	for _, n := range c.Blockers {
		if n.Request == nil || n.Request.Op != inspect.Recv && n.Request.Op != inspect.Probe {
			continue
		}
		var nearest *mpi.Backlog
		box := c.Inbox(c.Rank.Number)
		for i := range box.Backlogs {
			b := &box.Backlogs[i]
			if b.Count > b.Takers && n.On.Ranks.Contains(b.From) && a.Comms[b.Comm].Kind != inspect.Window &&
				(nearest == nil || distance(n.Request, b) < distance(n.Request, nearest)) && a.isStray(c, n.Request, b) {
				nearest = b
			}
		}
		if nearest != nil {
			return n.Request, nearest
		}
	}
	return nil, nil
}

// distance says how unlike the wanted message another is. Of a run of tags, the nearest began the fault.
func distance(wanted *inspect.Request, b *mpi.Backlog) int {
	switch {
	case b.Tag == mpi.UnreadTag:
		return math.MaxInt
	case b.Comm != wanted.Comm && b.Tag != wanted.Tag:
		return math.MaxInt - 1
	}
	return max(b.Tag-wanted.Tag, wanted.Tag-b.Tag)
}

// isStray tells a wrong envelope from a message that is merely early.
func (a *analysis) isStray(c *mpi.Call, wanted *inspect.Request, b *mpi.Backlog) bool {
	receiver, sender := c.Rank, a.At(b.From)
	usual := wanted.Tag != inspect.AnyTag && c.IsRoutine(receiver.Number, mpi.Envelope{Comm: wanted.Comm, From: b.From, Tag: wanted.Tag})
	switch {
	case sender.Finished() || hasVanished(sender):
		return receiver.Party.Doomed()
	case sender.Cycle != 0 && sender.Cycle == receiver.Cycle:
		return !usual || !c.IsRoutine(receiver.Number, b.Envelope)
	}
	// A sender that is held up by someone else, or is still at work, may yet send the right one.
	sleep := sender.Lead().Syscall
	return !usual && len(sender.Waits) == 0 && !sender.Dead() && !sender.Trend.Progressed && sleep != nil && sleep.Forever
}

func (a *analysis) messageMismatch(c *mpi.Call, wanted *inspect.Request, stray *mpi.Backlog) finding {
	receiver := c.Rank.Number
	f := finding{
		Finding:  inspect.Finding{Kind: inspect.MessageMismatch, Culprits: inspect.NewRankSet(receiver, stray.From)},
		affected: inspect.NewRankSet(receiver),
	}
	site := wanted.Site
	if site.Line == 0 || !site.IsOwn() {
		site = c.Rank.Where(c.Thread).Site
	}
	f.Sites = []inspect.Site{
		{Ranks: f.affected, Call: wanted.Call, Frame: site},
		{Ranks: inspect.NewRankSet(stray.From), Call: "the send", Frame: stray.Site},
	}
	f.describe = func(f *finding) {
		f.Origin = originOn(f.Sites[1].Ranks, a.Stacks[stray.Stack], stray.Site, "")
		want, got := "tag "+inspect.TagName(wanted.Tag), fmt.Sprintf("tag %d", stray.Tag)
		if wanted.Tag == inspect.AnyTag {
			want = "any tag"
		}
		if wanted.Several {
			want = "other messages, for which it probes in turn"
		}
		if stray.Tag == mpi.UnreadTag {
			got = "other tags"
		}
		f.Advice = "Give the send and the receive the same tag. If both tags are meant, receive the messages in the order in which they are sent."
		if stray.Comm != wanted.Comm {
			want, got = want+" on "+a.CommName(wanted.Comm), got+" on "+a.CommName(stray.Comm)
			f.Advice = "Send and receive on the same communicator. A duplicate has the same ranks, but its messages are apart."
		}
		f.Summary = fmt.Sprintf("Rank %d waits%s for %s, but rank %d sent %s%s.", receiver, words.At(site), want, stray.From, got, words.At(stray.Site))
		a.describeWaits(f, inspect.NewRankSet(receiver))
		count, all := stray.Count-stray.Takers, unmatchedFrom(c.Inbox(receiver), stray.From)
		if stray.Tag == mpi.UnreadTag {
			count = all
		}
		f.show(stray.From, inspect.MPILayer, 0, "Rank %d has sent it %s with %s that no receive matches.", stray.From, words.Plural(count, "message"), got)
		if all > count {
			f.say("It has sent at least %d more that none matches, with other tags or communicators.", all-count)
		}
		switch sender := a.At(stray.From); {
		case sender.Cycle != 0 && sender.Cycle == c.Rank.Cycle && sender != c.Rank && awaitsOnlyMessages(sender):
			a.describeWaits(f, sender.Party.Ranks)
			f.Advice += " If that message is meant for a later receive, the fault is that the ranks wait for each other: let one of them send first."
		case awaitsCancelled(sender):
			a.describeWaits(f, sender.Party.Ranks)
		default:
			a.describeGroups(f, sender.Party.Ranks)
		}
	}
	return f
}

func unmatchedFrom(box *mpi.Inbox, sender int) (count int) {
	for _, b := range box.Backlogs {
		if b.From == sender {
			count += max(0, b.Count-b.Takers)
		}
	}
	return count
}

func awaitsOnlyMessages(r *waits.Rank) bool {
	needs := slices.Collect(blockersOf(r))
	return len(needs) > 0 && !slices.ContainsFunc(needs, func(n mpi.Need) bool {
		return n.Request == nil || n.Request.Op != inspect.Recv && n.Request.Op != inspect.Probe
	})
}

func awaitsCancelled(r *waits.Rank) bool {
	return slices.ContainsFunc(slices.Collect(blockersOf(r)), func(n mpi.Need) bool { return n.Request != nil && n.Request.Cancelled })
}

// mergeAlike makes one finding of those that have the same sites, since they are one fault.
func mergeAlike(findings []finding) []finding {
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
		m.Culprits, m.affected = append(m.Culprits, f.Culprits...), append(m.affected, f.affected...)
		m.Sites[1].Ranks = append(m.Sites[1].Ranks, f.Sites[1].Ranks...)
	}
	for i := range merged {
		m := &merged[i]
		m.Culprits, m.affected, m.Sites[1].Ranks = m.Culprits.Union(nil), m.affected.Union(nil), m.Sites[1].Ranks.Union(nil)
		m.Sites[0].Ranks = m.affected
		if describe, receivers := m.describe, m.affected; receivers.Len() > 1 {
			m.describe = func(f *finding) {
				describe(f)
				f.say("The same lines hold up %s.", receivers.Phrase())
			}
		}
	}
	return merged
}
