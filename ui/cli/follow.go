package cli

import (
	"context"
	"io"
	"os"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/trace"
	"mpistuck/ranks"
)

// follower samples a job that nobody is looking at, for a trace, a watchdog or both.
type follower struct {
	notes    io.Writer
	interval time.Duration
	duration time.Duration // 0 for as long as the job runs

	writer   *trace.Writer // nil when not recording
	events   bool
	recorded int
	dog      *watchdog // nil without one

	// over, unless it is nil, is closed when the job's command has ended. One more sample is taken then.
	over <-chan struct{}
}

// follow returns when the job, the duration or ctx ends, or when the recording fails and there is no
// watchdog to carry on for.
func (f *follower) follow(ctx context.Context, job *ranks.Job) error {
	job.GatherOperations(f.writer != nil && f.events)
	o, interval := newObserver(job), f.interval
	if f.duration > 0 {
		interval = min(interval, f.duration)
	}
	for last := false; ; {
		began := time.Now()
		_, s, d, err := o.sample(ctx, nil)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		var alarm alarm
		if f.dog != nil && !last {
			alarm = f.dog.consider(s, d)
		}
		if err := f.record(job, s); err != nil {
			return err
		}
		if f.dog != nil {
			f.dog.act(ctx, job, s, d, alarm)
		}
		// Every interval is whole, since a short last one could make a slow job look idle.
		timeUp := f.duration > 0 && s.Watched > 0 && s.Watched+interval/2 >= f.duration
		if last || timeUp || s.Job.Ended || f.dog != nil && f.dog.ended {
			return nil
		}
		last = f.pause(ctx, began, interval)
	}
}

func (f *follower) record(job *ranks.Job, s *inspect.Snapshot) error {
	if f.writer == nil {
		return nil
	}
	err := f.writer.Append(s)
	if err == nil {
		f.recorded++
		return nil
	}
	job.GatherOperations(false)
	if err = stoppedRecording(err); f.dog == nil {
		return err
	}
	note(f.notes, "%v", err)
	f.writer = nil
	return nil
}

// pause waits for the next sample, and reports whether that is the last. It keeps to the interval,
// but leaves the job alone for a while after a slow round.
func (f *follower) pause(ctx context.Context, began time.Time, interval time.Duration) (last bool) {
	var asks <-chan os.Signal
	for ended := time.Now(); ; {
		if f.dog != nil {
			if asks = f.dog.asks; f.dog.hurried() {
				interval = min(interval, defaultInterval)
			}
		}
		select {
		case <-time.After(max(time.Until(began.Add(interval)), time.Until(ended.Add(interval/2)))):
			return false
		case <-asks:
			f.dog.asked = true
		case <-f.over:
			return true
		case <-ctx.Done():
			return true
		}
	}
}
