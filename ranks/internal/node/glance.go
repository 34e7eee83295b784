package node

import (
	"context"
	"fmt"
	"path"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/mpi"
	"mpistuck/ranks/internal/task"
	"mpistuck/verbs"
)

// glance is a Snapshot of one rank for an order's own use. Unlike a sample, it takes nothing from
// the rank's history, and does not wait for a round to end.
type glance struct {
	inspect.Snapshot
	rank *inspect.Rank
}

func (s subject) glance(ctx context.Context) *glance {
	s.grip.Lock()
	tables := s.probeTables()
	s.grip.Unlock()
	ctx, cancel := context.WithTimeout(ctx, rankDeadline)
	defer cancel()
	r := &inspect.Rank{Rank: s.rank, PID: s.pid, State: inspect.Gone}
	g := &glance{rank: r}
	process, err := s.node.sampler.Sample(ctx, s.pid)
	if err != nil {
		return g
	}
	r.State, r.Threads, g.Stacks = process.State, process.Threads, process.Stacks
	if tables == nil {
		return g
	}
	if state, err := mpi.Read(tables, process.Locate); err == nil {
		r.MPI, g.Comms = &state.MPI, state.Known
		for i := range r.Threads {
			state.Describe(&r.Threads[i])
		}
	}
	if tables.Uses(probe.Verbs) {
		reader := verbs.NewReader()
		reader.BeginRound(ctx)
		r.Verbs, _ = reader.Read(ctx, s.pid, tables, process.Locate, true)
	}
	return g
}

func at(site inspect.Frame) string {
	if site.Place() == "" {
		return ""
	}
	return " at " + site.Place()
}

func onThread(r *inspect.Rank, tid int) string {
	if tid == r.PID {
		return ""
	}
	return fmt.Sprintf(", on thread %d", tid)
}

// before says where a thread stands at the gate.
func (g *glance) before(arrival probe.Arrival) string {
	text := "before " + arrival.Operation
	if t := g.rank.Thread(arrival.Thread); t != nil {
		call, site := g.Stacks[t.Stack].MPICall()
		if strings.HasPrefix(arrival.Operation, "MPI_") {
			call = ""
		} else if t.Call != nil && t.Call.Waits != inspect.Polls {
			call, site = t.Call.Name, g.Where(g.rank, t).Site
		}
		if call != "" {
			text += " in " + call
		}
		text += at(site)
	}
	return text + onThread(g.rank, arrival.Thread)
}

// standing says where the tracer has left a thread.
func standing(stack inspect.Stack, unit inspect.StepUnit, r *inspect.Rank, tid int) string {
	if len(stack.Frames) == 0 {
		return "at a place that could not be read"
	}
	top := stack.Frames[0]
	text := "in " + top.Name()
	if top.Line > 0 {
		text += at(top)
	} else if top.Function != "" && top.Library != "" {
		text += " of " + path.Base(top.Library)
	}
	if rest, err := (task.ID{PID: r.PID, TID: tid}).Rest(); err == nil && unit == inspect.ByInstruction {
		text += fmt.Sprintf(", pc %#x", rest.PC)
	}
	if _, site := stack.MPICall(); !isProgramFrame(top) && site.Line > 0 {
		text += ", called from " + site.Place()
	}
	return text + onThread(r, tid)
}

// obstacle says what keeps a step from ending.
func (g *glance) obstacle(unit inspect.StepUnit) string {
	t := g.Lead(g.rank)
	p := g.Where(g.rank, t)
	var text string
	switch {
	case g.rank.State == inspect.Stopped:
		text = "stopped by a signal"
	case t.State == inspect.Uninterruptible:
		text = "in uninterruptible sleep"
	case p.Call != "":
		text = "in " + p.Call
	case t.Syscall != nil:
		text = "asleep in " + t.Syscall.Name
	default:
		text = "running"
	}
	text += at(p.Site)
	if g.rank.MPI == nil {
		return text
	}
	for _, q := range g.rank.MPI.Requests {
		if q.Waiter == t.TID && q.Op != inspect.Collective {
			text += ", waiting for " + g.request(q)
			break
		}
	}
	if unit == inspect.ByProgress && t.Engine == nil && p.Call != "" {
		text += ", and it has turned no progress engine that the probe knows"
	}
	return text
}

func (g *glance) request(q inspect.Request) string {
	peer, tag := "rank "+inspect.PeerName(q.Peer), "tag "+inspect.TagName(q.Tag)
	if q.Peer == inspect.AnyRank {
		peer = "any rank"
	}
	switch q.Op {
	case inspect.Send:
		return fmt.Sprintf("a send to %s (%s)", peer, tag)
	case inspect.Recv, inspect.Probe:
		return fmt.Sprintf("a message from %s (%s)", peer, tag)
	}
	return q.Call + " on " + g.CommName(q.Comm)
}
