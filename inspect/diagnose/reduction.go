package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mpistuck/inspect"
)

// In both graphs, node n+1 is rank n. It is released if the rank may yet start something new.
func rankNode(rank int) node { return node(rank + 1) }

func (g *graph) target(cached *node, t *target) node {
	if *cached == 0 {
		members := make([]node, 0, t.ranks.Len())
		for rank := range t.ranks.All() {
			members = append(members, rankNode(rank))
		}
		*cached = g.await(g.add(), t.any, members...)
	}
	return *cached
}

// reduceLikely takes every wait at face value, and finds the ranks that are then doomed and the
// cycles that doom them.
func (a *analysis) reduceLikely() {
	g := newGraph(len(a.ranks))
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if r.dead() || r.finished() {
			g.await(rankNode(rank), true)
			continue
		}
		if r.worker = a.findWorker(r); r.worker != nil {
			continue
		}
		var threads []node
		for _, w := range r.waits {
			var targets []node
			for _, n := range w.blockers {
				targets = append(targets, g.target(&n.on.likely, n.on))
			}
			threads = append(threads, g.await(g.add(), w.either && len(targets) > 0, targets...))
		}
		g.await(rankNode(rank), len(threads) > 0, threads...)
	}
	releasedBy := g.reduce()
	for rank := range a.ranks {
		a.ranks[rank].doomed = releasedBy[rankNode(rank)] == 0
	}
	for _, knot := range g.knots(func(n node) bool { return releasedBy[n] == 0 }) {
		var ranks []int
		for _, n := range knot {
			if int(n) <= len(a.ranks) {
				ranks = append(ranks, int(n)-1)
			}
		}
		a.cycles = append(a.cycles, inspect.NewRankSet(ranks...))
	}
	slices.SortFunc(a.cycles, func(x, y inspect.RankSet) int { return x[0].First - y[0].First })
	for i, cycle := range a.cycles {
		for rank := range cycle.All() {
			a.ranks[rank].cycle = i + 1
		}
	}
}

// proof is the graph in which everything that may happen does.
type proof struct {
	*graph
	doubts map[node]func() string // why a node needs nothing; put in words only if asked for
}

func (p *proof) doubt(n node, why func() string) node {
	p.doubts[n] = why
	return p.await(n, false)
}

func (p *proof) doubtf(n node, format string, args ...any) node {
	return p.doubt(n, func() string { return fmt.Sprintf(format, args...) })
}

// reduceCertain leaves without a doubt only the ranks that nothing can free.
func (a *analysis) reduceCertain() {
	p := &proof{newGraph(len(a.ranks)), map[node]func() string{}}
	for rank := range a.ranks {
		a.proveRank(p, rank)
	}
	releasedBy := p.reduce()
	for rank := range a.ranks {
		if origin := releasedBy[rankNode(rank)]; origin != 0 {
			a.ranks[rank].doubt = p.doubts[origin]
		}
	}
}

func (a *analysis) proveRank(p *proof, rank int) {
	r, n := &a.ranks[rank], rankNode(rank)
	switch {
	case r.Rank == nil:
		p.doubtf(n, "rank %d was not seen", rank)
	case !r.Trend.Known:
		p.doubtf(n, "a proof takes two samples")
	case r.observed() && r.MPI.Inexact != "":
		p.doubtf(n, "on rank %d, %s", rank, r.MPI.Inexact)
	case r.Held:
		p.doubtf(n, "rank %d is held by mpistuck", rank)
	case r.Trend.Progressed || r.Trend.CallRate > 0:
		p.doubtf(n, "rank %d is still making calls", rank)
	case r.dead() || r.finished():
		p.await(n, true)
	case r.stopped() && (r.State == inspect.Traced || a.Lead(r.Rank).Trend.InState == 0):
		p.doubtf(n, "rank %d may be let go at any moment", rank)
	case r.stopped(): // nothing in the job will continue it
		p.await(n, true)
	case a.handlerDoubt(r) != "":
		p.doubtf(n, "%s", a.handlerDoubt(r))
	default:
		p.await(n, true, a.proveThreads(p, r)...)
	}
}

// proveThreads returns the nodes of the threads through which the rank may yet act.
func (a *analysis) proveThreads(p *proof, r *rankState) []node {
	if len(r.Threads) == 0 {
		return []node{p.doubtf(p.add(), "the threads of rank %d could not be read", r.Rank.Rank)}
	}
	nodes := make(map[int]node, len(r.Threads))
	for i := range r.Threads {
		nodes[r.Threads[i].TID] = p.add()
	}
	var actors []node
	for i := range r.Threads {
		t := &r.Threads[i]
		a.proveThread(p, r, t, nodes)
		if a.mayCallMPI(r, t) {
			actors = append(actors, nodes[t.TID])
		}
	}
	return actors
}

// mayCallMPI rules out the threads of libraries, and those that the thread level forbids to call.
func (a *analysis) mayCallMPI(r *rankState, t *inspect.Thread) bool {
	if t.Sequence != 0 || t == &r.Threads[0] {
		return true
	}
	if r.observed() && r.MPI.Funneled && slices.ContainsFunc(r.waits, func(w *wait) bool { return w.thread.Call.Waits != inspect.Polls }) {
		return false
	}
	return a.isProgramThread(t) || !t.Library && r.observed() && r.MPI.Multiple && mayRunCallbacks(a.Stacks[t.Stack])
}

func (a *analysis) isProgramThread(t *inspect.Thread) bool {
	stack := a.Stacks[t.Stack]
	if t.Library { // unless the program started it during MPI_Init
		return slices.ContainsFunc(stack.Frames, func(f inspect.Frame) bool {
			return strings.HasPrefix(f.Library, "/") && !strings.Contains(f.Library, ".so")
		})
	}
	return !stack.IsRuntime()
}

