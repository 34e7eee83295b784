package inspect

import (
	"math"
	"time"
)

// Trend is how a rank changed since the round before. Rates are per second, to two digits.
type Trend struct {
	Known bool // the same process was seen in both rounds
	// Progressed means that it completed communication. Turns, polls and CPU time do not count.
	Progressed     bool
	Quiet          time.Duration // how long it has been watched without progress
	CallRate       float64
	CompletionRate float64 // of RDMA work requests
}

// ThreadTrend is how a thread changed since the round before.
type ThreadTrend struct {
	// Unchanged means that it neither entered nor left an MPI call, failed polls aside.
	Unchanged  bool
	Ran        bool          // it had a CPU at some time
	InState    time.Duration // how long it has been seen asleep or stopped without running
	CPU        float64       // the share of one core that it used
	PollRate   float64
	TurnRate   float64
	UsefulRate float64
	Engine     EngineState
}

// Follow fills in the trends of s from the round before it, which must have ended on every node
// before this one began. Proofs rest on that. Called again with a still earlier round, it gives the
// trends over that longer time.
func (s *Snapshot) Follow(earlier *Snapshot) {
	if earlier == nil {
		return
	}
	s.Watched = earlier.Watched + max(s.Time.Sub(earlier.Time), time.Millisecond)
	s.followPorts(earlier)
	for i := range s.Ranks {
		now := &s.Ranks[i]
		if then := earlier.Rank(now.Rank); then != nil && then.PID == now.PID && then.Started == now.Started {
			now.follow(then)
		}
	}
}

func (r *Rank) follow(then *Rank) {
	elapsed := max(r.Age(then.Now), time.Millisecond)
	r.Trend = Trend{Known: true}
	if r.Process != nil && then.Process != nil {
		r.Trend.Progressed = r.Process.Advances > then.Process.Advances
	}
	if r.MPI != nil && then.MPI != nil && !r.FromOutside() && !then.FromOutside() {
		r.Trend.CallRate = rate(then.MPI.Calls, r.MPI.Calls, elapsed)
		r.Trend.Progressed = r.MPI.Completed != then.MPI.Completed || r.MPI.Phase != then.MPI.Phase
	}
	if r.Verbs != nil && then.Verbs != nil {
		r.Trend.CompletionRate = rate(then.Verbs.Completions, r.Verbs.Completions, elapsed)
		// Transports exchange keep-alives under a blocked MPI call, so those completions do not count.
		r.Trend.Progressed = r.Trend.Progressed || r.Trend.CompletionRate > 0 && !r.inMPICall()
	}
	if !r.Trend.Progressed {
		r.Trend.Quiet = then.Trend.Quiet + elapsed
	}
	for i := range r.Threads {
		if before := then.Thread(r.Threads[i].TID); before != nil {
			r.Threads[i].follow(before, elapsed)
		}
	}
}

func (r *Rank) inMPICall() bool {
	for i := range r.Threads {
		if r.Threads[i].InCall() {
			return true
		}
	}
	return false
}

// InCall reports whether the probe sees the thread in an MPI call, or in a loop that polls.
func (t *Thread) InCall() bool {
	return t.Call != nil && (t.Call.Waits != Polls || t.Trend.PollRate > 0)
}

// Thread returns the thread with that id, or nil.
func (r *Rank) Thread(tid int) *Thread {
	for i := range r.Threads {
		if r.Threads[i].TID == tid {
			return &r.Threads[i]
		}
	}
	return nil
}

func (t *Thread) follow(then *Thread, elapsed time.Duration) {
	t.Trend = ThreadTrend{
		Unchanged: t.Sequence == then.Sequence && t.Moves == then.Moves,
		Ran:       t.CPU != then.CPU || t.Switches != then.Switches,
		CPU:       math.Round(20*min(1, max(0, float64(t.CPU-then.CPU)/float64(elapsed)))) / 20,
		PollRate:  rate(then.Polls, t.Polls, elapsed),
	}
	if !t.Trend.Ran && t.State == then.State && t.State != Running {
		t.Trend.InState = then.Trend.InState + elapsed
	}
	if t.Engine == nil {
		return
	}
	var before Engine
	if then.Engine != nil {
		before = *then.Engine
	}
	t.Trend.TurnRate = rate(before.Turns, t.Engine.Turns, elapsed)
	t.Trend.UsefulRate = rate(before.Useful, t.Engine.Useful, elapsed)
	switch {
	case t.Trend.TurnRate > 0:
		t.Trend.Engine = EngineSpinning
	case t.Engine.Inside:
		t.Trend.Engine = EngineInOneTurn
	default:
		t.Trend.Engine = EngineNotCalled
	}
}

// rate keeps two digits, so that a steady rank does not look changed in every sample.
func rate(from, to uint64, elapsed time.Duration) float64 {
	if to <= from {
		return 0
	}
	exact := float64(to-from) / elapsed.Seconds()
	exponent := int(math.Floor(math.Log10(exact))) - 1
	if exponent < 0 {
		return math.Round(exact*math.Pow10(-exponent)) / math.Pow10(-exponent)
	}
	return math.Round(exact/math.Pow10(exponent)) * math.Pow10(exponent)
}
