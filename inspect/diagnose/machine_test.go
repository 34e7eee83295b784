package diagnose

import (
	"fmt"
	"slices"
	"time"

	"mpistuck/inspect"
)

// This file is an abstract MPI, whose every run can be searched. It shares no logic with the product.

type address struct{ peer, tag int }

// instruction is one call of a small program.
type instruction struct {
	call string // Send (which buffers), Ssend, Waitall, Waitany (each posts its receives) or Barrier
	to   []address
}

type message struct{ from, to, tag, instruction int }

type receive struct {
	address
	instruction int
	matched     bool
	got         message
}

type process struct {
	next     int // the instruction that it is in, or about to enter
	inside   bool
	barriers int
	acked    bool      // its synchronous send has been matched
	posted   []receive // in the order of posting
	early    []message // arrived, and not matched
	received []message
}

// machine is the state of a job. Messages stay in flight for any time, but in order between two ranks.
type machine struct {
	programs  [][]instruction
	processes []process
	flying    []message
}

func newMachine(programs ...[]instruction) machine {
	return machine{programs: programs, processes: make([]process, len(programs))}
}

func (m machine) clone() machine {
	m.processes, m.flying = slices.Clone(m.processes), slices.Clone(m.flying)
	for i := range m.processes {
		p := &m.processes[i]
		p.posted, p.early, p.received = slices.Clone(p.posted), slices.Clone(p.early), slices.Clone(p.received)
	}
	return m
}

func (m machine) finished(rank int) bool { return m.processes[rank].next == len(m.programs[rank]) }

func (r receive) accepts(sent message) bool {
	return !r.matched && (r.peer == inspect.AnyRank || r.peer == sent.from) && (r.tag == inspect.AnyTag || r.tag == sent.tag)
}

func (m machine) match(r *receive, sent message) {
	r.matched, r.got = true, sent
	if m.programs[sent.from][sent.instruction].call == "Ssend" {
		m.processes[sent.from].acked = true
	}
}

// successors returns every state that one event leads to.
func (m machine) successors() []machine {
	var next []machine
	for i, sent := range m.flying {
		if !slices.ContainsFunc(m.flying[:i], func(o message) bool { return o.from == sent.from && o.to == sent.to }) {
			next = append(next, m.deliver(i))
		}
	}
	for rank, p := range m.processes {
		switch {
		case m.finished(rank):
		case p.inside:
			next = append(next, m.leave(rank)...)
		default:
			next = append(next, m.enter(rank))
		}
	}
	return next
}

func (m machine) deliver(i int) machine {
	m = m.clone()
	sent := m.flying[i]
	m.flying = slices.Delete(m.flying, i, i+1)
	p := &m.processes[sent.to]
	if at := slices.IndexFunc(p.posted, func(r receive) bool { return r.accepts(sent) }); at >= 0 {
		m.match(&p.posted[at], sent)
	} else {
		p.early = append(p.early, sent)
	}
	return m
}

func (m machine) enter(rank int) machine {
	m = m.clone()
	p := &m.processes[rank]
	p.inside, p.acked = true, false
	switch in := m.programs[rank][p.next]; in.call {
	case "Barrier":
		p.barriers++
	case "Send", "Ssend":
		m.flying = append(m.flying, message{rank, in.to[0].peer, in.to[0].tag, p.next})
		if in.call == "Send" {
			p.next, p.inside = p.next+1, false
		}
	default:
		for _, from := range in.to {
			r := receive{address: from, instruction: p.next}
			if at := slices.IndexFunc(p.early, r.accepts); at >= 0 {
				m.match(&r, p.early[at])
				p.early = slices.Delete(p.early, at, at+1)
			}
			p.posted = append(p.posted, r)
		}
	}
	return m
}

// leave returns the ways in which a rank's call can return now.
func (m machine) leave(rank int) []machine {
	p := m.processes[rank]
	in := m.programs[rank][p.next]
	var ready []int
	for i, r := range p.posted {
		if r.instruction == p.next && r.matched {
			ready = append(ready, i)
		}
	}
	var choices [][]int
	switch {
	case in.call == "Waitany":
		choices = slices.Collect(slices.Chunk(ready, 1))
	case in.call == "Waitall" && len(ready) == len(in.to), in.call == "Ssend" && p.acked,
		in.call == "Barrier" && !slices.ContainsFunc(m.processes, func(o process) bool { return o.barriers < p.barriers }):
		choices = [][]int{ready}
	}
	var next []machine
	for _, completed := range choices {
		after := m.clone()
		p := &after.processes[rank]
		for _, i := range slices.Backward(completed) {
			p.received, p.posted = append(p.received, p.posted[i].got), slices.Delete(p.posted, i, i+1)
		}
		p.next, p.inside = p.next+1, false
		next = append(next, after)
	}
	return next
}

