package neighbours

import (
	"context"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/resources"
)

// Pool follows a thread's wait for a pool of worker processes. A pool replaces a worker that dies, so
// one that dies in MPI_Init is there for only a moment, again and again.
type Pool struct {
	sleep    [2]uint64 // the thread, and how often it has run
	workers  []int
	searched bool
	starter  *Found // a worker that was seen in MPI_Init during this sleep
}

// Follow adds the thread's link to the workers.
func (p *Pool) Follow(ctx context.Context, round *Round, pid int, t *inspect.Thread, found *Found) {
	const longestSearch, pause = 1500 * time.Millisecond, 10 * time.Millisecond
	if sleep := [2]uint64{uint64(t.TID), t.Switches}; sleep != p.sleep {
		*p = Pool{sleep: sleep}
	}
	var now Found
	for began := time.Now(); p.starter == nil; time.Sleep(pause) {
		link := resources.ToChildren(pid, t.TID)
		replaced := p.workers != nil && !slices.Equal(p.workers, link.PIDs)
		if now = (Found{}); p.workers == nil {
			p.workers = link.PIDs
		}
		if round.Follow(ctx, pid, *link, &now); slices.ContainsFunc(now.Stacks, startsMPI) && replaced {
			p.starter = &now
		}
		if !replaced || p.searched || ctx.Err() != nil || time.Since(began) > longestSearch {
			p.searched = p.searched || replaced
			break
		}
	}
	if p.starter != nil {
		now = *p.starter
	}
	found.Links, found.Neighbours, found.Stacks = append(found.Links, now.Links...), append(found.Neighbours, now.Neighbours...), append(found.Stacks, now.Stacks...)
}

func startsMPI(stack inspect.Stack) bool {
	call, _ := stack.MPICall()
	return strings.HasPrefix(call, "MPI_Init") && slices.ContainsFunc(stack.Frames, inspect.Frame.IsScript) // else it died as it was read
}
