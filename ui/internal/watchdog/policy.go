package watchdog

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

// policy decides, from samples alone, when a watchdog reports and when it ends the job.
type policy struct {
	limit    time.Duration
	pace     *pace // sets the limit anew for each sample; nil for a fixed one
	interval time.Duration
	endsAt   concern // the least for which the job is ended, or noConcern for never

	watched  time.Duration
	pauses   []pause
	progress time.Duration // when any rank last progressed, though it may since have died or gone out of reach
	proven   bool          // the sample before proved a hang
	due      bool          // by the sample before, the job was to be ended
	reported concern       // the worst that has been reported since the job last looked well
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

func (p *policy) judge(s *inspect.Snapshot, d inspect.Diagnosis) alarm {
	// A long gap means that the watchdog was stopped too, as when a scheduler suspends the job.
	const longestRound = time.Minute
	before := p.watched
	if p.watched = s.Watched; s.Watched <= before { // the first sample has no trends
		return alarm{}
	}
	if progressed(s) {
		p.progress = s.Watched
	}
	paused := s.Watched-before > p.interval+longestRound || halted(s)
	if p.pace != nil {
		p.limit = p.pace.limit(s, d, paused)
	}
	if paused {
		if n := len(p.pauses); n > 0 && p.pauses[n-1].to == before {
			p.pauses[n-1].to = s.Watched
		} else {
			p.pauses = append(p.pauses, pause{before, s.Watched})
		}
		p.proven, p.due = false, false
		return alarm{}
	}
	a, hung := p.assess(s, d), p.isHung(s, d)
	idle := a.level == allIdle
	if hung && p.proven {
		if a.level = provenHang; idle {
			a.why = "the job is proven stuck, and " + a.why
		} else {
			a.why = "the job is proven stuck"
		}
	}
	// A proof may be wrong, so it does not shorten the wait. The last word is that of one more sample,
	// taken after any report, since the user's command may have freed the job.
	due := idle && p.endsAt != noConcern && a.level >= p.endsAt
	a.report = a.level > p.reported
	a.end = due && p.due && !a.report
	p.proven, p.due = hung, due
	if a.report || a.level == noConcern && !p.proven && progressed(s) {
		p.reported = a.level
	}
	return a
}

// isHung gives whoever stopped a rank the whole limit to continue it.
func (p *policy) isHung(s *inspect.Snapshot, d inspect.Diagnosis) bool {
	return d.Verdict == inspect.Stuck && !s.Job.Ended && !slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool {
		return r.State == inspect.Stopped && r.Trend.Quiet < p.limitWithPauses()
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

// assess goes by progress alone.
func (p *policy) assess(s *inspect.Snapshot, d inspect.Diagnosis) alarm {
	if s.Job.Ended {
		return alarm{}
	}
	limit := p.limitWithPauses()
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
	case alive > 0 && quiet == alive && p.watched-p.progress >= limit && (len(s.Unreachable) == 0 || len(idle) > 0):
		return alarm{level: allIdle, why: fmt.Sprintf("no rank has made progress for %s", page.Age(p.limit))}
	case idle != nil && (p.pace == nil || slices.ContainsFunc(d.Findings, func(f inspect.Finding) bool { return f.Proven })): // workers may be idle by design
		return alarm{level: someIdle, why: fmt.Sprintf("no progress on %s for %s", inspect.NewRankSet(idle...).Phrase(), page.Age(p.limit))}
	}
	return alarm{}
}

// limitWithPauses is how long a rank must have been quiet by now, and forgets the pauses before that.
func (p *policy) limitWithPauses() time.Duration {
	limit := p.limit
	for i, gap := range slices.Backward(p.pauses) {
		if p.watched-gap.to >= limit {
			p.pauses = p.pauses[i+1:]
			break
		}
		limit += gap.to - gap.from
	}
	return limit
}
