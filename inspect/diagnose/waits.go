package diagnose

import (
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
)

// longCall is the age from which a call counts as a wait in a first sample, and from which a call
// that could in principle finish by itself is taken not to.
const longCall = time.Second

// slowestLink is the bandwidth, in bytes a second, below which a transfer counts as not moving.
const slowestLink = 50 << 20

// target is some ranks that are waited for. All the waits on one collective share a target, so N
// ranks that wait for M cost N+M edges.
type target struct {
	ranks inspect.RankSet
	any   bool // one of them is enough
	// Its node in each of the two graphs, once it has one.
	likely, certain node
	// Memos for analysis.count.
	unknown, halted, unfinished, selfAwaiting, busy int
}

type setKey struct {
	what string
	comm inspect.CommID
}

// set returns the shared target with that key.
func (a *analysis) set(key setKey, any bool, ranks func() inspect.RankSet) *target {
	if a.sets[key] == nil {
		a.sets[key] = &target{ranks: a.world(ranks()), any: any}
	}
	return a.sets[key]
}

func (a *analysis) one(rank int) *target {
	r := a.at(rank)
	if r.alone == nil {
		r.alone = &target{ranks: a.world(inspect.NewRankSet(rank))}
	}
	return r.alone
}

// strength says how surely a request holds up its thread.
type strength uint8

const (
	// done needs nothing more from anyone.
	done strength = iota
	// moving has been matched. It needs its peers to keep calling MPI, and is never an edge of a cycle.
	moving
	// soft has not been matched, but MPI may complete it anyway: it may buffer a send, and need not
	// synchronise a collective. Only the thread's being seen idle shows that it did not.
	soft
	// firm cannot complete until the target acts.
	firm
	// opaque is a request whose needs are unknown.
	opaque
)

// need is one request's dependence on other ranks.
type need struct {
	// departed, if set, is shown in place of a target that is only the waiting rank itself.
	departed *target
	strength
	on      *target
	rather  *target          // whom a soft need may really be waiting for, though they have done their part
	request *inspect.Request // nil for MPI_Init and MPI_Finalize
	doubt   string           // why it may have been met after all
}

// wait is a thread that stayed in one MPI call.
type wait struct {
	rank   *rankState
	thread *inspect.Thread
	any    bool
	final  bool   // in MPI_Finalize: it waits for everyone, and will never help anyone
	needs  []need // all of them
	// blockers are the needs that explain the wait. Either all must be met, or with `either` one.
	blockers []need
	either   bool
}

func (w *wait) age() time.Duration { return w.rank.Age(w.thread.Call.Since) }

func (a *analysis) readWaits() {
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if !r.observed() || !r.stalled() {
			continue
		}
		for i := range r.Threads {
			if t := &r.Threads[i]; a.staysInCall(r, t) {
				r.waits = append(r.waits, a.readWait(r, t))
			}
		}
	}
}

func (a *analysis) staysInCall(r *rankState, t *inspect.Thread) bool {
	switch {
	case !t.InCall():
		return false
	case !r.Trend.Known:
		return r.Age(t.Call.Since) >= longCall
	case t.Call.Waits == inspect.Polls:
		return t.Trend.Unchanged
	}
	return t.Trend.Unchanged && !a.LeftCall(t)
}

func (a *analysis) readWait(r *rankState, t *inspect.Thread) *wait {
	w := &wait{rank: r, thread: t, any: t.Call.Waits == inspect.WaitsForAny || t.Call.Waits == inspect.Polls}
	switch r.MPI.Phase {
	case inspect.Initializing:
		w.needs = []need{a.needOfInit()}
	case inspect.Finalizing:
		w.final = true
		w.needs = []need{{strength: soft, on: a.set(setKey{what: "unfinished"}, false, func() inspect.RankSet {
			return a.where(func(r *rankState) bool { return !r.finished() || r.MPI.Exited && r.MPI.Phase == inspect.Initialized }).Union(a.Unseen())
		})}}
	}
	for i := range r.MPI.Requests {
		if request := &r.MPI.Requests[i]; request.Waiter == t.TID {
			n := a.needOf(r, i)
			// A lock that nobody else holds says nothing beside the access that it guards.
			if n.request = request; request.Op != inspect.WindowLock || n.strength != moving || awaitedAccess(r, request) == nil {
				w.needs = append(w.needs, n)
			}
		}
	}
	// MPI_Testall reports no request as complete until all are.
	if t.Call.Name == "MPI_Testall" && !slices.ContainsFunc(w.needs, func(n need) bool { return n.request != nil && n.request.Op == inspect.Probe }) {
		w.any = false
	}
	if strings.HasPrefix(t.Call.Name, "MPI_Buffer_detach") {
		w.needs = a.needsOfDetach(r)
	}
	if t.Call.Unknown > 0 || t.Call.Waits == inspect.Unmodelled {
		w.needs = append(w.needs, need{strength: opaque})
	}
	w.chooseBlockers()
	return w
}

