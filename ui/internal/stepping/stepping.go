// Package stepping takes the steps of "mpistuck step", and says where each one stops.
package stepping

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"mpistuck/inspect"
)

// Walk is the steps that the user asked for. Each rank takes its own at its own pace: in lock-step,
// a receive would wait for a send that is held back until the receive has ended.
type Walk struct {
	Say, Note func(format string, args ...any) // write a line of the report, and a message
	Actor     inspect.Actor
	Unit      inspect.StepUnit
	Count     int
	Timeout   time.Duration

	mutex    sync.Mutex // also keeps the lines of one stop together
	finished []int      // the ranks that have taken all their steps, and are still held
	blocked  int
	failures []error
}

// Run takes the steps, and lets the ranks go.
func (w *Walk) Run(ctx context.Context, ranks inspect.RankSet) error {
	const mostFailures = 4
	w.Note("%s", inspect.HoldWarning)
	var group sync.WaitGroup
	for rank := range ranks.All() {
		group.Go(func() { w.finish(ctx, rank, w.stepRank(ctx, rank)) })
	}
	group.Wait()
	w.letGoFinished(ctx)
	if n := len(w.failures); n > mostFailures {
		w.failures = append(w.failures[:mostFailures], fmt.Errorf("and so on, for %d more ranks", n-mostFailures))
	}
	return errors.Join(w.failures...)
}

func (w *Walk) stepRank(ctx context.Context, rank int) error {
	for number := 1; number <= w.Count; number++ {
		stops, err := w.stepOnce(ctx, rank)
		if err != nil {
			return err
		}
		stop := stops[0]
		w.print(number, stop)
		switch {
		case stop.Blocked && ctx.Err() != nil:
			return fmt.Errorf("rank %d: its step was cancelled", rank)
		case stop.Blocked:
			return fmt.Errorf("rank %d: its step did not end within %s; \"mpistuck dump\" says why it waits, and --timeout gives it longer", rank, w.Timeout)
		case stop.Ended:
			return nil
		}
	}
	return nil
}

func (w *Walk) stepOnce(ctx context.Context, rank int) ([]inspect.Stop, error) {
	if w.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.Timeout)
		defer cancel()
	}
	waited := 0
	stops, err := w.Actor.Step(ctx, inspect.NewRankSet(rank), w.Unit, func(why string) {
		w.mutex.Lock()
		waited, w.blocked = 1, w.blocked+1
		w.Note("the step is blocked (Ctrl-C cancels it): %s", why)
		w.mutex.Unlock()
		w.letGoFinished(ctx)
	})
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.blocked -= waited
	if err == nil && len(stops) == 0 {
		err = fmt.Errorf("rank %d: the process has ended", rank)
	}
	return stops, err
}

func (w *Walk) print(number int, stop inspect.Stop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if stop.Blocked {
		stop.Where = "blocked " + stop.Where
	}
	w.Say("rank %d, step %d: %s", stop.Rank, number, stop.Where)
	for _, change := range stop.Changes {
		w.Say("    %s", change)
	}
}

// finish keeps a rank held for the others' steps, unless one of those may be waiting for it.
func (w *Walk) finish(ctx context.Context, rank int, err error) {
	w.mutex.Lock()
	w.finished = append(w.finished, rank)
	if err != nil {
		w.failures = append(w.failures, err)
	}
	awaited := w.blocked > 0
	w.mutex.Unlock()
	if awaited {
		w.letGoFinished(ctx)
	}
}

func (w *Walk) letGoFinished(ctx context.Context) {
	w.mutex.Lock()
	ranks := inspect.NewRankSet(w.finished...)
	w.finished = nil
	w.mutex.Unlock()
	if len(ranks) > 0 {
		// Should this fail, closing the job lets them go.
		_ = w.Actor.Resume(context.WithoutCancel(ctx), ranks)
	}
}
