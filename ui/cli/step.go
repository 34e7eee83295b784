package cli

import (
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
	"mpistuck/ui/internal/stepping"
)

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
	w := &stepping.Walk{Note: noter(c), Say: func(format string, args ...any) { say(c.OutOrStdout(), format, args...) }}
	var ranks rankSetFlag
	c.Flags().Var(&ranks, "ranks", "the ranks to step, such as 0-3,7")
	unit := addChoiceFlag(c, "by", "", inspect.StepUnits, "how far a step goes")
	c.Flags().IntVar(&w.Count, "count", 1, "take `N` steps")
	c.Flags().DurationVar(&w.Timeout, "timeout", 10*time.Second, "give up on a step that lasts this long; 0 waits until interrupted")
	c.RunE = func(c *cobra.Command, args []string) error {
		switch w.Unit = inspect.StepUnit(unit.value); {
		case ranks.RankSet == nil || w.Unit == "":
			return usageError("say which ranks to step and how far, as in --ranks 0-3 --by call")
		case w.Count < 1:
			return usageError("--count takes a number of steps, and %d is none", w.Count)
		case w.Timeout < 0:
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
		w.Actor = job.Actor()
		return w.Run(c.Context(), ranks.RankSet)
	}
	return c
}