// mayRunCallbacks reports whether a thread without any of the program's code may get some to run,
// as that of a timer or of a GPU's driver does. A pool's workers get theirs from another thread.
func mayRunCallbacks(stack inspect.Stack) bool {
	return !slices.ContainsFunc(stack.Frames, func(f inspect.Frame) bool {
		return f.Origin() != inspect.SystemCode || poolLibrary.MatchString(f.Library)
	})
}

var poolLibrary = regexp.MustCompile(`/lib(g?omp|iomp5|tbb|(scipy_)?openblas|[at]san)[^/]*$`)

func (a *analysis) proveThread(p *proof, r *rankState, t *inspect.Thread, threads map[int]node) {
	n := threads[t.TID]
	if lock := lockOf(t); lock != nil && t.Syscall.Forever && threads[lock.Owner] != 0 {
		p.await(n, false, threads[lock.Owner])
		return
	}
	if a.proveVerbsWait(p, n, r, t) || a.proveSleepingEngine(p, n, r, t) {
		return
	}
	for _, w := range r.waits {
		if w.thread == t {
			a.proveWait(p, n, w)
			return
		}
	}
	p.doubt(n, func() string {
		if t == &r.Threads[0] && len(r.waits) == 0 {
			return fmt.Sprintf("rank %d %s, and may go on", r.Rank.Rank, a.doing(r, t))
		}
		return fmt.Sprintf("thread %d of rank %d %s, and may yet call MPI", t.TID, r.Rank.Rank, a.doing(r, t))
	})
}

// lockOf returns what a thread has waited for through the window, if that is another thread.
func lockOf(t *inspect.Thread) *inspect.Lock {
	if lock := lastingLock(t); lock != nil && lock.Kind != inspect.FileLock {
		return lock
	}
	return nil
}

func lastingLock(t *inspect.Thread) *inspect.Lock {
	if t.Syscall == nil || t.Trend.InState == 0 {
		return nil
	}
	return t.Syscall.Lock
}

func (a *analysis) proveWait(p *proof, n node, w *wait) {
	rank, call := w.rank.Rank.Rank, w.thread.Call.Name
	certain := !slices.ContainsFunc(w.blockers, func(b need) bool { return b.strength == soft || !a.wellKnown(b.on) })
	switch {
	case w.thread.Call.Waits == inspect.Polls:
		p.doubtf(n, "rank %d polls with %s, and its loop may give up", rank, call)
		return
	case len(w.blockers) == 0 && len(w.needsOf(opaque)) > 0:
		p.doubtf(n, "rank %d is in %s, on something that the probe does not model", rank, call)
		return
	case !certain && !w.idle() || len(w.blockers) == 0 && (!w.idle() || !a.movesToNowhere(w)):
		p.doubtf(n, "rank %d's %s may still complete by itself", rank, call)
		return
	}
	var targets []node
	for _, b := range w.blockers {
		if b.doubt != "" {
			targets = append(targets, p.doubtf(p.add(), "%s", b.doubt))
		} else {
			targets = append(targets, p.target(&b.on.certain, b.on))
		}
		if b.rather != nil {
			targets = append(targets, p.target(&b.rather.certain, b.rather))
		}
	}
	either := w.either || len(targets) == 0
	if either { // a matched request may be what it waits for, if the peer has yet to do its half
		for _, m := range w.needsOf(moving) {
			if a.owesHalf(w, m) {
				targets = append(targets, p.target(&m.on.certain, m.on))
			}
		}
	}
	p.await(n, either, targets...)
}

// wellKnown is false for a single rank whose ledger is unknown, such as one that died unseen. What
// it sent last may still be on its way.
func (a *analysis) wellKnown(t *target) bool {
	return a.count(t, func(r *rankState) bool { return !r.observed() }, &t.unknown) == 0
}

// movesToNowhere reports whether a wait on matched requests has a peer that cannot do its half.
func (a *analysis) movesToNowhere(w *wait) bool {
	return !w.any && slices.ContainsFunc(w.needsOf(moving), func(m need) bool {
		return a.count(m.on, func(r *rankState) bool { return r.stopped() || r.dead() && !r.finished() }, &m.on.halted) > 0 && a.owesHalf(w, m)
	})
}

// count returns for how many of a target's ranks a condition holds, and remembers it in a field.
func (a *analysis) count(t *target, holds func(*rankState) bool, memo *int) int {
	if *memo == 0 {
		*memo = 1
		for rank := range t.ranks.All() {
			if holds(&a.ranks[rank]) {
				*memo++
			}
		}
	}
	return *memo - 1
}

// owesHalf reports whether the peer of a matched message still has its side of it pending.
func (a *analysis) owesHalf(w *wait, m need) bool {
	if m.request == nil || m.request.Op != inspect.Send && m.request.Op != inspect.Recv || len(m.on.ranks) == 0 {
		return true
	}
	peer := a.at(m.on.ranks[0].First)
	return !peer.observed() || slices.ContainsFunc(peer.MPI.Requests, func(q inspect.Request) bool {
		return q.Op == inspect.Transfer || q.Comm == m.request.Comm && q.Op != m.request.Op && q.Op != inspect.Collective &&
			(q.Peer == w.rank.Rank.Rank || q.Peer == inspect.AnyRank) && cmp.Or(q.Tag == m.request.Tag, q.Tag == inspect.AnyTag, m.request.Tag == inspect.AnyTag)
	})
}
