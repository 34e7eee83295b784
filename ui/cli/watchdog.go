package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/ui/internal/launch"
	"mpistuck/ui/internal/watchdog"
)

const exitEndedByWatchdog = 113

const watchdogHelp = `The watchdog writes a report and a trace of the time before, once the job is proven stuck or has
made no progress for the given time, and whenever mpistuck gets SIGUSR1. It pauses while a rank is
held. With "--on-stuck end" it ends a job that is proven stuck, once no rank has made progress for
the whole of that time, and exits with status 113.`

// watchdogFlags say when a watchdog reports, and what it does then.
type watchdogFlags struct {
	limit       limitFlag
	onStuck     *choiceFlag
	command     string
	endUnproven bool
	status      int
	folder      string
}

// limitFlag is a duration, or "auto". One below zero counts as none.
type limitFlag time.Duration

func (l *limitFlag) Type() string { return "duration" }

func (l *limitFlag) String() string {
	return cmp.Or(map[time.Duration]string{0: "0", watchdog.Auto: "auto"}[time.Duration(*l)], time.Duration(*l).String())
}

func (l *limitFlag) Set(text string) error {
	limit, err := time.ParseDuration(text)
	if *l = limitFlag(max(limit, 0)); text == "auto" {
		*l, err = limitFlag(watchdog.Auto), nil
	}
	return err
}

var watchdogFlagNames = []string{"on-stuck", "on-stuck-run", "end-unproven", "exit-status", "report-dir"}

func addWatchdogFlags(c *cobra.Command) *watchdogFlags {
	f := &watchdogFlags{onStuck: addChoiceFlag(c, "on-stuck", "wait", []string{"wait", "end"}, "what the watchdog does after a report")}
	c.Flags().StringVar(&f.command, "on-stuck-run", "", "run this shell `COMMAND` after a report; $MPISTUCK_REPORT and $MPISTUCK_TRACE name the files")
	c.Flags().BoolVar(&f.endUnproven, "end-unproven", false, "with --on-stuck end, also end a job in which no rank progresses, though it may only be slow")
	c.Flags().IntVar(&f.status, "exit-status", exitEndedByWatchdog, "exit with this status after ending the job")
	c.Flags().StringVar(&f.folder, "report-dir", ".", "the `FOLDER` for the watchdog's reports and traces")
	return f
}

func (f *watchdogFlags) check(name string) error {
	switch {
	case f.limit == limitFlag(watchdog.Auto) && f.endUnproven:
		return usageError("--%s auto ends a job only on a proof, so give a duration with --end-unproven", name)
	case f.limit == 0:
		return usageError("--%s takes how long the job may go without progress, such as 10m, or auto", name)
	case f.endUnproven && f.onStuck.value != "end":
		return usageError("--end-unproven widens \"--on-stuck end\", so give that too")
	case f.status < 0 || f.status > 255:
		return usageError("--exit-status must be from 0 to 255")
	}
	// Better to learn of this now than in the night.
	trial, err := os.CreateTemp(f.folder, ".mpistuck-*")
	if err != nil {
		return fmt.Errorf("the watchdog cannot write to %q: %w; name another folder with --report-dir", f.folder, errors.Unwrap(err))
	}
	return cmp.Or(trial.Close(), os.Remove(trial.Name()))
}

// interval is short enough for the limit, and long enough to be left on.
func (f *watchdogFlags) interval() time.Duration {
	if f.limit == limitFlag(watchdog.Auto) {
		return time.Second
	}
	return min(max(time.Duration(f.limit)/10, 200*time.Millisecond), 5*time.Second)
}

func (f *watchdogFlags) options() *watchdog.Options {
	return &watchdog.Options{Limit: time.Duration(f.limit), End: f.onStuck.value == "end", EndUnproven: f.endUnproven, Command: f.command, Folder: f.folder}
}

func watchdogCommand() *cobra.Command {
	c := &cobra.Command{
		Use:     "watchdog [TARGET] --after DURATION",
		Short:   "Report on a running job when it hangs, and end it if asked to",
		Long:    "Watches a job until it ends. \"mpistuck run --watchdog\" does the same from the start.\n\n" + watchdogHelp + "\n\n" + targetHelp,
		Example: "  nohup mpistuck watchdog 48213 --after 10m --on-stuck end &",
	}
	target := addTargetFlags(c)
	flags := addWatchdogFlags(c)
	flags.limit = limitFlag(10 * time.Minute)
	c.Flags().Var(&flags.limit, "after", "report when the job has made no progress for this long, or with auto, for far longer than ever before")
	interval := c.Flags().Duration("interval", 0, "the time between samples (default a tenth of --after, from 200ms to 5s)")
	c.RunE = func(c *cobra.Command, args []string) error {
		if !c.Flags().Changed("interval") {
			*interval = flags.interval()
		}
		if err := cmp.Or(checkInterval(*interval), flags.check("after")); err != nil {
			return err
		}
		launch.KeepIgnoring()
		f := &watchdog.Follower{Note: noter(c), Interval: *interval, Dog: watchdog.New(flags.options(), *interval, c.ErrOrStderr(), noter(c))}
		job, err := target.attach(c, args)
		if err != nil {
			return err
		}
		defer job.Close()
		f.Note("watchdog: watching; SIGUSR1 to process %d asks for a report", os.Getpid())
		if err := f.Follow(c.Context(), job); err != nil || !f.Dog.Ended() {
			return err
		}
		return &exitError{status: flags.status}
	}
	return c
}
