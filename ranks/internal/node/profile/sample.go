package profile

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/library/mpi"
	"mpistuck/ranks/internal/library/python"
	"mpistuck/ranks/internal/library/unprobed"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/task"
)

// A tick reads the probe, which stops nothing. Only some ticks take a stack.
const (
	tick           = time.Second / 48
	stacksUnprobed = 3
	stacksProbed   = 8
	settling       = 3 * time.Millisecond // from the start of a tick to its stacks
)

// MayTakeStacks reports whether the nth tick does more than read the probe.
func MayTakeStacks(n int) bool { return n%stacksUnprobed == 0 || n%stacksProbed == 0 }

// Next returns the tick that is due after the nth, and the time until then. That varies, so that ticks do not fall
// in step with the program, and it is longer after a slow tick.
func Next(n int, probed bool, took time.Duration) (next int, pause time.Duration) {
	if next = n + 1; !probed {
		next = n - n%stacksUnprobed + stacksUnprobed
	}
	span := time.Duration(next-n) * tick
	return next, max(span/2+rand.N(span)-took, 2*took)
}

// Subject is a rank as its last round left it.
type Subject struct {
	Sampler *sampler.Sampler
	Shared  *unprobed.Shared
	Process *sampler.Process
	Segment *probe.Segment // nil without the probe
	Thread  task.ID
	Began   time.Time // the tick, on all ranks
	Tidy    func(inspect.Stack) inspect.Stack
	// Rests is set while its rounds find it where it was, in a call. Its stack is then taken only if the probe sees it leave.
	Rests bool
}

// Tick takes the nth sample.
func (r *Rank) Tick(ctx context.Context, n int, s Subject) {
	every, inCall, known := stacksUnprobed, false, false
	if s.Segment != nil {
		inCall, known = mpi.Peek(s.Segment, s.Thread.TID)
		r.mutex.Lock()
		if r.peeks = append(r.peeks, timed[bool]{time.Now(), inCall}); !known {
			r.unsure = time.Now()
		} else if time.Since(r.unsure) > time.Second {
			every = stacksProbed
		}
		r.mutex.Unlock()
	}
	if s.Rests && (inCall || s.Segment == nil) {
		every = 8 * stacksUnprobed
	}
	if n%every != 0 {
		return
	}
	if stat, _ := s.Thread.Stat(); stat.State == inspect.Uninterruptible {
		r.addStay(stay{state: stat.State})
		return
	}
	s.Sampler.SampleThread(ctx, s.Process, s.Thread.TID, s.Began.Add(settling), func(seen sampler.OneThread) {
		stack := seen.Stack
		if slices.ContainsFunc(s.Process.Libraries, python.IsInterpreter) {
			found, _ := python.Read(seen.View, map[int]inspect.Stack{s.Thread.TID: stack}, false)
			if withScript, has := found.Stacks[s.Thread.TID]; has {
				stack = withScript
			}
		}
		stack = s.Tidy(stack)
		now := stay{placeOf(stack), stack, seen.State}
		r.addStay(now)
		r.lookAtNumbers(s, seen, now)
	})
}
