package diagnose

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// This file is an abstract MPI, whose every run can be searched. It shares no logic with the product.

type address struct{ peer, tag int }

// instruction is one call of a small program.
type instruction struct {
	// call is Bsend, Send (which may buffer or not), Ssend, Recv, Waitall, Waitany (each posts its
	// receives), Barrier, Bcast or Reduce.
	call string
	to   []address // for a collective, the root
	comm int       // 0 is the world, and 1 a duplicate
}

func (in instruction) sends() bool {
	return in.call == "Bsend" || in.call == "Send" || in.call == "Ssend"
}

func (in instruction) isCollective() bool {
	return in.call == "Barrier" || in.call == "Bcast" || in.call == "Reduce"
}

func (in instruction) root() int {
	if len(in.to) == 0 {
		return inspect.NoRank
	}
	return in.to[0].peer
}

// step names an instruction of a thread.
type step struct{ thread, index int }

type message struct {
	from, to, tag, comm int
	step
}

type receive struct {
	address
	comm int
	step
	matched bool
	got     message
}

type thread struct {
	next   int // the instruction that it is in, or about to enter
	inside bool
	acked  bool // its send needs nothing more
}

type process struct {
	collectives    [2][]instruction // that it has entered, by communicator
	posted         []receive        // in the order of posting
	early          []message        // arrived, and not matched
	sent, received []message
}

// algorithm is what a rooted collective waits for, beyond the data that a rank must have.
type algorithm int

const (
	direct algorithm = iota
	chain
	synchronising
)

// job is the part of a machine that does not change.
type job struct {
	programs  [][]instruction // by thread; the first of them are the ranks' main threads
	owners    []int           // the rank of each thread
	algorithm algorithm
	forgets   []bool // by rank: it frees the duplicate after its last use, and keeps no record of it
}

// machine is the state of a job. Messages stay in flight for any time, but in order between two ranks.
type machine struct {
	*job
	threads   []thread
	processes []process
	flying    []message
}

func newMachine(programs ...[]instruction) machine {
	m := machine{job: &job{forgets: make([]bool, len(programs))}, processes: make([]process, len(programs))}
	for rank, program := range programs {
		m.addThread(rank, program)
	}
	return m
}

func (m *machine) addThread(rank int, program []instruction) {
	m.programs, m.owners, m.threads = append(m.programs, program), append(m.owners, rank), append(m.threads, thread{})
}

func (m machine) clone() machine {
	m.threads, m.processes, m.flying = slices.Clone(m.threads), slices.Clone(m.processes), slices.Clone(m.flying)
	for i := range m.processes {
		p := &m.processes[i]
		p.posted, p.early = slices.Clone(p.posted), slices.Clone(p.early)
		p.sent, p.received = slices.Clip(p.sent), slices.Clip(p.received)
		p.collectives = [2][]instruction{slices.Clip(p.collectives[0]), slices.Clip(p.collectives[1])}
	}
	return m
}

func (m machine) ended(t int) bool { return m.threads[t].next == len(m.programs[t]) }

func (m machine) current(t int) instruction { return m.programs[t][m.threads[t].next] }

func (m machine) threadsOf(rank int) (threads []int) {
	for t, owner := range m.owners {
		if owner == rank {
			threads = append(threads, t)
		}
	}
	return threads
}

func (m machine) finished(rank int) bool {
	return !slices.ContainsFunc(m.threadsOf(rank), func(t int) bool { return !m.ended(t) })
}

func (r receive) accepts(sent message) bool {
	return !r.matched && r.comm == sent.comm && (r.peer == inspect.AnyRank || r.peer == sent.from) && (r.tag == inspect.AnyTag || r.tag == sent.tag)
}

