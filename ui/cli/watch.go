package cli

import (
	"context"
	"errors"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ranks"
)

// watch samples a job at both ends of a window. The second sample has the likely culprits in full.
func watch(ctx context.Context, job *ranks.Job, window time.Duration, detail inspect.RankSet) (*inspect.Snapshot, error) {
	s, err := job.Sample(ctx, detail)
	if err == nil && window > 0 && !s.Job.Ended {
		select {
		case <-time.After(window):
		case <-ctx.Done():
		}
		s, err = job.Sample(ctx, detail.Union(likelyCulprits(s)))
	}
	if err == nil && s.Job.Ended {
		return nil, errors.New("the job ended while mpistuck was watching it, so there is nothing to diagnose")
	}
	return s, err
}

func likelyCulprits(s *inspect.Snapshot) inspect.RankSet {
	const most = 8
	var culprits inspect.RankSet
	for _, finding := range diagnose.Diagnose(s).Findings {
		if both := culprits.Union(finding.Culprits); both.Len() <= most {
			culprits = both
		}
	}
	return culprits
}
