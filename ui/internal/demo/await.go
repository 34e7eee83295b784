package demo

import (
	"context"
	"fmt"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ranks"
)

// AwaitHang attaches to a job that is starting, and returns once it is proven stuck, or has had the
// same suspected cause for a while.
func (j *Job) AwaitHang(ctx context.Context) (*ranks.Job, *inspect.Snapshot, error) {
	const pause, enough = 400 * time.Millisecond, 10
	var job *ranks.Job
	var detail inspect.RankSet
	var suspect inspect.Kind
	for rounds := 0; ; {
		var err error
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			err = ctx.Err()
		case <-j.Ended:
			err = fmt.Errorf("the job ended before it hung; it printed:\n%s", j.Output())
		}
		if err != nil {
			if job != nil {
				job.Close()
			}
			return nil, nil, err
		}
		if job == nil {
			job = attachToAll(ctx, j.PID)
			continue
		}
		s, err := job.Sample(ctx, detail)
		if err != nil {
			continue
		}
		d := diagnose.Diagnose(s)
		// While a job starts, some rank is always a straggler.
		if len(d.Findings) == 0 || d.Findings[0].Kind == inspect.Straggler || d.Findings[0].Kind != suspect {
			rounds = 0
		}
		if len(d.Findings) > 0 {
			rounds, suspect, detail = rounds+1, d.Findings[0].Kind, d.Findings[0].Culprits
		}
		if rounds >= enough || d.Verdict == inspect.Stuck && rounds > 1 {
			return job, s, nil
		}
	}
}

// attachToAll returns nil until the launcher has started its ranks. Before that it may look like a
// job itself, since it loads MPI's libraries.
func attachToAll(ctx context.Context, pid int) *ranks.Job {
	job, err := ranks.Attach(ctx, ranks.Target{PID: pid})
	if err != nil {
		return nil
	}
	if s, err := job.Sample(ctx, nil); err != nil || len(s.Ranks) < 2 || len(s.Unreachable) > 0 {
		job.Close()
		return nil
	}
	return job
}