func (m machine) match(r *receive, sent message) {
	r.matched, r.got = true, sent
	if sender := &m.threads[sent.thread]; sender.next == sent.index {
		sender.acked = true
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
	for t := range m.threads {
		switch {
		case m.ended(t):
		case m.threads[t].inside:
			next = append(next, m.leave(t)...)
		case m.current(t).call == "Send":
			next = append(next, m.enter(t, false), m.enter(t, true))
		default:
			next = append(next, m.enter(t, m.current(t).call == "Bsend"))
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

func (m machine) enter(t int, buffers bool) machine {
	m = m.clone()
	p, in, at := &m.processes[m.owners[t]], m.current(t), step{t, m.threads[t].next}
	m.threads[t].inside, m.threads[t].acked = true, buffers
	switch {
	case in.isCollective():
		p.collectives[in.comm] = append(p.collectives[in.comm], in)
	case in.sends():
		sent := message{m.owners[t], in.to[0].peer, in.to[0].tag, in.comm, at}
		m.flying, p.sent = append(m.flying, sent), append(p.sent, sent)
	default:
		for _, from := range in.to {
			r := receive{address: from, comm: in.comm, step: at}
			if i := slices.IndexFunc(p.early, r.accepts); i >= 0 {
				m.match(&r, p.early[i])
				p.early = slices.Delete(p.early, i, i+1)
			}
			p.posted = append(p.posted, r)
		}
	}
	return m
}

// mayLeaveCollective reports whether all that a rank depends on have entered the same collective.
func (m machine) mayLeaveCollective(rank int, in instruction) bool {
	size, ordinal := len(m.processes), len(m.processes[rank].collectives[in.comm])
	distance := func(rank int) int { return (rank - in.root() + size) % size }
	for other, p := range m.processes {
		needed := in.call == "Barrier" || m.algorithm == synchronising ||
			in.call == "Bcast" && (other == in.root() || m.algorithm == chain && distance(other) < distance(rank)) ||
			in.call == "Reduce" && (rank == in.root() || m.algorithm == chain && distance(other) > distance(rank))
		entered := p.collectives[in.comm]
		if needed && (len(entered) < ordinal || entered[ordinal-1].call != in.call || entered[ordinal-1].root() != in.root()) {
			return false
		}
	}
	return true
}

// leave returns the ways in which a thread's call can return now.
func (m machine) leave(t int) []machine {
	rank, in := m.owners[t], m.current(t)
	var ready []int
	for i, r := range m.processes[rank].posted {
		if r.step == (step{t, m.threads[t].next}) && r.matched {
			ready = append(ready, i)
		}
	}
	var choices [][]int
	switch {
	case in.call == "Waitany":
		choices = slices.Collect(slices.Chunk(ready, 1))
	case in.isCollective() && m.mayLeaveCollective(rank, in), in.sends() && m.threads[t].acked, len(ready) > 0 && len(ready) == len(in.to):
		choices = [][]int{ready}
	}
	var next []machine
	for _, completed := range choices {
		after := m.clone()
		p := &after.processes[rank]
		for _, i := range slices.Backward(completed) {
			p.received, p.posted = append(p.received, p.posted[i].got), slices.Delete(p.posted, i, i+1)
		}
		after.threads[t] = thread{next: m.threads[t].next + 1}
		next = append(next, after)
	}
	return next
}

// canMove searches the futures for one in which one of the ranks finishes a call.
func (m machine) canMove(ranks inspect.RankSet) bool {
	seen := map[string]bool{}
	for queue := []machine{m}; len(queue) > 0; queue = queue[1:] {
		for _, next := range queue[0].successors() {
			key := fmt.Sprint(next.threads, next.flying)
			for t, owner := range m.owners {
				if ranks.Contains(owner) && next.threads[t].next > m.threads[t].next {
					return true
				}
			}
			for _, p := range next.processes {
				key += fmt.Sprint(p.posted, p.early)
			}
			if !seen[key] {
				seen[key], queue = true, append(queue, next)
			}
		}
	}
	return false
}

// settled runs the machine, always by its first possible event, until there is none.
func (m machine) settled() machine {
	for next := m.successors(); len(next) > 0; next = m.successors() {
		m = next[0]
	}
	return m
}
