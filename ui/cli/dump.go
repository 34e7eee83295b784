package cli

import (
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ui/internal/recording"
	"mpistuck/ui/internal/report"
)

const defaultWindow = time.Second

func dumpCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "dump [TARGET]",
		Short: "Write one report on a job",
		Long: "Watches a job for a moment and writes one report.\n\n" + targetHelp + `

The exit status is 0 if the job is progressing, 3 if it is proven stuck, and 4 if some ranks
are waiting and nothing is proven.`,
		Example: "  mpistuck dump 48213 > report.txt\n  mpistuck dump --trace night.trace --at 03:15",
	}
	target := addTargetFlags(c)
	format := addChoiceFlag(c, "format", "text", report.Formats, "the report's form")
	var only rankSetFlag
	c.Flags().Var(&only, "ranks", "show these ranks in full, such as 0-3,7")
	window := c.Flags().Duration("window", defaultWindow, "how long to watch for progress; 0 takes a single sample")
	file := c.Flags().String("trace", "", "report on the recording in this `FILE`, and not on a running job")
	at := addTimeFlag(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		given := c.Flags().Changed
		switch {
		case *window < 0:
			return usageError("--window cannot be negative; 0 takes a single sample")
		case given("trace") && (len(args) > 0 || given("pid") || given("window")):
			return usageError("--trace reads a recording, so it takes no job id, --pid or --window")
		case given("trace"):
			s, err := readMoment(c, *file, at)
			if err != nil {
				return err
			}
			return writeReport(c, s.Claim(target.owners.own, target.owners.library), format.value, only)
		case given("at"):
			return usageError("--at names a moment of a recording, so it needs --trace FILE")
		}
		job, err := target.attach(c, args)
		if err != nil {
			return err
		}
		defer job.Close()
		s, err := recording.Watch(c.Context(), job, *window, only.RankSet)
		if err != nil {
			return err
		}
		return writeReport(c, s, format.value, only)
	}
	return c
}

func writeReport(c *cobra.Command, s *inspect.Snapshot, format string, only rankSetFlag) error {
	if err := only.check(s.Job); err != nil {
		return err
	}
	diagnosis := diagnose.Diagnose(s)
	if err := report.Write(c.OutOrStdout(), format, s, diagnosis, report.Options{Ranks: only.RankSet}); err != nil {
		return err
	}
	switch diagnosis.Verdict {
	case inspect.Stuck:
		return &exitError{status: exitStuck}
	case inspect.Waiting:
		return &exitError{status: exitWaiting}
	}
	return nil
}