// needOfInit is soft: the common MPIs synchronise in MPI_Init, but none has to.
func (a *analysis) needOfInit() need {
	late := a.set(setKey{what: "not in MPI_Init"}, false, func() inspect.RankSet {
		return a.where(func(r *rankState) bool { return !r.observed() || r.dead() || r.MPI.Phase == inspect.NotStarted }).Union(a.Unseen())
	})
	if len(late.ranks) > 0 {
		return need{strength: soft, on: late}
	}
	return need{strength: moving, on: a.set(setKey{what: "in MPI_Init"}, false, func() inspect.RankSet {
		return a.where(func(r *rankState) bool { return r.observed() && r.MPI.Phase == inspect.Initializing })
	})}
}

func (a *analysis) needOf(r *rankState, index int) need {
	request := &r.MPI.Requests[index]
	comm, known := a.Comms[request.Comm]
	switch {
	case request.Op == inspect.Transfer:
		return need{strength: moving, on: a.one(inspect.NoRank)}
	case request.Cancelled && request.Op == inspect.Recv, request.Peer == inspect.NoRank && request.Op != inspect.Collective:
		return need{strength: done}
	case !known || comm.Foreign || request.Peer == inspect.OutsideRank:
		return need{strength: opaque}
	case request.Cancelled && request.Op == inspect.Send:
		return a.needOfCancelledSend(r, index)
	case request.Cancelled:
		return need{strength: opaque}
	case request.Op == inspect.WindowAccess:
		return need{strength: moving, on: a.one(request.Peer)}
	case request.Op == inspect.Collective:
		return a.needOfCollective(r, request)
	case request.Op == inspect.WindowLock:
		return a.needOfLock(r, request)
	case request.Op == inspect.Send:
		return a.needOfSend(r, index)
	}
	return a.needOfReceive(r, index)
}

func (w *wait) needsOf(wanted ...strength) []need {
	var found []need
	for _, n := range w.needs {
		for _, s := range wanted {
			if n.strength == s && (n.on == nil || len(n.on.ranks) > 0 || s == moving) {
				found = append(found, n)
			}
		}
	}
	return found
}

// chooseBlockers prefers firm needs. Beside one, a soft or doubtful need may long have been met.
func (w *wait) chooseBlockers() {
	switch {
	case w.any && len(w.needsOf(done, moving, opaque)) > 0:
	case w.any:
		w.blockers, w.either = w.needsOf(firm, soft), true
	case len(w.needsOf(firm)) > 0:
		if w.blockers = slices.DeleteFunc(w.needsOf(firm), func(n need) bool { return n.doubt != "" }); len(w.blockers) == 0 {
			w.blockers = w.needsOf(firm)
		}
	case len(w.needsOf(opaque)) == 0:
		w.blockers, w.either = w.needsOf(soft), true
	}
}

// shown returns the needs that stand for the wait in a graph.
func (w *wait) shown() []need {
	if len(w.blockers) > 0 {
		return w.blockers
	}
	needs := w.needsOf(firm, soft, moving)
	for i, n := range needs {
		if n.departed != nil && len(n.departed.ranks) > 0 {
			needs[i].on = n.departed
		}
	}
	return needs
}

// idle reports whether the thread has had every chance to finish its call unaided: it has run, its
// progress engine found nothing to do, and any transfer has had time to end.
func (w *wait) idle() bool {
	var bytes float64
	for _, n := range w.needs {
		if n.request != nil && (n.strength == moving || n.request.Op == inspect.Collective) {
			bytes += float64(max(n.request.Bytes, 0))
		}
	}
	return (w.age()-longCall).Seconds() >= bytes/slowestLink && w.polls()
}

// polls reports whether the thread looked for work in the window, and found none.
func (w *wait) polls() bool {
	t := w.thread
	if !t.Trend.Ran {
		return false
	}
	if t.Trend.Engine == inspect.EngineSpinning {
		return t.Trend.UsefulRate == 0
	}
	// Without an engine to watch, a spinning thread must do. MPI_Init and MPI_Finalize doze instead.
	return t.Engine == nil && t.State == inspect.Running && !strings.HasPrefix(t.Call.Name, "MPI_File_") || w.rank.MPI.Phase != inspect.Initialized
}

func (a *analysis) indexWaiters() {
	a.waiters, a.targetsOf = map[*target][]int{}, make([][]*target, len(a.ranks))
	for rank := range a.ranks {
		for _, w := range a.ranks[rank].waits {
			for _, n := range w.shown() {
				if a.waiters[n.on] == nil {
					for member := range n.on.ranks.All() {
						a.targetsOf[member] = append(a.targetsOf[member], n.on)
					}
				}
				a.waiters[n.on] = append(a.waiters[n.on], rank)
			}
		}
	}
}

// behind returns the ranks that wait for any of the given ones, directly or not.
func (a *analysis) behind(causes inspect.RankSet) inspect.RankSet {
	reached, passed := map[int]bool{}, map[*target]bool{}
	var queue, found []int
	for rank := range causes.All() {
		queue, reached[rank] = append(queue, rank), true
	}
	for i := 0; i < len(queue); i++ {
		for _, t := range a.targetsOf[queue[i]] {
			if passed[t] {
				continue
			}
			passed[t] = true
			for _, waiter := range a.waiters[t] {
				if !reached[waiter] {
					queue, found, reached[waiter] = append(queue, waiter), append(found, waiter), true
				}
			}
		}
	}
	return inspect.NewRankSet(found...)
}
