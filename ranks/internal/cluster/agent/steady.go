package agent

import (
	"math"
	"slices"
	"time"

	"mpistuck/inspect"
)

// A stuck rank spins, so its counters and innermost frames differ in every sample. To keep it from
// costing traffic, both ends assume that a counter keeps its pace, and the agent corrects that only
// when the pace changes by more than a tolerance. One thing is never estimated, since proofs rest on
// it: a counter moves at the front end if, and only if, it moved on the node. (A thread's switches
// only tell whether it ran, so they are left alone while its CPU time tells that.)
const (
	rateTolerance  = 0.1
	shareTolerance = 0.025 // of one core; the views round to twice that
	clockTolerance = 0.05  // of the interval
)

// The counters that move while nothing happens.
const (
	cpu = iota
	switches
	polls
	turns
	useful
	counterKinds
)

type (
	counters [counterKinds]uint64
	pace     [counterKinds]float32 // per millisecond
)

func countersOf(t *inspect.Thread) counters {
	c := counters{cpu: uint64(t.CPU), switches: t.Switches, polls: t.Polls}
	if t.Engine != nil {
		c[turns], c[useful] = t.Engine.Turns, t.Engine.Useful
	}
	return c
}

// setCounters gives the thread an Engine of its own.
func setCounters(t *inspect.Thread, c counters) {
	t.CPU, t.Switches, t.Polls = time.Duration(c[cpu]), c[switches], c[polls]
	if t.Engine != nil {
		t.Engine = new(*t.Engine)
		t.Engine.Turns, t.Engine.Useful = c[turns], c[useful]
	}
}

func measurePaces(then, now *inspect.Snapshot, elapsed inspect.Stamp) [][]pace {
	paces := make([][]pace, len(now.Ranks))
	for i := range min(len(then.Ranks), len(now.Ranks)) {
		before, after := then.Ranks[i].Threads, now.Ranks[i].Threads
		for j := range min(len(before), len(after)) {
			from, to := countersOf(&before[j]), countersOf(&after[j])
			if from == to || before[j].TID != after[j].TID || elapsed == 0 {
				continue
			}
			paces[i] = append(paces[i], make([]pace, j+1-len(paces[i]))...)
			for k := range to {
				paces[i][j][k] = float32(to[k]-min(from[k], to[k])) / float32(elapsed)
			}
		}
	}
	return paces
}

// predict returns the Snapshot in which time has passed and nothing has happened.
func (m *Mirror) predict(elapsed inspect.Stamp) *inspect.Snapshot {
	next := Detach(&m.state)
	for i := range next.Ranks {
		r := &next.Ranks[i]
		r.Now += elapsed
		for j, pace := range m.paces[i] {
			t := &r.Threads[j]
			c := countersOf(t)
			for k := range c {
				c[k] += uint64(min(math.Ceil(float64(pace[k])*float64(elapsed)), 1<<62))
			}
			if setCounters(t, c); pace[turns] > 0 && t.Engine != nil {
				t.Engine.Began += elapsed
			}
		}
	}
	return next
}

// steady turns a sample into what the front end is to see. truth is the sample before, which the
// front end saw as shown.
func steady(sample, truth, shown, expected *inspect.Snapshot, exact inspect.RankSet, elapsed inspect.Stamp) {
	stacks := map[inspect.StackID]inspect.Stack{}
	for i := range sample.Ranks {
		r := &sample.Ranks[i]
		if was := truth.Rank(r.Rank); was != nil && was.PID == r.PID && was.Started == r.Started {
			step := interval{elapsed, !exact.Contains(r.Rank) && !r.Held && completed(r) == completed(was), sample, shown}
			step.steadyRank(r, was, shown.Rank(r.Rank), expected.Rank(r.Rank))
		}
	}
	for id := range sample.StacksInUse() {
		if stack, known := sample.Stacks[id]; known {
			stacks[id] = stack
		} else if stack, known = shown.Stacks[id]; known {
			stacks[id] = stack
		}
	}
	sample.Stacks = stacks
}

func completed(r *inspect.Rank) uint64 {
	if r.MPI == nil {
		return 0
	}
	return r.MPI.Completed
}

// interval is the time between two samples of one rank.
type interval struct {
	elapsed       inspect.Stamp
	estimates     bool
	sample, shown *inspect.Snapshot
}

func (v interval) onTime(predicted, actual inspect.Stamp) bool {
	return v.estimates && math.Abs(float64(predicted-actual)) <= clockTolerance*float64(v.elapsed)
}

func (v interval) steadyRank(r, was, shown, expected *inspect.Rank) {
	if v.onTime(expected.Now, r.Now) {
		r.Now = expected.Now
	}
	for j := range r.Threads {
		t := &r.Threads[j]
		if at := slices.IndexFunc(was.Threads, func(old inspect.Thread) bool { return old.TID == t.TID }); at >= 0 {
			v.steadyThread(t, &was.Threads[at], &shown.Threads[at], &expected.Threads[at])
		}
	}
}

func (v interval) steadyThread(t, was, shown, expected *inspect.Thread) {
	now, before, seen, predicted := countersOf(t), countersOf(was), countersOf(shown), countersOf(expected)
	next := now
	for k := range now {
		if now[k] < before[k] {
			continue
		}
		moved, guess := now[k]-before[k], predicted[k]-seen[k]
		next[k] = seen[k] + moved
		if v.estimates && (k == switches && now[cpu] > before[cpu] || moved > 0 && guess > 0 && v.near(k, guess, moved)) {
			next[k] = predicted[k]
		}
	}
	setCounters(t, next)
	if !v.estimates || t.Sequence != was.Sequence {
		return
	}
	turning := now[turns] > before[turns]
	if turning && expected.Engine != nil && v.onTime(expected.Engine.Began, t.Engine.Began) {
		t.Engine.Began, t.Engine.Inside = expected.Engine.Began, expected.Engine.Inside
	}
	// In a thread that has settled inside one turn, the innermost frames tell where.
	spins := t.State == inspect.Running && shown.State == inspect.Running && (turning || t.Engine == nil)
	if spins && t.Stack != shown.Stack && sameCall(v.sample.Stacks[t.Stack], v.shown.Stacks[shown.Stack]) {
		t.Stack = shown.Stack
	}
}

func (v interval) near(kind int, guess, moved uint64) bool {
	tolerance := rateTolerance * float64(moved)
	if kind == cpu {
		tolerance = shareTolerance * float64(v.elapsed) * float64(time.Millisecond)
	}
	return math.Abs(float64(guess)-float64(moved)) <= tolerance
}

// sameCall reports whether two stacks differ only beneath an MPI call, in the libraries' own code.
func sameCall(a, b inspect.Stack) bool {
	callA, _ := a.MPICall()
	callB, _ := b.MPICall()
	return callA != "" && callA == callB && slices.Equal(programFrames(a), programFrames(b))
}

func programFrames(s inspect.Stack) []inspect.Frame {
	return slices.DeleteFunc(slices.Clone(s.Frames), func(f inspect.Frame) bool { return f.Origin() != inspect.ProgramCode })
}
