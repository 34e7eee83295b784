package rules

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

// describeGroups adds a line for each position that the ranks are at.
func (a *analysis) describeGroups(f *finding, ranks inspect.RankSet) {
	groups := a.groups(ranks)
	for _, group := range groups[:min(len(groups), mostLines)] {
		first := a.At(group.Ranks[0].First)
		lead, who := leadOf(first), words.Capital(words.Subject(group.Ranks, "is", "are"))
		if first.Worker != nil {
			who = fmt.Sprintf("On %s, another thread (%d on rank %d) is", group.Ranks.Phrase(), lead.TID, first.Number)
		}
		f.show(first.Number, inspect.StackLayer, uint64(lead.TID), "%s %s.", who, waits.Whereabouts(group.Position, lead))
	}
	if len(groups) > mostLines {
		f.say("The others are at %d more places.", len(groups)-mostLines)
	}
}

// describeWaits adds a line for each way in which the ranks wait.
func (a *analysis) describeWaits(f *finding, ranks inspect.RankSet) {
	edges := a.edgesFrom(ranks)
	for _, e := range edges[:min(len(edges), mostLines)] {
		first := a.At(e.From[0].First)
		whom := e.To.Phrase()
		if e.Any && e.To.Len() > 1 {
			whom = "any of " + whom
		}
		age := words.Span(first.Waits[0].Age)
		if !first.Probed { // the call may be older than the first look at it
			age = "at least " + age
		}
		f.show(first.Number, inspect.MPILayer, 0, "%s for %s in %s, for %s.", words.Capital(words.Subject(e.From, "waits", "wait")), whom, e.What, age)
	}
	if len(edges) > mostLines {
		f.say("There are %d more such waits.", len(edges)-mostLines)
	}
}

// leadOf returns the thread that stands for a rank in a finding.
func leadOf(r *waits.Rank) *inspect.Thread {
	if r.Worker != nil {
		return r.Worker
	}
	return r.Lead()
}

// groups sorts ranks by position, in the order of their first members.
func (a *analysis) groups(ranks inspect.RankSet) []inspect.Group {
	var groups []inspect.Group
	index := map[*inspect.Position]int{}
	for r := range a.Among(ranks) {
		position := r.Place(leadOf(r))
		at, seen := index[position]
		if !seen {
			at, index[position] = len(groups), len(groups)
			groups = append(groups, inspect.Group{Position: *position})
		}
		groups[at].Ranks = waits.Extend(groups[at].Ranks, r.Number)
	}
	return groups
}

// placeOf says where some ranks are, such as " in MPI_Recv at a.c:9", as far as that holds for all of them.
func (a *analysis) placeOf(ranks inspect.RankSet, thread func(*waits.Rank) *inspect.Thread) string {
	var shared *inspect.Position
	for r := range a.Among(ranks) {
		switch p := r.Place(thread(r)); {
		case shared == nil:
			shared = new(*p)
		case p.Call != shared.Call:
			return ""
		case p.Site.Line != shared.Site.Line || p.Site.File != shared.Site.File || p.Site.Line == 0 && p.Site != shared.Site:
			shared.Site = inspect.Frame{}
		}
	}
	if shared == nil || shared.Call == "" {
		return ""
	}
	return " in " + shared.Call + words.At(shared.Site)
}

// coverAll reports whether the sites have every one of the ranks. A rank's call can have no known line.
func coverAll(sites []inspect.Site, ranks inspect.RankSet) bool {
	covered := 0
	for _, site := range sites {
		covered += site.Ranks.Len()
	}
	return covered == ranks.Len()
}

func waitingThread(r *waits.Rank) *inspect.Thread { return r.Waits[0].Waiter.Thread }

func (a *analysis) sites(ranks inspect.RankSet) []inspect.Site {
	var sites []inspect.Site
	for _, group := range a.groups(ranks) {
		if r := a.At(group.Ranks[0].First); group.Call == "" && len(r.Waits) > 0 && r.Worker == nil { // a wait on verbs
			group.Call = r.Waits[0].Call
		}
		at := slices.IndexFunc(sites, func(s inspect.Site) bool { return s.Call == group.Call && s.Frame == group.Site })
		switch {
		case at >= 0:
			sites[at].Ranks = sites[at].Ranks.Union(group.Ranks)
		case group.Site != inspect.Frame{} && len(sites) < mostLines:
			sites = append(sites, inspect.Site{Ranks: group.Ranks, Call: group.Call, Frame: group.Site})
		}
	}
	return sites
}

// describeAstray points out a message that one of the ranks awaits, if its sender addressed it to another.
func (a *analysis) describeAstray(f *finding, ranks inspect.RankSet) {
	passed := map[mpi.Envelope]bool{}
	for r := range a.Among(ranks) {
		for _, c := range callsOf(r) {
			for _, n := range c.Blockers {
				if n.Request == nil || n.Request.Op != inspect.Recv || !hasSent(a.At(n.Request.Peer)) || passed[mpi.PatternOf(n.Request)] {
					continue
				}
				passed[mpi.PatternOf(n.Request)] = true
				if to, b := a.astray(c.Matcher, mpi.PatternOf(n.Request)); b != nil {
					f.show(b.From, inspect.MPILayer, 0, "Rank %d awaits tag %d from rank %d, which sent that tag%s to rank %d, where no receive matches it.",
						r.Number, b.Tag, b.From, words.At(b.Site), to)
					if c.IsRoutine(r.Number, b.Envelope) && f.Cause == nil { // that receive has been right before
						f.Origin = cmp.Or(originOn(inspect.NewRankSet(b.From), a.Stacks[b.Stack], b.Site, ""), f.Origin)
					}
					f.Advice = "First check that send's destination and that receive's source, which count within their communicator. " + f.Advice
					return
				}
			}
		}
	}
}

func hasSent(r *waits.Rank) bool { return r.HasLedger() && len(r.MPI.Ledger) > 0 }

// astray finds a rank that has left such a message unreceived, and never had one before.
func (a *analysis) astray(m *mpi.Matcher, e mpi.Envelope) (int, *mpi.Backlog) {
	if sender := a.At(e.From); sender.HasLedger() {
		for _, channel := range sender.MPI.Ledger {
			if channel.Comm != e.Comm || len(channel.Sent) == 0 {
				continue
			}
			if b := m.Inbox(channel.Peer).Unmatched(e); b != nil && !m.IsRoutine(channel.Peer, e) {
				return channel.Peer, b
			}
		}
	}
	return 0, nil
}
