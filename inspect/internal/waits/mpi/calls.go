// Package mpi turns the MPI calls that threads stay in into Waits. It matches each call's requests
// against what the other ranks have sent, posted and entered, whether the probe saw that or not.
package mpi

import (
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// State says how far a request has come.
type State uint8

// The states.
const (
	// Done needs nothing more from anyone.
	Done State = iota
	// Matched only needs its peers to keep calling MPI, and is never an edge of a cycle.
	Matched
	// Soft has not been matched, but MPI may complete it anyway: it may buffer a send, and need not
	// synchronise a collective. Only the thread's being seen idle shows that it did not.
	Soft
	// Firm cannot complete until the other party acts.
	Firm
	// Opaque is a request whose needs are unknown.
	Opaque
)

// Need is one request's dependence on other ranks.
type Need struct {
	State
	On         *waitgraph.Party
	Request    *inspect.Request // nil for MPI_Init and MPI_Finalize
	Collective *Collective      // that the request is part of
	// Departed, if set, is shown in place of a party that is only the waiting rank itself.
	Departed *waitgraph.Party

	rather *waitgraph.Party // whom a soft need may really be waiting for, though they have done their part
	doubt  string           // why it may have been met after all
}

// Call is the Reason of a thread that stayed in one MPI call.
type Call struct {
	*Matcher
	Rank   *waits.Rank
	Thread *inspect.Thread
	Age    time.Duration
	Any    bool   // it returns when one of its requests completes
	Needs  []Need // all of them
	// Blockers are the needs that explain the wait, and Shown those that are the Wait's parties.
	Blockers, Shown []Need

	call *inspect.Call
}

// Calls adds a Wait for each thread that stayed in an MPI call.
func Calls(j *waits.Job) {
	m := NewMatcher(j)
	for r := range j.Seen() {
		if r.Singleton != nil {
			callsInOwnWorld(r)
			continue
		}
		for i := range r.Threads {
			if call, age := r.CallOf(&r.Threads[i]); call != nil {
				c := &Call{Matcher: m, Rank: r, Thread: &r.Threads[i], Age: age, call: call}
				r.Add(c.Thread, c.wait(c.readNeeds()))
			}
		}
	}
}

// callsInOwnWorld is for a process that is rank 0 of a world of 1, and so can only wait for itself.
func callsInOwnWorld(r *waits.Rank) {
	world, only := *r.Job.Snapshot, *r.Rank
	only.Rank, only.Singleton = 0, nil
	world.Job.Size, world.Ranks = 1, []inspect.Rank{only}
	for _, w := range waits.Read(&world, Calls).At(0).Waits {
		t := w.Waiter.Thread
		own := &waitgraph.Wait{Strength: waitgraph.Passing, Call: w.Call, Age: w.Age, Reason: waitgraph.Text(w.Call + words.At(r.Where(t).Site))}
		if len(w.Blockers()) > 0 {
			own.On, own.Strength, own.Doubt = []*waitgraph.Party{r.Party}, w.Strength, w.Doubt
		}
		r.Add(t, own)
	}
}

// readNeeds reports whether they are only a guess.
func (c *Call) readNeeds() (guessed bool) {
	r, m := c.Rank, c.Matcher
	c.Any = c.call.Waits == inspect.WaitsForAny || c.call.Waits == inspect.Polls
	switch r.Phase {
	case inspect.Initializing:
		c.Needs = []Need{m.needOfInit()}
	case inspect.Finalizing:
		c.Needs = []Need{m.needOfFinalize()}
	}
	requests := m.requests(r)
	c.Needs = slices.Grow(c.Needs, min(len(requests), fewRequests))
	for i := range requests {
		if q := &requests[i]; q.Waiter == c.Thread.TID {
			n := m.needOf(r, i)
			// Of a transfer that only a stack shows the size is unknown, so no stall is suspected of it.
			if n.State != Matched || r.MPI != nil {
				n.Request = q
			}
			// A lock that nobody else holds says nothing beside the access that it guards.
			if q.Op != inspect.WindowLock || n.State != Matched || awaitedAccess(r, q) == nil {
				c.Needs = append(c.Needs, n)
			}
		}
	}
	if !r.HasLedger() {
		if guessed = len(c.Needs) == 0; guessed {
			c.Needs = []Need{{State: Soft, On: m.likelyPeers()}}
		}
		return guessed
	}
	// MPI_Testall reports no request as complete until all are.
	if c.call.Name == "MPI_Testall" && !slices.ContainsFunc(c.Needs, func(n Need) bool { return n.Request != nil && n.Request.Op == inspect.Probe }) {
		c.Any = false
	}
	if strings.HasPrefix(c.call.Name, "MPI_Buffer_detach") {
		c.Needs = m.needsOfDetach(r)
	}
	if c.call.Unknown > 0 || c.call.Waits == inspect.Unmodelled {
		c.Needs = append(c.Needs, Need{State: Opaque})
	}
	return false
}

// In returns the needs in some states. An unmatched one that is for no rank is left out.
func (c *Call) In(states ...State) []Need {
	unwanted := func(n Need) bool {
		return !slices.Contains(states, n.State) || n.On != nil && len(n.On.Ranks) == 0 && n.State != Matched
	}
	return without(c.Needs, unwanted)
}

// without copies the needs only if some go and some stay.
func without(needs []Need, unwanted func(Need) bool) []Need {
	switch {
	case !slices.ContainsFunc(needs, unwanted):
		return slices.Clip(needs)
	case !slices.ContainsFunc(needs, func(n Need) bool { return !unwanted(n) }):
		return nil
	}
	return slices.DeleteFunc(slices.Clone(needs), unwanted)
}

// chooseBlockers prefers firm needs. Beside one, a soft or doubtful need may long have been met. It
// reports whether meeting one of them may be enough.
func (c *Call) chooseBlockers() (any bool) {
	switch firm := c.In(Firm); {
	case c.Any && len(c.In(Done, Matched, Opaque)) > 0:
	case c.Any:
		c.Blockers, any = c.In(Firm, Soft), true
	case len(firm) > 0:
		if c.Blockers = without(firm, func(n Need) bool { return n.doubt != "" }); len(c.Blockers) == 0 {
			c.Blockers = firm
		}
	case len(c.In(Opaque)) == 0:
		c.Blockers, any = c.In(Soft), true
	}
	return any
}

func (c *Call) wait(guessed bool) *waitgraph.Wait {
	w := &waitgraph.Wait{Reason: c, Call: c.call.Name, Age: c.Age, Any: c.chooseBlockers(), Strength: waitgraph.Certain}
	rank, unblocked, unmodelled := c.Rank.Number, len(c.Blockers) == 0, len(c.In(Opaque)) > 0
	firm := !slices.ContainsFunc(c.Blockers, func(n Need) bool { return n.State == Soft || !c.wellKnown(n.On) })
	var owed []Need // matched, while the peer has yet to do its half
	if w.Any = w.Any || unblocked; w.Any {
		owed = without(c.In(Matched), func(n Need) bool { return !c.PeerOwesHalf(n) })
	}
	doubted := waitgraph.Likely
	if unblocked {
		doubted = waitgraph.Passing
	} else if guessed {
		w.Strength = waitgraph.Guessed
	}
	switch {
	case c.call.Waits == inspect.Polls:
		w.Weaken(doubted, "rank %d polls with %s, and its loop may give up", rank, w.Call)
	case unblocked && unmodelled:
		w.Weaken(doubted, "rank %d is in %s, on something that the probe does not model", rank, w.Call)
	case (!firm || unblocked) && !c.Idle(), unblocked && (c.Any || !slices.ContainsFunc(owed, c.hasHaltedPeer)):
		w.Weaken(doubted, "rank %d's %s may still complete by itself", rank, w.Call)
	}
	switch {
	case !unblocked:
		c.Shown = c.Blockers
		for _, n := range owed {
			w.Else = append(w.Else, n.On)
		}
	case w.Strength == waitgraph.Certain:
		c.Shown = owed
	default:
		c.Shown = slices.Clone(c.In(Firm, Soft, Matched))
		for i, n := range c.Shown {
			if n.Departed != nil && len(n.Departed.Ranks) > 0 {
				c.Shown[i].On = n.Departed
			}
		}
		if unmodelled {
			c.Shown = append(c.Shown, Need{State: Opaque, On: c.job.Unknown})
		}
	}
	w.On = make([]*waitgraph.Party, 0, len(c.Shown))
	for _, n := range c.Shown {
		if w.On = append(w.On, n.On); n.rather != nil {
			w.Else = append(w.Else, n.rather)
		}
		if n.doubt != "" {
			w.Weaken(waitgraph.Likely, "%s", n.doubt)
		}
	}
	return w
}

// wellKnown is false where a rank's ledger is unknown, as if it died unseen. What it sent last may
// still be on its way.
func (c *Call) wellKnown(p *waitgraph.Party) bool {
	return c.job.Count(p, "without a ledger", func(r *waits.Rank) bool { return !r.HasLedger() }) == 0
}

func (c *Call) hasHaltedPeer(n Need) bool {
	return c.job.Count(n.On, "halted", func(r *waits.Rank) bool { return r.Stopped() || r.Dead() && !r.Finished() }) > 0
}

// PeerOwesHalf reports whether the peer of a matched message still has its side of it pending.
func (c *Call) PeerOwesHalf(n Need) bool {
	own := n.Request
	if own == nil || own.Op != inspect.Send && own.Op != inspect.Recv || len(n.On.Ranks) == 0 {
		return true
	}
	peer := c.job.At(n.On.Ranks[0].First)
	if own.Op == inspect.Send && peer.HasLedger() && c.hasPending(peer.Number, inspect.Recv, Envelope{own.Comm, c.Rank.Number, own.Tag}) ||
		own.Op == inspect.Recv && peer.HasLedger() && c.hasPending(peer.Number, inspect.Send, Envelope{own.Comm, c.Rank.Number, own.Tag}) {
		return true
	}
	return !peer.Observed() || peer.MPI != nil && slices.ContainsFunc(peer.MPI.Requests, func(q inspect.Request) bool {
		return q.Op == inspect.Transfer || AreHalves(own, c.Rank.Number, &q)
	})
}

// AreHalves reports whether a rank's request and one of its peer's could be the two sides of a message.
func AreHalves(own *inspect.Request, rank int, other *inspect.Request) bool {
	return other.Comm == own.Comm && other.Op != own.Op && other.Op != inspect.Collective &&
		(other.Peer == rank || other.Peer == inspect.AnyRank) && (other.Tag == own.Tag || other.Tag == inspect.AnyTag || own.Tag == inspect.AnyTag)
}

// Idle reports whether the thread has had every chance to finish its call unaided: it has run, its
// progress engine found nothing to do, and any transfer has had time to end.
func (c *Call) Idle() bool {
	var bytes float64
	for _, n := range c.Needs {
		if n.Request != nil && (n.State == Matched || n.Request.Op == inspect.Collective) {
			bytes += float64(max(n.Request.Bytes, 0))
		}
	}
	grace := waits.LongCall
	if !c.Rank.HasLedger() { // its age is only how long it has been watched, and nothing is proven of it
		grace /= 2
	}
	return (c.Age-grace).Seconds() >= bytes/waits.SlowestLink && c.Polls()
}

// Polls reports whether the thread looked for work in the window, and found none.
func (c *Call) Polls() bool {
	t := c.Thread
	if !t.Trend.Ran {
		return false
	}
	if t.Trend.Engine == inspect.EngineSpinning {
		return t.Trend.UsefulRate == 0
	}
	// Without an engine to watch, a spinning thread must do. MPI_Init and MPI_Finalize doze instead.
	return t.Engine == nil && t.State == inspect.Running && !strings.HasPrefix(c.call.Name, "MPI_File_") || c.Rank.Phase != inspect.Initialized
}
