package diagnose

import (
	"slices"
	"time"

	"mpistuck/inspect"
)

// This file shows the abstract MPI as the probe would.

const (
	worldID    = inspect.CommID(1)
	machineNow = 60_000
)

func commID(comm int) inspect.CommID { return worldID + inspect.CommID(comm) }

// snapshot is of a job that stayed in this state for two samples.
func (m machine) snapshot() *inspect.Snapshot {
	everyone := inspect.RankSet{{First: 0, Last: len(m.processes) - 1}}
	s := &inspect.Snapshot{Job: inspect.Job{Size: len(m.processes)}, Watched: time.Second, Comms: map[inspect.CommID]inspect.Comm{
		commID(0): {Kind: inspect.Intracomm, Name: "MPI_COMM_WORLD", Members: everyone},
		commID(1): {Kind: inspect.Intracomm, Origin: "MPI_Comm_dup", Members: everyone},
	}}
	for rank := range m.processes {
		s.Ranks = append(s.Ranks, m.observe(rank))
	}
	return s
}

func (m machine) hasForgotten(rank int) bool {
	return m.forgets[rank] && !slices.ContainsFunc(m.processes[rank].posted, func(r receive) bool { return r.comm == 1 }) &&
		!slices.ContainsFunc(m.threadsOf(rank), func(t int) bool {
			return slices.ContainsFunc(m.programs[t][m.threads[t].next:], func(in instruction) bool { return in.comm == 1 })
		})
}

func bytesOf(in instruction) int64 { return map[bool]int64{true: -1, false: 4}[in.call == "Barrier"] }

func (m machine) observe(rank int) inspect.Rank {
	p, threads := m.processes[rank], m.threadsOf(rank)
	mpi := &inspect.MPI{Phase: inspect.Initialized, Multiple: len(threads) > 1, Callers: len(threads)}
	for comm, entered := range p.collectives {
		if comm == 1 && m.hasForgotten(rank) {
			continue
		}
		state := inspect.CommState{ID: commID(comm), Entered: uint64(len(entered))}
		for _, in := range entered {
			state.Recent = append(state.Recent, inspect.CollectiveCall{Call: "MPI_" + in.call, Root: in.root(), Bytes: bytesOf(in)})
		}
		mpi.Comms, mpi.Ledger = append(mpi.Comms, state), append(mpi.Ledger, m.ledger(rank, comm)...)
	}
	for _, r := range p.posted {
		request := inspect.Request{Op: inspect.Recv, Call: "MPI_Irecv", Comm: commID(r.comm), Peer: r.peer, Tag: r.tag}
		if r.index == m.threads[r.thread].next {
			request.Waiter = tidOf(r.thread)
		}
		if m.programs[r.thread][r.index].call != "Recv" {
			mpi.Requests = append(mpi.Requests, request)
		}
	}
	r := inspect.Rank{Rank: rank, State: inspect.Running, Now: machineNow, Probed: true, MPI: mpi, Trend: inspect.Trend{Known: true, Quiet: time.Second}}
	for _, t := range threads {
		if t == rank || !m.ended(t) {
			r.Threads = append(r.Threads, m.observeThread(t, mpi))
		}
	}
	return r
}

func tidOf(thread int) int { return 100 + thread }

// observeThread lists the operation of a blocking call after all others, however old it is.
func (m machine) observeThread(t int, mpi *inspect.MPI) inspect.Thread {
	rank := m.owners[t]
	seen := inspect.Thread{TID: tidOf(t), State: inspect.Running, Sequence: 1, Trend: inspect.ThreadTrend{Unchanged: true, Ran: true}}
	switch {
	case m.finished(rank):
		mpi.Phase, seen.Call = inspect.Finalizing, &inspect.Call{Name: "MPI_Finalize", Since: 1, Waits: inspect.WaitsForAll}
	case m.ended(t):
		threads := m.threadsOf(rank)
		other := threads[slices.IndexFunc(threads, func(t int) bool { return !m.ended(t) })]
		seen.State, seen.Trend = inspect.Sleeping, inspect.ThreadTrend{Unchanged: true, InState: time.Second}
		seen.Syscall = &inspect.Syscall{Name: "futex", Forever: true, Lock: &inspect.Lock{Kind: inspect.Join, Owner: tidOf(other)}}
	case m.threads[t].inside:
		in := m.current(t)
		seen.Call = &inspect.Call{Name: "MPI_" + in.call, Since: 1, Waits: inspect.WaitsForAll, Site: inspect.Frame{File: "app.c", Line: m.threads[t].next + 1}}
		// The one assumption: a call that MPI may finish unaided does not linger once it can.
		if (in.call == "Send" || in.isCollective()) && len(m.leave(t)) > 0 {
			seen.Call.Since = machineNow
		}
		if in.call == "Waitany" {
			seen.Call.Waits = inspect.WaitsForAny
		} else if in.call != "Waitall" {
			mpi.Requests = append(mpi.Requests, m.blockingRequest(t))
		}
	}
	return seen
}

func (m machine) blockingRequest(t int) inspect.Request {
	in, p := m.current(t), m.processes[m.owners[t]]
	own := inspect.Request{Op: inspect.Recv, Call: "MPI_" + in.call, Comm: commID(in.comm), Peer: in.root(), Waiter: tidOf(t)}
	if in.isCollective() {
		own.Op, own.Bytes, own.Ordinal = inspect.Collective, bytesOf(in), uint64(len(p.collectives[in.comm]))
		return own
	}
	if own.Tag = in.to[0].tag; !in.sends() {
		return own
	}
	own.Op, own.Synchronous, own.Buffered = inspect.Send, in.call == "Ssend", in.call == "Bsend"
	for _, sent := range p.sent {
		if sent.comm == in.comm && sent.to == own.Peer && inspect.TagBucket(sent.tag) == inspect.TagBucket(own.Tag) {
			own.Ordinal++
		}
		if sent.step == (step{t, m.threads[t].next}) {
			break
		}
	}
	return own
}

func (m machine) ledger(rank, comm int) []inspect.Channel {
	ledger := make([]inspect.Channel, len(m.processes))
	for peer := range ledger {
		ledger[peer] = inspect.Channel{Comm: commID(comm), Peer: peer}
	}
	for _, sent := range m.processes[rank].sent {
		if sent.comm == comm {
			addTag(&ledger[sent.to].Sent, sent.tag)
		}
	}
	for _, got := range m.processes[rank].received {
		if got.comm == comm {
			addTag(&ledger[got.from].Received, got.tag)
		}
	}
	return ledger
}

func addTag(tallies *[]inspect.Tally, tag int) {
	at := slices.IndexFunc(*tallies, func(t inspect.Tally) bool { return t.Bucket == inspect.TagBucket(tag) })
	if at < 0 {
		at, *tallies = len(*tallies), append(*tallies, inspect.Tally{Bucket: inspect.TagBucket(tag)})
	}
	t := &(*tallies)[at]
	t.Count, t.Sum, t.Squares = t.Count+1, t.Sum+uint64(tag), t.Squares+uint64(tag)*uint64(tag)
}
