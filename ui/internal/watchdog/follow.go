package watchdog

import (
	"context"
	"os"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/trace"
	"mpistuck/ranks"
	"mpistuck/ui/internal/recording"
)

// Follower samples a job that nobody is looking at, for a trace, a watchdog or both.
type Follower struct {
	Note     func(format string, args ...any)
	Interval time.Duration
	Duration time.Duration // 0 for as long as the job runs

	Writer   *trace.Writer // nil when not recording
	Events   bool
	Recorded int
	Dog      *Watchdog // nil without one

	// over, unless it is nil, is closed when the job's launcher or command has ended. One more sample is taken then.
	over <-chan struct{}
}

// Follow returns when the job, the duration or ctx ends, or when the recording fails and there is no
// watchdog to carry on for.
func (f *Follower) Follow(ctx context.Context, job *ranks.Job) error {
	job.GatherOperations(f.Writer != nil && f.Events)
	if f.Writer != nil {
		job.Profile(max(recording.ProfileSpan, 2*f.Interval))
	}
	o, interval := recording.NewObserver(job), f.Interval
	if f.Duration > 0 {
		interval = min(interval, f.Duration)
	}
	for last := false; ; {
		began := time.Now()
		_, s, d, err := o.Sample(ctx, nil)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		var alarm alarm
		if f.Dog != nil && !last {
			alarm = f.Dog.consider(s, d)
		}
		if alarm.end { // at once, since a slow disk would let the sample grow stale
			f.Dog.act(ctx, job, s, d, alarm)
		}
		if err := f.record(job, s); err != nil {
			return err
		}
		if f.Dog != nil && !alarm.end {
			f.Dog.act(ctx, job, s, d, alarm)
		}
		// Every interval is whole, since a short last one could make a slow job look idle.
		timeUp := f.Duration > 0 && s.Watched > 0 && s.Watched+interval/2 >= f.Duration
		if last || timeUp || s.Job.Ended || f.Dog.Ended() {
			return nil
		}
		last = f.pause(ctx, began, interval)
	}
}

func (f *Follower) record(job *ranks.Job, s *inspect.Snapshot) error {
	if f.Writer == nil {
		return nil
	}
	err := f.Writer.Append(s)
	if err == nil {
		f.Recorded++
		return nil
	}
	job.GatherOperations(false)
	if f.Writer, err = nil, recording.Stopped(err); f.Dog == nil {
		return err
	}
	f.Note("%v", err)
	return nil
}

// pause waits for the next sample, and reports whether that is the last. It keeps to the interval,
// but leaves the job alone for a while after a slow round.
func (f *Follower) pause(ctx context.Context, began time.Time, interval time.Duration) (last bool) {
	var asks <-chan os.Signal
	for ended := time.Now(); ; {
		if f.Dog != nil {
			if asks = f.Dog.asks; f.Dog.hurried() {
				interval = min(interval, time.Second)
			}
		}
		select {
		case <-time.After(max(time.Until(began.Add(interval)), time.Until(ended.Add(interval/2)))):
			return false
		case <-asks:
			f.Dog.asked = true
		case <-f.over:
			return true
		case <-ctx.Done():
			return true
		}
	}
}
