package trace

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
)

// A rank that spins in a hang has new counts of turns and CPU time in every sample, and another of
// the library's frames. That noise would be nearly all of a long trace. So once a rank has waited
// for settleTime, it is stored as it was with its clocks moved on, and exactly once in carryTime.
const (
	settleTime = 10 * time.Second
	carryTime  = 30 * time.Second
)

// thinner leaves out what says nothing, and never what would change the diagnosis.
type thinner struct {
	exact time.Time // when a snapshot was last stored as it was seen
}

// thin returns what to store for s, after base.
func (t *thinner) thin(base, s *inspect.Snapshot) *inspect.Snapshot {
	if since := s.Time.Sub(t.exact); since > 0 && since < carryTime && len(s.History.Log) == 0 {
		if thinned := carry(base, s); thinned != nil && sameDiagnosis(diagnose.Diagnose(thinned), diagnose.Diagnose(s)) {
			return thinned
		}
	}
	t.exact = s.Time
	return s
}

// carry returns s with its steady ranks taken from base, or nil if it has none.
func carry(base, s *inspect.Snapshot) *inspect.Snapshot {
	var carried []int
	for i := range s.Ranks {
		if then := base.Rank(s.Ranks[i].Rank); then != nil && steady(base, then, s, &s.Ranks[i]) {
			carried = append(carried, then.Rank)
		}
	}
	if carried == nil {
		return nil
	}
	thinned := *s
	thinned.Ranks, thinned.History.Carried = slices.Clone(s.Ranks), inspect.NewRankSet(carried...)
	thinned.Stacks = map[inspect.StackID]inspect.Stack{}
	maps.Copy(thinned.Stacks, base.Stacks)
	elapsed := s.Watched.Truncate(time.Millisecond) - base.Watched.Truncate(time.Millisecond)
	for i := range thinned.Ranks {
		r := &thinned.Ranks[i]
		if thinned.History.Carried.Contains(r.Rank) {
			*r = aged(*base.Rank(r.Rank), elapsed)
		}
	}
	for id := range thinned.StacksInUse() {
		if stack, seen := s.Stacks[id]; seen {
			thinned.Stacks[id] = stack
		}
	}
	return &thinned
}

func steady(base *inspect.Snapshot, then *inspect.Rank, s *inspect.Snapshot, now *inspect.Rank) bool {
	if now.Trend.Quiet < settleTime || now.Trend.Quiet < then.Trend.Quiet || then.Trend.Progressed ||
		then.PID != now.PID || then.Held != now.Held || !sameState(then.State, now.State) {
		return false
	}
	was, is := base.Position(then), s.Position(now)
	return was.Call == is.Call && was.Site == is.Site &&
		slices.EqualFunc(then.Threads, now.Threads, steadyThread) && slices.Equal(then.Unobserved, now.Unobserved) &&
		reflect.DeepEqual(then.MPI, now.MPI) && reflect.DeepEqual(then.Verbs, now.Verbs)
}

func steadyThread(then, now inspect.Thread) bool {
	// A thread that has long been asleep and wakes is news. One that naps in a loop is not.
	woke := then.Trend.InState >= settleTime && now.Trend.InState < then.Trend.InState
	return !woke && then.TID == now.TID && then.Sequence == now.Sequence && sameState(then.State, now.State) &&
		reflect.DeepEqual(then.Call, now.Call)
}

// sameState takes running and sleeping for the same, since a waiting loop may nap.
func sameState(a, b inspect.State) bool {
	ordinary := func(s inspect.State) bool { return s == inspect.Running || s == inspect.Sleeping }
	return a == b || ordinary(a) && ordinary(b)
}

func aged(r inspect.Rank, elapsed time.Duration) inspect.Rank {
	ticks := inspect.Stamp(elapsed.Milliseconds())
	r.Now += ticks
	r.Trend.Quiet += elapsed
	r.Threads = slices.Clone(r.Threads)
	for i := range r.Threads {
		t := &r.Threads[i]
		if t.Trend.InState > 0 {
			t.Trend.InState += elapsed
		}
		if t.Engine != nil && t.Trend.Engine == inspect.EngineSpinning {
			engine := *t.Engine
			engine.Began += ticks
			t.Engine = &engine
		}
	}
	return r
}

func sameDiagnosis(a, b inspect.Diagnosis) bool {
	return a.Verdict == b.Verdict && slices.Equal(a.Waiting, b.Waiting) &&
		slices.EqualFunc(a.Findings, b.Findings, func(f, g inspect.Finding) bool {
			return f.Kind == g.Kind && f.Proven == g.Proven && slices.Equal(f.Culprits, g.Culprits) &&
				slices.Equal(f.Blocked, g.Blocked) && slices.Equal(f.Remedies, g.Remedies)
		})
}
