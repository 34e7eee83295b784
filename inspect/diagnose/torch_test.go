package diagnose

import (
	"testing"
	"time"

	"mpistuck/inspect"
)

// torchJob is a made-up job: ranks 0 and 2 sleep in all_reduce at line 10, and rank 1 in another call at line 20.
func torchJob(other string) *inspect.Snapshot {
	in := func(call string, line int) inspect.Stack {
		return inspect.Stack{Frames: []inspect.Frame{
			{Function: call, File: "/site-packages/torch/distributed/distributed_c10d.py", Line: 1},
			{Function: "step", File: "/train.py", Line: line},
		}}
	}
	s := &inspect.Snapshot{
		Job: inspect.Job{Size: 3}, Watched: time.Second,
		Stacks: map[inspect.StackID]inspect.Stack{1: in("all_reduce", 10), 2: in(other, 20)},
	}
	for rank, stack := range []inspect.StackID{1, 2, 1} {
		s.Ranks = append(s.Ranks, inspect.Rank{
			Rank: rank, PID: 100 + rank, State: inspect.Sleeping, Trend: inspect.Trend{Known: true, Quiet: time.Second},
			Threads: []inspect.Thread{{TID: 100 + rank, State: inspect.Sleeping, Stack: stack, Trend: inspect.ThreadTrend{Unchanged: true, InState: time.Second}}},
		})
	}
	return s
}

// A rank in a later collective has skipped the others' call. One in a send or receive is at fault on its own line.
func TestTheLineOfARankInAnotherCallOfTorch(t *testing.T) {
	for call, line := range map[string]int{"recv": 20, "send": 20, "barrier": 10} {
		t.Run(call, func(t *testing.T) {
			findings := Diagnose(torchJob(call)).Findings
			if len(findings) == 0 {
				t.Fatal("there is no finding")
			}
			f := findings[0]
			if f.Kind != inspect.CollectiveMismatch || f.Culprits.String() != "1" || f.Origin == nil || f.Origin.Frame.Line != line {
				t.Errorf("want rank 1 at line %d, got %+v from %q", line, f.Origin, f.Summary)
			}
		})
	}
}
