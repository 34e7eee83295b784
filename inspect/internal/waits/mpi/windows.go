package mpi

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
)

// awaitedAccess returns the access for whose sake a thread waits on a lock, or nil.
func awaitedAccess(r *waits.Rank, lock *inspect.Request) *inspect.Request {
	for i, q := range r.MPI.Requests {
		if q.Op == inspect.WindowAccess && q.Waiter == lock.Waiter {
			return &r.MPI.Requests[i]
		}
	}
	return nil
}

// needOfLock is soft at best, since MPI may let the call return and take the lock later.
func (m *Matcher) needOfLock(r *waits.Rank, request *inspect.Request) Need {
	if access := awaitedAccess(r, request); access != nil { // of a lock on every rank, only one part matters
		request = new(*request)
		request.Peer = access.Peer
	}
	var holders []int
	for member := range m.job.Within(m.job.Comms[request.Comm].Members).All() {
		if other := m.job.At(member); other != r && other.HasLedger() && slices.ContainsFunc(other.MPI.Requests, func(held inspect.Request) bool {
			return held.Op == inspect.WindowLock && held.Comm == request.Comm && held.Granted && (held.Exclusive || request.Exclusive) &&
				(held.Peer == request.Peer || held.Peer == inspect.AnyRank || request.Peer == inspect.AnyRank)
		}) {
			holders = append(holders, member)
		}
	}
	if len(holders) == 0 {
		return Need{State: Matched, On: m.senders(r, request)}
	}
	n := Need{State: Soft, On: m.job.AnyOf(inspect.NewRankSet(holders...))}
	if host := m.job.At(request.Peer); request.Peer == inspect.AnyRank || host.Rank == nil || !host.Lead().InCall() {
		n.doubt = "the lock may wait for its target to call MPI, and not for its holder"
	}
	return n
}
