package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Actor is the way back to a live job. A recording has none. Its methods may be called while the job
// is being sampled, and their errors are written for the user.
type Actor interface {
	// Plan says what a remedy would do to the job as the Snapshot shows it. It changes nothing.
	// Without an Object it picks the only one that fits, or SIGTERM.
	Plan(s *Snapshot, remedy Remedy) (Plan, error)
	// Apply makes sure that it still faces the same process in the same state, acts, and then
	// watches for a few seconds whether progress resumes.
	Apply(ctx context.Context, plan Plan) (Outcome, error)
	// Hold keeps ranks from running until Resume, or until mpistuck ends. See HoldWarning.
	Hold(ctx context.Context, ranks RankSet) error
	Resume(ctx context.Context, ranks RankSet) error
	// Step lets each rank advance by one unit, and leaves it held. If some have not stopped after a
	// second, it tells blocked which and why, and waits on. Cancelling ctx gives up on those.
	Step(ctx context.Context, ranks RankSet, unit StepUnit, blocked func(why string)) ([]Stop, error)
	// Debugger returns the command that runs gdb on a rank in the user's terminal. The rank is left
	// alone, even by sampling, until done is called.
	Debugger(ctx context.Context, rank int) (command []string, done func(), err error)
}

// HoldWarning is what a user must know before holding a rank.
const HoldWarning = "If a hold lasts, the transports of the rank's peers may time out and end the job (UCX's UD does after 30 s)."

// Plan is a remedy, tied to the process and state that it was made for.
type Plan struct {
	Remedy
	Does  string
	Risks string

	Host    string
	PID     int
	Started uint64
	// Sequences holds Thread.Sequence by thread id, for the threads that were standing still.
	Sequences map[int]uint64
	// Sleepers holds the system call that the leading thread slept in, by thread id.
	Sleepers map[int]string

	// Also holds plans of the same action that are applied along with this one. See JoinPlans.
	Also []Plan
	// Watch is how long Apply waits for progress. Zero means a few seconds.
	Watch time.Duration
}

// JoinPlans makes one plan of one or more that have the same action. It frees ranks that hang
// alike, where freeing one alone would bring no progress.
func JoinPlans(plans []Plan) Plan {
	joined := plans[0]
	joined.Also = plans[1:]
	if others := joined.Ranks().Without(NewRankSet(joined.Rank)); len(others) > 0 {
		joined.Does += fmt.Sprintf(" Do the same for %s.", others.Phrase())
	} else if len(joined.Also) > 0 {
		joined.Does += fmt.Sprintf(" Do the same for %d more in that rank.", len(joined.Also))
	}
	return joined
}

// Ranks returns the ranks that the plan acts on.
func (p Plan) Ranks() RankSet {
	ranks := []int{p.Rank}
	for _, other := range p.Also {
		ranks = append(ranks, other.Rank)
	}
	return NewRankSet(ranks...)
}

// Actions lists the actions, the gentlest first.
var Actions = []Action{WakeCQ, WakePoll, AckEvents, RaiseLimit, Continue, FlushQP, Signal, Abort}

// MayEndJob is true of the actions that are never applied by default.
func (a Action) MayEndJob() bool { return a == FlushQP || a == Signal || a == Abort }

// Outcome is what came of a remedy.
type Outcome struct {
	Did     string
	Resumed bool
	Effect  string // such as the rates before and after, or what the job still waits for
}

// StepUnit is how far a step goes. Scripts rely on the values.
type StepUnit string

// The units. The first three need the probe.
const (
	ByCall        StepUnit = "call"
	ByProgress    StepUnit = "progress"
	ByVerb        StepUnit = "verb"
	ByLine        StepUnit = "line"
	ByInstruction StepUnit = "instruction"
)

// StepUnits lists the units, coarsest first.
var StepUnits = []StepUnit{ByCall, ByProgress, ByVerb, ByLine, ByInstruction}

// Stop is where a step left a rank.
type Stop struct {
	Rank    int
	Where   string   // such as "before MPI_Recv at halo.c:88"
	Changes []string // what the step changed, such as "CQ 2 is now armed"
	Blocked bool     // the step did not finish
	Ended   bool     // the rank's process is gone
}

// IsPoll reports whether the call waits on a set of descriptors, which is what wake-poll can end.
// It is false for nil.
func (s *Syscall) IsPoll() bool {
	return s != nil && slices.Contains([]string{"poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "epoll_pwait2"}, s.Name)
}
