// Package neighbours follows a rank's wait on a pipe, a socket or a child to the processes at the other
// end, and to what those wait for in turn.
package neighbours

import (
	"context"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/python"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/resources"
	"mpistuck/ranks/internal/proc/syscalls"
	"mpistuck/ranks/internal/proc/task"
)

// mostNeighbours bounds the processes that are read for one rank.
const mostNeighbours = 16

// Round is what the ranks of a node share in one round of sampling.
type Round struct {
	Holders resources.Holders
	Sampler *sampler.Sampler
	IsRank  func(pid int) bool
}

// Found is what one rank's links lead to.
type Found struct {
	Links      []inspect.Link
	Neighbours []inspect.Neighbour
	Stacks     []inspect.Stack
}

// Follow adds a link of the process root, with the chain behind it.
func (r *Round) Follow(ctx context.Context, root int, link inspect.Link, found *Found) {
	// Hydra leaks its ends of one rank's standard streams into the ranks that it starts later.
	if at := slices.IndexFunc(link.PIDs, isLauncher); at >= 0 && link.FD >= 0 && link.FD <= 2 {
		link.PIDs = link.PIDs[at : at+1]
	}
	found.Links = append(found.Links, link)
	r.follow(ctx, root, &link, found)
}

// Launcher reads a launcher, and what it waits on. If that is only its event loop, it reads its children.
func (r *Round) Launcher(ctx context.Context, pid int) (found Found) {
	if first, alive := r.read(ctx, pid, pid, nil, &found); alive {
		if first.Link == nil {
			first.Link = resources.ToChildren(pid, pid)
		}
		found.Neighbours = append(found.Neighbours, first)
		r.follow(ctx, pid, first.Link, &found)
	}
	return found
}

func (r *Round) follow(ctx context.Context, root int, link *inspect.Link, found *Found) {
	for i := 0; link != nil && i < len(link.PIDs) && len(found.Neighbours) < mostNeighbours && ctx.Err() == nil; i++ {
		pid := link.PIDs[i]
		if r.IsRank(pid) || slices.ContainsFunc(found.Neighbours, func(n inspect.Neighbour) bool { return n.PID == pid }) {
			continue
		}
		if n, alive := r.read(ctx, root, pid, link, found); alive {
			found.Neighbours = append(found.Neighbours, n)
			r.follow(ctx, root, n.Link, found)
		}
	}
}

func parentOf(pid int) int {
	status, _ := task.ID{PID: pid, TID: pid}.Status()
	return status.Number("PPid")
}

func descends(pid, from int) bool {
	for pid > 1 && pid != from {
		pid = parentOf(pid)
	}
	return pid == from
}

func isLauncher(pid int) bool {
	stat, _ := task.ID{PID: pid, TID: pid}.Stat()
	return discover.IsLauncher(stat.Name)
}

// read looks inside only the job's own processes. Of any other it takes what /proc tells.
func (r *Round) read(ctx context.Context, root, pid int, through *inspect.Link, found *Found) (n inspect.Neighbour, alive bool) {
	main := task.ID{PID: pid, TID: pid}
	stat, err := main.Stat()
	if err != nil {
		return n, false
	}
	n = inspect.Neighbour{PID: pid, Command: stat.Name, Launcher: discover.IsLauncher(stat.Name)}
	n.Thread = inspect.Thread{TID: pid, State: stat.State, Wchan: main.Wchan()}
	switch rest, err := main.Rest(); {
	case descends(pid, root) && !stat.State.Dead():
		n.Command = resources.Command(pid)
		r.sample(ctx, &n, found)
	case n.Launcher && through.FD >= 0 && through.FD <= 2:
		for isLauncher(parentOf(pid)) {
			pid = parentOf(pid)
		}
		n.Link = r.Holders.Through(pid, resources.Descriptor(pid, through.FD), through.Writes, false)
		return n, true
	case err == nil && rest.InSyscall():
		n.Thread.Syscall = syscalls.Identify(main, rest, nil, n.Thread.Wchan).Describe(nil)
	}
	n.Link = r.Holders.Link(pid, &n.Thread)
	return n, true
}

func (r *Round) sample(ctx context.Context, n *inspect.Neighbour, found *Found) {
	defer r.Sampler.Forget(n.PID)
	p, err := r.Sampler.Sample(ctx, n.PID)
	if err != nil || len(p.Threads) == 0 {
		return
	}
	n.Thread = p.Threads[0]
	n.Thread.CPU, n.Thread.Switches = 0, 0 // they would only make each sample differ
	stack := p.Stacks[n.Thread.Stack]
	if slices.ContainsFunc(p.Libraries, python.IsInterpreter) {
		seen, _ := sampler.Examine(ctx, p, func(view space.View) python.Reading {
			seen, _ := python.Read(view, map[int]inspect.Stack{n.PID: stack}, false)
			return seen
		})
		if withScript, has := seen.Stacks[n.PID]; has {
			stack = withScript
		}
	}
	if len(stack.Frames) > 0 {
		n.Thread.Stack, found.Stacks = stack.ID(), append(found.Stacks, stack)
	}
}
