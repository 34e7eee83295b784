package cli

import (
	"fmt"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

// concern is how bad a job looks to the watchdog.
type concern int

const (
	noConcern  concern = iota
	someIdle           // some ranks have waited for the whole limit, while others progress
	allIdle            // no rank has progressed for the whole limit
	provenHang         // two samples in a row prove it stuck
)

// vigil decides, from samples alone, when a watchdog reports and when it ends the job.
type vigil struct {
	limit    time.Duration
	interval time.Duration
	endsAt   concern // the least for which the job is ended, or noConcern for never

	watched  time.Duration
	pauses   []pause
	proven   bool    // the sample before proved a hang
	reported concern // the worst that has been reported since the job last looked well
}

// pause is a stretch of Snapshot.Watched that does not count against the job.
type pause struct{ from, to time.Duration }

// alarm is what to do about one sample.
type alarm struct {
	report bool
	end    bool
	level  concern
	why    string
}

func (v *vigil) judge(s *inspect.Snapshot, d inspect.Diagnosis) alarm {
	// A long gap means that the watchdog was stopped too, as when a scheduler suspends the job.
	const longestRound = time.Minute
	before := v.watched
	if v.watched = s.Watched; s.Watched <= before { // a new job
		v.pauses, v.proven, v.reported = nil, false, noConcern
		return alarm{}
	}
	if s.Watched-before > v.interval+longestRound || halted(s) {
		if n := len(v.pauses); n > 0 && v.pauses[n-1].to == before {
			v.pauses[n-1].to = s.Watched
		} else {
			v.pauses = append(v.pauses, pause{before, s.Watched})
		}
		v.proven = false
		return alarm{}
	}
	a := v.assess(s, d)
	v.proven = v.isHung(s, d)
	// The job is ended one sample after its report, since the user's command may have freed it.
	a.report = a.level > v.reported
	a.end = !a.report && v.endsAt != noConcern && a.level >= v.endsAt
	if a.report || a.level == noConcern && !v.proven && progressed(s) {
		v.reported = a.level
	}
	return a
}

// isHung gives whoever stopped a rank the whole limit to continue it.
func (v *vigil) isHung(s *inspect.Snapshot, d inspect.Diagnosis) bool {
	return d.Verdict == inspect.Stuck && !slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool {
		return r.State == inspect.Stopped && r.Trend.Quiet < v.limitWithPauses()
	})
}

func progressed(s *inspect.Snapshot) bool {
	return slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool { return r.Trend.Progressed })
}

// halted reports whether someone keeps the job from running: a rank is held by mpistuck or a
// debugger, or all are stopped.
func halted(s *inspect.Snapshot) bool {
	stopped := 0
	for i := range s.Ranks {
		switch r := &s.Ranks[i]; {
		case r.Held || r.State == inspect.Traced:
			return true
		case r.State == inspect.Stopped:
			stopped++
		}
	}
	return stopped > 0 && stopped == len(s.Ranks)
}

func (v *vigil) assess(s *inspect.Snapshot, d inspect.Diagnosis) alarm {
	if s.Job.Ended {
		return alarm{}
	}
	if v.proven && v.isHung(s, d) {
		return alarm{level: provenHang, why: "the job is proven stuck"}
	}
	limit := v.limitWithPauses()
	var idle []int
	alive, quiet := 0, 0
	for i := range s.Ranks {
		r := &s.Ranks[i]
		if r.State.Dead() {
			continue
		}
		if alive++; r.Trend.Quiet < limit {
			continue
		}
		if quiet++; d.Waiting.Contains(r.Rank) {
			idle = append(idle, r.Rank)
		}
	}
	switch {
	// Ranks that were not reached may be at work, unless those that were reached are waiting.
	case alive > 0 && quiet == alive && (len(s.Unreachable) == 0 || len(idle) > 0):
		return alarm{level: allIdle, why: fmt.Sprintf("no rank has made progress for %s", page.Age(v.limit))}
	case idle != nil:
		return alarm{level: someIdle, why: fmt.Sprintf("no progress on %s for %s", inspect.NewRankSet(idle...).Phrase(), page.Age(v.limit))}
	}
	return alarm{}
}

// limitWithPauses is how long a rank must have been quiet by now, and forgets the pauses before that.
func (v *vigil) limitWithPauses() time.Duration {
	limit := v.limit
	for i, p := range slices.Backward(v.pauses) {
		if v.watched-p.to >= limit {
			v.pauses = v.pauses[i+1:]
			break
		}
		limit += p.to - p.from
	}
	return limit
}
