// Package unprobed stands in for the probe. From one sample of a rank to the next, it works out which
// MPI call each thread waits in, for what, and whether the rank has completed any communication.
package unprobed

import (
	"errors"
	"maps"
	"math/bits"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/mpich"
	"mpistuck/ranks/internal/library/ompi"
	"mpistuck/ranks/internal/library/queues"
	"mpistuck/ranks/internal/library/ucx"
)

// Shared is what the ranks of a node have in common. The zero value is ready, and safe for concurrent use.
type Shared struct {
	types   ompi.Types
	layouts mpich.Layouts
	code    callsite.Cache
}

// Tracker follows one rank. The zero value is ready.
type Tracker struct {
	threads  map[int]*track
	advances uint64
	workers  ucx.Finder
	queues   *queueState // nil if they were not read
}

// track is what is remembered of a thread.
type track struct {
	moves, switches uint64
	blocked         bool // in a call that waits
	fingerprint     fingerprint
	requests        []requestID
	polled          uint8 // a bit for each of the last samples, set if it was in a poll
	poll            inspect.SeenCall
	awaits          []inspect.Awaited // with the communicators that they name
	comms           map[inspect.CommID]inspect.Comm
}

type requestID struct{ address, sequence uint64 }

type queueState struct {
	traffic uint64
	pending []requestID
}

// Reading is what one sample tells.
type Reading struct {
	Calls    []inspect.SeenCall
	Moves    map[int]uint64 // by thread
	Advances uint64
	Comms    map[inspect.CommID]inspect.Comm

	MPI        *inspect.MPI // nil if the library's queues were not read
	WorldSize  int          // as the library has it, or 0
	Unexpected []inspect.Message
	Unobserved []inspect.Unobserved
}

// Sample is a rank as the sampler saw it.
type Sample struct {
	space.View
	Threads         []inspect.Thread
	Stacks          map[inspect.StackID]inspect.Stack
	Rank, WorldSize int
}

// look is the work on one sample.
type look struct {
	space.View
	Reading
	shared     *Shared
	stacks     map[inspect.StackID]inspect.Stack
	rank, size int
	library    space.Library
	isOpenMPI  bool
	mpi        queues.Library // nil if it cannot be read
	state      *queues.State
	callers    int // threads in MPI calls
}

func (l *look) hasQueues() bool { return l.mpi != nil && l.state.NoQueues == nil }

// Read takes in the next sample.
func (t *Tracker) Read(shared *Shared, s Sample) Reading {
	l := &look{View: s.View, shared: shared, stacks: s.Stacks, rank: s.Rank, size: max(s.WorldSize, 1)}
	l.Moves, l.Comms = map[int]uint64{}, map[inspect.CommID]inspect.Comm{}
	var threads []*thread
	for i := range s.Threads {
		if trail := s.Trails[s.Threads[i].TID]; trail != nil {
			threads = append(threads, l.readThread(&s.Threads[i], trail))
			if threads[len(threads)-1].kind != local {
				l.callers++
			}
		}
	}
	if len(threads) > 0 {
		l.readQueues(&t.workers, threads)
	}
	t.follow(l, threads)
	l.publishQueues()
	return l.Reading
}

func (l *look) readQueues(workers *ucx.Finder, threads []*thread) {
	l.library = l.Space.MPI()
	var library queues.Library
	var err error
	switch l.isOpenMPI = l.library.Variable("ompi_mpi_communicators") != 0; {
	case l.isOpenMPI:
		library, err = l.shared.types.Read(l.View, l.library, workers)
	// MPICH keeps no phase that can be found, and its objects are half made or half freed in these calls.
	case l.library.File == nil || slices.ContainsFunc(threads, func(s *thread) bool { return s.kind == lifecycle && s.call != "MPI_Finalize" }):
		return
	default:
		started := slices.ContainsFunc(threads, func(s *thread) bool {
			return s.kind == exchange || s.kind == collective && s.call != "MPI_Comm_disconnect"
		})
		if library, err = l.shared.layouts.Read(l.View, l.library, workers, started); err == nil && slices.ContainsFunc(threads, func(s *thread) bool { return s.kind == lifecycle }) {
			library.Queues().Phase = inspect.Finalizing
		}
	}
	if err == nil {
		l.mpi, l.state = library, library.Queues()
		err, l.WorldSize = l.state.NoQueues, l.state.WorldSize
	}
	gap := inspect.Unobserved{What: "pending MPI requests", Fix: `start the job with "mpistuck run -- COMMAND"`}
	if errors.Is(err, ompi.ErrNoTypes) {
		gap.Fix = "install Open MPI's development headers (libopenmpi-dev), or " + gap.Fix
	}
	if err != nil {
		gap.Why = err.Error()
		l.Unobserved = append(l.Unobserved, gap)
	}
}

// mostRequests bounds the list of those that no call waits for.
const mostRequests = 256

