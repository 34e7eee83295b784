package recording

import (
	"context"
	"errors"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ranks"
)

// Watch samples a job at both ends of a window. The last sample has the likely culprits in full, and
// its trends cover the whole window.
func Watch(ctx context.Context, job *ranks.Job, window time.Duration, detail inspect.RankSet) (*inspect.Snapshot, error) {
	if window >= time.Second {
		job.Profile(2 * window) // all that there will be
	}
	first, err := job.Sample(ctx, detail)
	s := first
	if err == nil && window > 0 && !s.Job.Ended {
		end := time.Now().Add(window)
		if s, err = sampleWithin(ctx, job, first, window); err == nil {
			sleep(ctx, time.Until(end))
			s, err = job.Sample(ctx, detail.Union(LikelyCulprits(diagnose.Diagnose(s))))
		}
		if err == nil {
			s.Follow(first)
		}
	}
	if err == nil && s.Job.Ended {
		return nil, errors.New("the job ended while mpistuck was watching it, so there is nothing to diagnose")
	}
	return s, err
}

// sampleWithin takes a few samples within the window if some ranks lack the probe, since only samples
// can show those to move. It takes fewer where they are slow, and returns the latest.
func sampleWithin(ctx context.Context, job *ranks.Job, s *inspect.Snapshot, window time.Duration) (*inspect.Snapshot, error) {
	const parts = 5
	if !slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool { return !r.Probed && !r.State.Dead() }) {
		return s, nil
	}
	var err error
	for part, start := time.Duration(1), time.Now(); part < parts && err == nil && time.Since(start) < window-window/parts; part++ {
		sleep(ctx, time.Until(start.Add(window/parts*part)))
		s, err = job.Sample(ctx, nil)
	}
	return s, err
}

func sleep(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
