package watchdog

import (
	"context"
	"os/signal"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ranks"
	"mpistuck/ui/internal/page"
	"mpistuck/ui/internal/recording"
)

// unstarted is the wait for a launcher's first rank.
type unstarted struct {
	since   time.Time
	settled bool // it has had a rank, or a report
}

// watchUnstarted reports once on each launcher that starts no rank for the whole limit.
func (s *Supervisor) watchUnstarted(ctx context.Context, jobs []inspect.Job) {
	if s.Options == nil {
		return
	}
	limit := s.Options.Limit
	if limit == Auto {
		limit = setUp
	}
	still := map[int]unstarted{}
	for _, job := range jobs {
		u, known := s.unstarted[job.PID]
		switch {
		case job.ID != "":
			u.settled = true
		case !known:
			u.since = time.Now()
		case !u.settled && time.Since(u.since) >= limit:
			u = unstarted{time.Now(), s.reportUnstarted(ctx, job.PID, limit)}
		}
		still[job.PID] = u
	}
	s.unstarted = still
}

// reportUnstarted ends nothing and runs no command, since a script beneath the launcher may be at work.
func (s *Supervisor) reportUnstarted(ctx context.Context, pid int, limit time.Duration) (reported bool) {
	job, err := ranks.Attach(ctx, ranks.Target{PID: pid, Own: s.Own, Library: s.Library})
	if err != nil {
		return false
	}
	defer job.Close()
	seen, err := recording.Watch(ctx, job, time.Second, nil)
	if err != nil {
		return false
	}
	d := diagnose.Diagnose(seen)
	if len(d.Findings) == 0 || d.Findings[0].Kind != inspect.LauncherBlocked {
		return false
	}
	dog := New(s.Options, s.Interval, s.Output, s.Note)
	defer signal.Stop(dog.asks)
	dog.act(ctx, job, seen, d, alarm{report: true, why: "its launcher has started no rank for " + page.Age(limit)})
	return true
}
