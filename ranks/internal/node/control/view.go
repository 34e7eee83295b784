package control

import (
	"context"
	"fmt"
	"path"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/internal/words"
	"mpistuck/ranks/internal/library/mpi"
	"mpistuck/ranks/internal/node/changes"
	"mpistuck/ranks/internal/proc/task"
	"mpistuck/verbs"
)

// view is a Snapshot of one rank for an order's own use. Unlike a sample, it takes nothing from
// the rank's history, and does not wait for a round to end.
type view struct {
	inspect.Snapshot
	rank *inspect.Rank
}

func (c *Rank) view(ctx context.Context) *view {
	c.mutex.Lock()
	tables := c.probeTables()
	c.mutex.Unlock()
	ctx, cancel := context.WithTimeout(ctx, viewDeadline)
	defer cancel()
	r := &inspect.Rank{Rank: c.rank, PID: c.pid, State: inspect.Gone}
	v := &view{rank: r}
	process, err := c.sampler.Sample(ctx, c.pid)
	if err != nil {
		return v
	}
	r.State, r.Threads, v.Stacks = process.State, process.Threads, process.Stacks
	if tables == nil {
		return v
	}
	if state, err := mpi.Read(tables, process.Locator(ctx)); err == nil {
		r.MPI, v.Comms = &state.MPI, state.Known
		for i := range r.Threads {
			state.Describe(&r.Threads[i])
		}
	}
	if tables.Uses(probe.Verbs) {
		reader := verbs.NewReader()
		reader.BeginRound(ctx)
		r.Verbs, _ = reader.Read(ctx, c.pid, tables, process.Locator(ctx), true)
	}
	return v
}

func onThread(r *inspect.Rank, tid int) string {
	if tid == r.PID {
		return ""
	}
	return fmt.Sprintf(", on thread %d", tid)
}

// before says where a thread stands at the gate.
func (v *view) before(arrival probe.Arrival) string {
	text := "before " + arrival.Operation
	if t := v.rank.Thread(arrival.Thread); t != nil {
		call, site := v.Stacks[t.Stack].MPICall()
		if strings.HasPrefix(arrival.Operation, "MPI_") {
			call = ""
		} else if t.Call != nil && t.Call.Waits != inspect.Polls {
			call, site = t.Call.Name, v.Where(v.rank, t).Site
		}
		if call != "" {
			text += " in " + call
		}
		text += words.At(site)
	}
	return text + onThread(v.rank, arrival.Thread)
}

// standing says where the tracer has left a thread.
func standing(stack inspect.Stack, unit inspect.StepUnit, r *inspect.Rank, tid int) string {
	if len(stack.Frames) == 0 {
		return "at a place that could not be read"
	}
	top := stack.Frames[0]
	text := "in " + top.Name()
	if top.Line > 0 {
		text += words.At(top)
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
func (v *view) obstacle(unit inspect.StepUnit) string {
	t := v.Lead(v.rank)
	p := v.Where(v.rank, t)
	var text string
	switch {
	case v.rank.State == inspect.Stopped:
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
	text += words.At(p.Site)
	if v.rank.MPI == nil {
		return text
	}
	for _, q := range v.rank.MPI.Requests {
		if q.Waiter == t.TID && q.Op != inspect.Collective {
			text += ", waiting for " + changes.Request(&v.Snapshot, q)
			break
		}
	}
	if unit == inspect.ByProgress && t.Engine == nil && p.Call != "" {
		text += ", and it has turned no progress engine that the probe knows"
	}
	return text
}
