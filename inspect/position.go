package inspect

import (
	"cmp"
	"slices"
)

// Position is where a thread is, in the few words that a list of ranks has room for.
type Position struct {
	Activity Activity
	Call     string // the MPI call, or empty outside MPI
	Site     Frame  // the program's frame that made the call, or else its innermost
	API      string // the library's function that is called there, where that is not the MPI call itself
}

// Activity is what a thread is doing, in one word.
type Activity string

// The activities.
const (
	Works      Activity = "works"   // its rank completed communication
	Runs       Activity = "runs"    // on a CPU, outside MPI
	Spins      Activity = "spins"   // on a CPU, in an MPI call
	Polling    Activity = "polls"   // in a loop of Test or Iprobe
	Asleep     Activity = "asleep"  // blocked in a system call
	InStateD   Activity = "state D" // in uninterruptible sleep
	IsStopped  Activity = "stopped"
	IsHeld     Activity = "held"
	IsDead     Activity = "dead"
	IsFinished Activity = "exited" // after MPI_Finalize
)

// Where returns the position of one thread of a rank.
func (s *Snapshot) Where(r *Rank, t *Thread) Position { return s.Locator().Where(r, t) }

// LeftCall reports whether a thread runs the program's code, though the probe has had it in one MPI
// call through the window: MPI has called back, or the program has jumped out.
func (s *Snapshot) LeftCall(t *Thread) bool { return s.Locator().LeftCall(t) }

// Locator answers Where and LeftCall for many threads, and reads each stack only once. It is not for concurrent use.
type Locator struct {
	s      *Snapshot
	stacks map[StackID]*stackFacts
}

// Locator returns a new one. The Snapshot's stacks must not change while it is in use.
func (s *Snapshot) Locator() *Locator { return &Locator{s, map[StackID]*stackFacts{}} }

type stackFacts struct {
	call, api string
	site, own Frame
	outside   bool // of any MPI call, or in a callback of one
}

func (l *Locator) factsOf(id StackID) *stackFacts {
	if facts := l.stacks[id]; facts != nil {
		return facts
	}
	facts, stack := &stackFacts{}, l.s.Stacks[id]
	facts.call, facts.site = stack.MPICall()
	facts.own, facts.api = stack.OwnCall()
	if stack.InCallback() {
		facts.outside = facts.call == ""
	} else {
		facts.outside = len(stack.Frames) > 0 && stack.Truncated == "" &&
			!slices.ContainsFunc(stack.Frames, func(f Frame) bool { return f.Origin() == MPICode || f.Origin() == ProbeCode })
	}
	l.stacks[id] = facts
	return facts
}

// Where is Snapshot.Where.
func (l *Locator) Where(r *Rank, t *Thread) Position {
	var p Position
	if t.Call != nil && (t.InCall() || !r.Trend.Known) && !l.LeftCall(t) {
		p.Call, p.Site = t.Call.Name, t.Call.Site
	} else if seen := r.SeenCall(t.TID); seen != nil {
		p.Call, p.Site = seen.Call.Name, seen.Call.Site
	}
	if p.Site.Line == 0 || l.s.Claimed || t.Call == nil || t.Call.Indirect || p.Site.IsScript() || !p.Site.IsOwn() {
		stack := l.factsOf(t.Stack)
		// A loop that polls may be caught between two calls.
		if p.Site == (Frame{}) || stack.site.Line > 0 && (p.Site.Line == 0 || stack.call != "" || !p.Site.IsOwn()) {
			p.Site = stack.site
		}
		p.Call = cmp.Or(p.Call, stack.call)
		if stack.own == p.Site && stack.api != stack.call && stack.call != "" {
			p.API = stack.api
		}
	}
	p.Activity = activity(r, t, p.Call != "")
	return p
}

// LeftCall is Snapshot.LeftCall.
func (l *Locator) LeftCall(t *Thread) bool {
	return t.Trend.Unchanged && t.Call != nil && t.Call.Waits != Polls && l.factsOf(t.Stack).outside
}

func activity(r *Rank, t *Thread, inMPI bool) Activity {
	switch {
	case r.State.Dead() && r.MPI != nil && r.MPI.Phase == Finalized:
		return IsFinished
	case r.State.Dead():
		return IsDead
	case r.Held:
		return IsHeld
	case r.State == Stopped || r.State == Traced:
		return IsStopped
	case r.Trend.Progressed:
		return Works
	case t.State == Uninterruptible:
		return InStateD
	case t.Call != nil && t.Call.Waits == Polls && t.InCall(), r.seenPolling(t):
		return Polling
	case t.State != Running && t.Trend.Engine != EngineSpinning:
		return Asleep
	case inMPI:
		return Spins
	}
	return Runs
}

func (r *Rank) seenPolling(t *Thread) bool {
	seen := r.SeenCall(t.TID)
	return seen != nil && seen.Call.Waits == Polls
}

// Lead returns the thread that best stands for a rank: one in state D, else one in an MPI call, else
// the main thread. It is a zero Thread if none was seen.
func (s *Snapshot) Lead(r *Rank) *Thread {
	switch len(r.Threads) {
	case 0:
		return &Thread{}
	case 1:
		return &r.Threads[0]
	}
	for _, telling := range []func(*Thread) bool{
		func(t *Thread) bool { return t.State == Uninterruptible },
		(*Thread).InCall,
		func(t *Thread) bool { return r.SeenCall(t.TID) != nil },
		func(t *Thread) bool {
			if r.MPI != nil && !r.FromOutside() {
				return false
			}
			call, _ := s.Stacks[t.Stack].MPICall()
			return call != ""
		},
	} {
		for i := range r.Threads {
			if telling(&r.Threads[i]) {
				return &r.Threads[i]
			}
		}
	}
	return &r.Threads[0]
}

// Position returns where a rank's leading thread is.
func (s *Snapshot) Position(r *Rank) Position { return s.Where(r, s.Lead(r)) }

// Group is the ranks that are at one position.
type Group struct {
	Ranks RankSet
	Position
}

// Groups sorts the ranks by position. The smallest group comes first, since the odd rank out is
// the one to look at.
func (s *Snapshot) Groups() []Group {
	var groups []Group
	index, locator := map[Position]int{}, s.Locator()
	for i := range s.Ranks {
		r := &s.Ranks[i]
		position := locator.Where(r, s.Lead(r))
		at, seen := index[position]
		if !seen {
			at, index[position] = len(groups), len(groups)
			groups = append(groups, Group{Position: position})
		}
		groups[at].Ranks = groups[at].Ranks.extend(Span{r.Rank, r.Rank})
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return a.Ranks.Len() - b.Ranks.Len() })
	return groups
}
