package local

import (
	"context"
	"regexp"
	"slices"
	"strconv"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/python"
	"mpistuck/ranks/internal/library/runtimes"
	"mpistuck/ranks/internal/node/neighbours"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/resources"
)

var (
	// processPool matches Python's modules that wait on a lock for another process.
	processPool = regexp.MustCompile(`/multiprocessing/|/concurrent/futures/process\.py|/subprocess\.py`)
	gpuRuntime  = regexp.MustCompile(`/lib(cuda|amdhip64)\.so`)
)

// readOutside adds what the threads that stand still wait for, other than MPI.
func (n *Node) readOutside(ctx context.Context, m *member, r *reading, interpreter python.Reading) {
	var still []int
	var sleepers []inspect.Thread
	for _, t := range r.Threads {
		before, stack := m.last.Thread(t.TID), r.stacks[t.Stack]
		if before == nil || stack.IsRuntime() {
			continue
		}
		call, _ := stack.MPICall()
		asleep := t.Syscall != nil && t.Switches == before.Switches
		if asleep || stack.Has("<signal handler called>") || t.Syscall != nil && t.Stack == before.Stack || call != "" && t.Sequence == before.Sequence && t.Moves == before.Moves {
			still = append(still, t.TID)
		}
		if asleep {
			sleepers = append(sleepers, t)
		}
	}
	if slices.ContainsFunc(m.process.Libraries, gpuRuntime.MatchString) {
		r.Process.GPUs = resources.GPUs(m.pid)
	}
	if len(still) == 0 {
		return
	}
	r.Process.Runtimes, _ = sampler.Examine(ctx, m.process, func(view space.View) []inspect.Runtime { return runtimes.Read(view, &n.code, still) })
	for _, leaving := range interpreter.Leaving {
		if slices.Contains(still, leaving.TID) && r.RuntimeOf(leaving.TID).Signal == "" {
			r.Process.Runtimes = append(slices.DeleteFunc(r.Process.Runtimes, func(known inspect.Runtime) bool { return known.TID == leaving.TID }), leaving)
		}
	}
	if len(sleepers) > 0 {
		n.readLinks(ctx, m, r, sleepers)
	}
}

func (n *Node) readLinks(ctx context.Context, m *member, r *reading, sleepers []inspect.Thread) {
	const mostLinks = 8
	awaitsPool := map[int]bool{}
	for _, t := range sleepers {
		frames := r.stacks[t.Stack].Frames
		own := slices.IndexFunc(frames, inspect.Frame.IsOwn)
		awaitsPool[t.TID] = own > 0 && t.Syscall.Name == "futex" && slices.ContainsFunc(frames[:own], func(f inspect.Frame) bool { return processPool.MatchString(f.File) })
	}
	round, pmi := n.neighbours.Load(), m.found.Env["PMI_FD"]
	found, _ := deadline.Guarded(ctx, &m.details.links, func() (found neighbours.Found, err error) {
		for _, t := range sleepers {
			link := round.Holders.Link(m.pid, &t)
			switch {
			case awaitsPool[t.TID]:
				m.details.pool.Follow(ctx, round, m.pid, &t, &found)
				continue
			case link != nil && link.Kind == inspect.ToSocket && strconv.Itoa(link.FD) == pmi:
				link.Kind = inspect.ToLauncher
			}
			if link != nil && len(found.Links) < mostLinks {
				round.Follow(ctx, m.pid, *link, &found)
			}
		}
		return found, nil
	})
	r.Process.Links, r.Process.Neighbours = found.Links, found.Neighbours
	for _, stack := range found.Stacks {
		r.stacks[stack.ID()] = stack
	}
}

// isRank reports whether a process is one of this node's ranks.
func (n *Node) isRank(pid int) bool {
	return slices.ContainsFunc(n.all(), func(m *member) bool { return m.pid == pid })
}

// readLauncher is for a job whose launcher has started no rank.
func (n *Node) readLauncher(ctx context.Context, s *inspect.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, rankDeadline)
	defer cancel()
	round, pid := n.neighbours.Load(), n.job.PID
	found, _ := deadline.Run(ctx, func() (neighbours.Found, error) { return round.Launcher(ctx, pid), nil })
	s.Nodes[0].Launcher, s.Job.Ended = found.Neighbours, len(found.Neighbours) == 0 && ctx.Err() == nil
	for _, stack := range found.Stacks {
		s.Stacks[stack.ID()] = stack
	}
}