// canMove searches all futures, and says of each rank whether any of them has it finish a call.
func (m machine) canMove() []bool {
	moves, seen := make([]bool, len(m.processes)), map[string]bool{}
	for queue := []machine{m}; len(queue) > 0; queue = queue[1:] {
		for _, next := range queue[0].successors() {
			for rank := range moves {
				moves[rank] = moves[rank] || next.processes[rank].next > m.processes[rank].next
			}
			if key := fmt.Sprint(next.processes, next.flying); !seen[key] {
				seen[key], queue = true, append(queue, next)
			}
		}
	}
	return moves
}

// settled runs the machine, always by its first possible event, until there is none.
func (m machine) settled() machine {
	for next := m.successors(); len(next) > 0; next = m.successors() {
		m = next[0]
	}
	return m
}

const worldID = inspect.CommID(1)

// snapshot is what the probes would show of a job that stayed in this state for two samples.
func (m machine) snapshot() *inspect.Snapshot {
	size := len(m.processes)
	s := &inspect.Snapshot{Job: inspect.Job{Size: size}, Watched: time.Second, Comms: map[inspect.CommID]inspect.Comm{
		worldID: {Kind: inspect.Intracomm, Name: "MPI_COMM_WORLD", Members: inspect.RankSet{{First: 0, Last: size - 1}}},
	}}
	for rank := range size {
		s.Ranks = append(s.Ranks, m.observe(rank))
	}
	return s
}

func (m machine) observe(rank int) inspect.Rank {
	const tid = 100
	p := m.processes[rank]
	mpi := &inspect.MPI{Phase: inspect.Initialized, Ledger: m.ledger(rank), Comms: []inspect.CommState{{ID: worldID, Entered: uint64(p.barriers)}}}
	for range p.barriers {
		mpi.Comms[0].Recent = append(mpi.Comms[0].Recent, inspect.CollectiveCall{Call: "MPI_Barrier", Root: inspect.NoRank, Bytes: -1})
	}
	for _, r := range p.posted {
		request := inspect.Request{Op: inspect.Recv, Call: "MPI_Irecv", Comm: worldID, Peer: r.peer, Tag: r.tag}
		if r.instruction == p.next {
			request.Waiter = tid
		}
		mpi.Requests = append(mpi.Requests, request)
	}
	thread := inspect.Thread{TID: tid, State: inspect.Running, Sequence: 1, Trend: inspect.ThreadTrend{Unchanged: true, Ran: true}}
	if m.finished(rank) {
		mpi.Phase, thread.Call = inspect.Finalizing, &inspect.Call{Name: "MPI_Finalize", Since: 1, Waits: inspect.WaitsForAll}
	} else if p.inside {
		in := m.programs[rank][p.next]
		thread.Call = &inspect.Call{Name: "MPI_" + in.call, Since: 1, Waits: inspect.WaitsForAll, Site: inspect.Frame{File: "app.c", Line: p.next + 1}}
		own := inspect.Request{Call: thread.Call.Name, Comm: worldID, Waiter: tid}
		switch in.call {
		case "Waitany":
			thread.Call.Waits = inspect.WaitsForAny
		case "Barrier":
			own.Op, own.Peer, own.Bytes, own.Ordinal = inspect.Collective, inspect.NoRank, -1, uint64(p.barriers)
			mpi.Requests = append(mpi.Requests, own)
		case "Ssend":
			own.Op, own.Peer, own.Tag, own.Synchronous = inspect.Send, in.to[0].peer, in.to[0].tag, true
			own.Ordinal = tallyOf(mpi.Ledger[own.Peer].Sent, inspect.TagBucket(own.Tag)).Count
			mpi.Requests = append(mpi.Requests, own)
		}
	}
	return inspect.Rank{
		Rank: rank, State: inspect.Running, Now: 60_000, Probed: true, MPI: mpi, Threads: []inspect.Thread{thread},
		Trend: inspect.Trend{Known: true, Quiet: time.Second},
	}
}

func (m machine) ledger(rank int) []inspect.Channel {
	ledger := make([]inspect.Channel, len(m.processes))
	for peer := range ledger {
		ledger[peer] = inspect.Channel{Comm: worldID, Peer: peer}
	}
	p := m.processes[rank]
	for i, in := range m.programs[rank] {
		if (in.call == "Send" || in.call == "Ssend") && (i < p.next || i == p.next && p.inside) {
			addTag(&ledger[in.to[0].peer].Sent, in.to[0].tag)
		}
	}
	for _, got := range p.received {
		addTag(&ledger[got.from].Received, got.tag)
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
