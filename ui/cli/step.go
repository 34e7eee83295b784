package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
)

// walk is the steps that the user asked for. Each rank takes its own at its own pace: in lock-step,
// a receive would wait for a send that is held back until the receive has ended.
type walk struct {
	command *cobra.Command
	actor   inspect.Actor
	unit    inspect.StepUnit
	count   int
	timeout time.Duration

	mutex    sync.Mutex // also keeps the lines of one stop together
	finished []int      // the ranks that have taken all their steps, and are still held
	blocked  int
	failures []error
}

func stepCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "step [TARGET] --ranks SET --by UNIT",
		Short: "Step ranks, say where each step stops, and let them go",
		Long: `Takes hold of some ranks, lets each advance by some steps, says where each step stops and what it
changed, and then lets the ranks go.

  call         to just before the next MPI call                 needs the probe
  progress     to just before the progress engine's next turn   needs the probe
  verb         to just before the next verbs operation          needs the probe
  line         to the program's next source line, over calls    needs -g
  instruction  by one machine instruction

` + inspect.HoldWarning + "\n\n" + targetHelp,
		Example: "  mpistuck step 48213 --ranks 17 --by verb --count 8",
	}
	target := addTargetFlags(c)
	w := &walk{command: c}
	var ranks rankSetFlag
	c.Flags().Var(&ranks, "ranks", "the ranks to step, such as 0-3,7")
	unit := addChoiceFlag(c, "by", "", inspect.StepUnits, "how far a step goes")
	c.Flags().IntVar(&w.count, "count", 1, "take `N` steps")
	c.Flags().DurationVar(&w.timeout, "timeout", 10*time.Second, "give up on a step that lasts this long; 0 waits until interrupted")
	c.RunE = func(c *cobra.Command, args []string) error {
		switch w.unit = inspect.StepUnit(unit.value); {
		case ranks.RankSet == nil || w.unit == "":
			return usageError("say which ranks to step and how far, as in --ranks 0-3 --by call")
		case w.count < 1:
			return usageError("--count takes a number of steps, and %d is none", w.count)
		case w.timeout < 0:
			return usageError("--timeout cannot be negative; 0 waits until interrupted")
		}
		job, err := target.attach(c, args)
		if err != nil {
			return err
		}
		defer job.Close()
		s, err := job.Sample(c.Context(), nil)
		if err != nil {
			return err
		}
		if err := ranks.check(s.Job); err != nil {
			return err
		}
		w.actor = job.Actor()
		return w.run(c.Context(), ranks.RankSet)
	}
	return c
}

func (w *walk) run(ctx context.Context, ranks inspect.RankSet) error {
	const mostFailures = 4
	note(w.command.ErrOrStderr(), "%s", inspect.HoldWarning)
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

func (w *walk) stepRank(ctx context.Context, rank int) error {
	for number := 1; number <= w.count; number++ {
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
			return fmt.Errorf("rank %d: its step did not end within %s; \"mpistuck dump\" says why it waits, and --timeout gives it longer", rank, w.timeout)
		case stop.Ended:
			return nil
		}
	}
	return nil
}

func (w *walk) stepOnce(ctx context.Context, rank int) ([]inspect.Stop, error) {
	if w.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.timeout)
		defer cancel()
	}
	waited := 0
	stops, err := w.actor.Step(ctx, inspect.NewRankSet(rank), w.unit, func(why string) {
		w.mutex.Lock()
		waited, w.blocked = 1, w.blocked+1
		note(w.command.ErrOrStderr(), "the step is blocked (Ctrl-C cancels it): %s", why)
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

func (w *walk) print(number int, stop inspect.Stop) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if stop.Blocked {
		stop.Where = "blocked " + stop.Where
	}
	say(w.command.OutOrStdout(), "rank %d, step %d: %s", stop.Rank, number, stop.Where)
	for _, change := range stop.Changes {
		say(w.command.OutOrStdout(), "    %s", change)
	}
}

// finish keeps a rank held for the others' steps, unless one of those may be waiting for it.
func (w *walk) finish(ctx context.Context, rank int, err error) {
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

func (w *walk) letGoFinished(ctx context.Context) {
	w.mutex.Lock()
	ranks := inspect.NewRankSet(w.finished...)
	w.finished = nil
	w.mutex.Unlock()
	if len(ranks) > 0 {
		// Should this fail, closing the job lets them go.
		_ = w.actor.Resume(context.WithoutCancel(ctx), ranks)
	}
}