func (l *look) publishQueues() {
	if !l.hasQueues() {
		return
	}
	l.MPI = &inspect.MPI{Phase: l.state.Phase, Inexact: "only the pending sends and receives can be read without the probe, and not the messages under way"}
	omitted := l.state.Omitted
	for _, q := range l.state.Requests {
		switch {
		case q.Internal || q.Op == inspect.Collective || q.Peer == inspect.OutsideRank && q.Waiter == 0:
		case q.Waiter == 0 && len(l.MPI.Requests) >= mostRequests:
			omitted++
		default:
			l.note(q.On)
			l.MPI.Requests = append(l.MPI.Requests, q.Request)
		}
	}
	for _, m := range l.state.Unexpected {
		l.Unexpected = append(l.Unexpected, inspect.Message{Comm: l.note(m.On), From: m.From, Tag: m.Tag, Count: m.Count, Awaited: m.Awaited})
	}
	if omitted > 0 {
		l.Unobserved = append(l.Unobserved, inspect.Unobserved{What: "some MPI requests and unexpected messages", Why: "there are too many to list"})
	}
	if l.state.Partial != "" {
		l.Unobserved = append(l.Unobserved, inspect.Unobserved{What: "part of the MPI library's matching queues", Why: l.state.Partial})
	}
}

func identify(q *queues.Request) requestID { return requestID{q.Address, q.Sequence} }

func (t *Tracker) follow(l *look, threads []*thread) {
	var current *queueState
	if l.hasQueues() && l.state.Partial != queues.Torn { // what is missing from a torn reading has not completed
		current = &queueState{traffic: l.state.Traffic}
		for i := range l.state.Requests {
			current.pending = append(current.pending, identify(&l.state.Requests[i]))
		}
	}
	ran := 0
	for _, s := range threads {
		if before := t.threads[s.TID]; before == nil || before.switches != s.Switches || s.State == inspect.Running {
			ran++
		}
	}
	advanced, pinned, tracks := false, false, map[int]*track{}
	for _, s := range threads {
		before, now := t.threads[s.TID], l.track(s, t.threads[s.TID])
		if tracks[s.TID] = now; before == nil {
			continue
		}
		held := before.blocked && current != nil && slices.ContainsFunc(before.requests, func(id requestID) bool { return slices.Contains(current.pending, id) })
		returned := before.returned(now, held, ran == 1)
		if returned || now.blocked && !before.blocked {
			now.moves++
		} else if now.blocked && len(now.awaits) == 0 { // it was caught where its arguments cannot be had
			now.awaits, now.comms, l.Calls[len(l.Calls)-1].Awaits = before.awaits, before.comms, before.awaits
			maps.Copy(l.Comms, now.comms)
		}
		advanced, pinned, l.Moves[s.TID] = advanced || returned, pinned || held && !returned, now.moves
	}
	// What arrives for a rank that stays in one call is no progress of its own.
	if current != nil && t.queues != nil {
		advanced = advanced || t.queues.completed(current) || current.traffic != t.queues.traffic && !pinned
	}
	if advanced {
		t.advances++
	}
	t.threads, t.queues, l.Advances = tracks, current, t.advances
}

// completed reports whether a request that was pending no longer is.
func (q *queueState) completed(later *queueState) bool {
	still := make(map[requestID]bool, len(later.pending))
	for _, id := range later.pending {
		still[id] = true
	}
	return slices.ContainsFunc(q.pending, func(id requestID) bool { return !still[id] })
}

// returned reports whether a thread has left the call that it was blocked in. held says that a request
// of that call is still pending. alone says that no other thread can have written to its frames.
func (t *track) returned(now *track, held, alone bool) bool {
	switch {
	case !t.blocked:
		return false
	case !now.blocked || now.fingerprint.path != t.fingerprint.path || now.fingerprint.registersDiffer(&t.fingerprint):
		return true
	}
	return !held && alone && now.fingerprint.locals != t.fingerprint.locals
}

func (l *look) track(s *thread, before *track) *track {
	now := &track{switches: s.Switches, blocked: s.blocks()}
	if before != nil {
		now.moves = before.moves
		if !now.blocked {
			now.polled, now.poll = before.polled<<1, before.poll
		}
	}
	seen := inspect.SeenCall{TID: s.TID, Call: inspect.Call{Name: s.call, Site: s.site, Waits: s.mode()}}
	if s.kind != local {
		requests := l.awaited(s)
		seen.Awaits = l.describe(s, requests)
		for _, q := range requests {
			now.requests = append(now.requests, identify(q))
		}
	}
	if s.kind == poll {
		now.polled, now.poll = now.polled|1, seen
	}
	// Being caught in a poll once may be chance, in a loop that mostly computes.
	const recent = 0xf
	switch {
	case now.blocked:
		now.fingerprint, now.awaits, now.comms = s.fingerprint(), seen.Awaits, maps.Clone(l.Comms)
		l.Calls = append(l.Calls, seen)
	case s.inLoop || bits.OnesCount8(now.polled&recent) >= 2:
		l.Calls = append(l.Calls, now.poll)
	}
	return now
}
