package diagnose

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"mpistuck/inspect"
)

func capital(text string) string {
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// agree picks the form of a verb that fits a set of ranks.
func agree(ranks inspect.RankSet, one, many string) string {
	if ranks.Len() == 1 {
		return one
	}
	return many
}

// subject is a set of ranks with a verb, as "rank 1 is" or "ranks 1-3 are".
func subject(ranks inspect.RankSet, one, many string) string {
	return ranks.Phrase() + " " + agree(ranks, one, many)
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func span(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func at(site inspect.Frame) string {
	if site.Place() == "" {
		return ""
	}
	return " at " + site.Place()
}

// doing says where a thread is, to follow its name: "is asleep in read at io.c:12".
func (a *analysis) doing(r *rankState, t *inspect.Thread) string {
	return "is " + whereabouts(a.Where(r.Rank, t), t)
}

func whereabouts(p inspect.Position, t *inspect.Thread) string {
	switch {
	case p.Activity == inspect.IsDead || p.Activity == inspect.IsFinished:
		return "gone"
	case p.Activity == inspect.IsHeld:
		return "held by mpistuck" + at(p.Site)
	case p.Activity == inspect.IsStopped && p.Call == "":
		return "stopped outside MPI" + at(p.Site)
	case p.Activity == inspect.Works:
		return "busy communicating with others"
	case p.Call != "" && (t.Call == nil || t.Call.Waits == inspect.Unmodelled) && t.Sequence != 0:
		return "in " + p.Call + at(p.Site) + ", which the probe does not model"
	case p.Call != "":
		return "in " + p.Call + at(p.Site)
	case t.Syscall != nil:
		return "outside MPI, asleep in " + t.Syscall.Name + at(p.Site)
	case p.Activity == inspect.Runs:
		return "running outside MPI" + at(p.Site)
	}
	return "outside MPI" + at(p.Site)
}

// describeGroups adds a line for each position that the ranks are at.
func (a *analysis) describeGroups(f *finding, ranks inspect.RankSet) {
	groups := a.groups(ranks)
	for _, group := range groups[:min(len(groups), mostLines)] {
		first := &a.ranks[group.Ranks[0].First]
		lead, who := a.lead(first), capital(subject(group.Ranks, "is", "are"))
		if first.worker != nil {
			who = fmt.Sprintf("On %s, another thread (%d on rank %d) is", group.Ranks.Phrase(), lead.TID, first.Rank.Rank)
		}
		f.show(first.Rank.Rank, inspect.StackLayer, uint64(lead.TID), "%s %s.", who, whereabouts(group.Position, lead))
	}
	if len(groups) > mostLines {
		f.say("The others are at %d more places.", len(groups)-mostLines)
	}
}

// purpose says what a need is for, as "tag 7 on MPI_COMM_WORLD".
func (a *analysis) purpose(w *wait, n need) string {
	q := n.request
	if q == nil {
		return ""
	}
	var text string
	switch q.Op {
	case inspect.Collective:
		if text = "on " + a.CommName(q.Comm); q.Ordinal > 0 { // only the probe counts them
			text = fmt.Sprintf("collective %d %s", q.Ordinal, text)
		}
	case inspect.Send, inspect.Recv, inspect.Probe:
		if text = "tag " + inspect.TagName(q.Tag); q.Tag == inspect.AnyTag {
			text = "any tag"
		}
		if name := a.CommName(q.Comm); name != "MPI_COMM_WORLD" {
			text += " on " + name
		}
	case inspect.WindowLock:
		if text = "the lock on rank " + inspect.PeerName(q.Peer); q.Peer == inspect.AnyRank {
			text = "the lock on every rank"
		}
		text += " of " + a.CommName(q.Comm)
	case inspect.WindowAccess:
		text = "on " + a.CommName(q.Comm)
	case inspect.Transfer:
		text = "a matched message"
	default:
		text = "an epoch on " + a.CommName(q.Comm)
	}
	if q.Call != w.thread.Call.Name && q.Op != inspect.WindowLock {
		text = q.Call + at(q.Site) + ", " + text
	}
	if q.Cancelled {
		text += ", cancelled in vain"
	}
	if n.strength == moving && q.Op != inspect.Transfer && q.Op != inspect.WindowAccess && q.Op != inspect.WindowLock {
		text += ", matched"
	}
	return text
}

// label names a wait's call and place, with what it is for.
func (a *analysis) label(w *wait, n need) string {
	p := a.Where(w.rank.Rank, w.thread)
	text := cmp.Or(p.Call, w.thread.Call.Name)
	if purpose := a.purpose(w, n); purpose != "" {
		text += " (" + purpose + ")"
	}
	return text + at(p.Site)
}

// describeWaits adds a line for each way in which the ranks wait.
func (a *analysis) describeWaits(f *finding, ranks inspect.RankSet) {
	edges := a.edgesFrom(ranks)
	for _, e := range edges[:min(len(edges), mostLines)] {
		first := &a.ranks[e.From[0].First]
		whom := e.To.Phrase()
		if e.Any && e.To.Len() > 1 {
			whom = "any of " + whom
		}
		age := span(first.waits[0].age())
		if !first.Probed { // the call may be older than the first look at it
			age = "at least " + age
		}
		f.show(first.Rank.Rank, inspect.MPILayer, 0, "%s for %s in %s, for %s.", capital(subject(e.From, "waits", "wait")), whom, e.What, age)
	}
	if len(edges) > mostLines {
		f.say("There are %d more such waits.", len(edges)-mostLines)
	}
}
