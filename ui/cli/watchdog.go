package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
	"mpistuck/inspect/trace"
	"mpistuck/ranks"
	"mpistuck/ui/internal/fresh"
	"mpistuck/ui/internal/page"
	"mpistuck/ui/internal/report"
)

const (
	exitEndedByWatchdog = 113
	windowSize          = 32 << 20
	// mostUnproven keeps a job with many long phases from filling a folder.
	mostUnproven    = 10
	commandPatience = 5 * time.Minute
)

const watchdogHelp = `The watchdog writes a report and a trace of the time before, once the job is proven stuck or has
made no progress for the given time, and whenever mpistuck gets SIGUSR1. It pauses while a rank is
held. With "--on-stuck end" it then ends a job that is proven stuck, and exits with status 113.`

// watchdogFlags say when a watchdog reports, and what it does then.
type watchdogFlags struct {
	limit       time.Duration
	onStuck     *choiceFlag
	command     string
	endUnproven bool
	status      int
	folder      string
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

func (f *watchdogFlags) check(limitFlag string) error {
	switch {
	case f.limit <= 0:
		return usageError("--%s takes how long the job may go without progress, such as 10m", limitFlag)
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
	return min(max(f.limit/10, 200*time.Millisecond), 5*time.Second)
}

// watchdog acts on what its vigil decides.
type watchdog struct {
	*watchdogFlags
	vigil  vigil
	notes  io.Writer
	window *trace.Window
	asks   chan os.Signal
	// terminate asks the job's command to end. It is nil for a job that mpistuck did not start.
	terminate func()

	asked    bool
	unproven int // the reports so far on a job that was not proven stuck
	ended    bool
	busy     atomic.Bool // it is reporting or ending the job, which the job's end must not cut short
}

func newWatchdog(flags *watchdogFlags, interval time.Duration, notes io.Writer) *watchdog {
	w := &watchdog{
		watchdogFlags: flags, vigil: vigil{limit: flags.limit, interval: interval},
		notes: notes, window: trace.NewWindow(windowSize), asks: make(chan os.Signal, 1),
	}
	if flags.endUnproven {
		w.vigil.endsAt = allIdle
	} else if flags.onStuck.value == "end" {
		w.vigil.endsAt = provenHang
	}
	signal.Notify(w.asks, syscall.SIGUSR1)
	return w
}

// hurried reports whether the next sample is needed soon.
func (w *watchdog) hurried() bool {
	v := &w.vigil
	return w.asked || v.proven && (v.reported < provenHang || v.endsAt != noConcern)
}

// consider decides what to do about a sample, and notes that in its log.
func (w *watchdog) consider(s *inspect.Snapshot, d inspect.Diagnosis) alarm {
	a := w.vigil.judge(s, d)
	if a.report && a.level < provenHang && (w.vigil.endsAt == noConcern || a.level < w.vigil.endsAt) {
		if w.unproven++; w.unproven == mostUnproven+1 {
			note(w.notes, "watchdog: after %d reports, only a proven hang gets another; this job needs a longer limit", mostUnproven)
		}
		a.report = w.unproven <= mostUnproven
	}
	if w.asked && s.Watched > 0 {
		if w.asked = false; !a.report && !a.end {
			a = alarm{report: true, why: "a report was asked for with SIGUSR1"}
		}
	}
	if a.end {
		a.why = "ending the job, since " + a.why
	}
	if a.report || a.end {
		s.History.Log = append(slices.Clip(s.History.Log), inspect.LogEntry{Time: s.Time, Text: "watchdog: " + a.why})
	}
	return a
}

func (w *watchdog) act(ctx context.Context, job *ranks.Job, s *inspect.Snapshot, d inspect.Diagnosis, a alarm) {
	w.busy.Store(a.report || a.end)
	defer w.busy.Store(false)
	if err := w.window.Append(s); err != nil && a.report {
		note(w.notes, "watchdog: %v", err)
	}
	if a.report || a.end {
		note(w.notes, "watchdog: %s", a.why)
	}
	if a.report {
		reportFile, traceFile := w.report(s, d)
		if w.command != "" && a.level != noConcern {
			w.runCommand(ctx, "MPISTUCK_REPORT="+reportFile, "MPISTUCK_TRACE="+traceFile, "MPISTUCK_JOB="+s.Job.ID, "MPISTUCK_VERDICT="+string(d.Verdict))
		}
	}
	if a.end {
		w.ended = true
		if err := w.end(ctx, job, s); err != nil {
			note(w.notes, "watchdog: could not end the ranks: %v", err)
			w.ended = w.terminate != nil
		}
	}
}

// report returns the files that it wrote. A report that cannot be saved goes to the job's log.
func (w *watchdog) report(s *inspect.Snapshot, d inspect.Diagnosis) (reportFile, traceFile string) {
	var text bytes.Buffer
	_ = report.Write(&text, "text", s, d, report.Options{})
	if len(d.Findings) > 0 {
		note(w.notes, "watchdog: %s: %s", page.Headline(d.Findings[0]), d.Findings[0].Summary)
	}
	stem, err := fresh.Name(filepath.Join(w.folder, fileStem(s.Job)), func(stem string) error {
		if _, err := os.Lstat(stem + traceSuffix); err == nil {
			return fs.ErrExist
		}
		return fresh.Write(stem+".txt", text.Bytes())
	})
	if err == nil {
		reportFile = stem + ".txt"
		note(w.notes, "watchdog: wrote the report %s", reportFile)
	} else {
		note(w.notes, "watchdog: %v; the report follows", err)
		_, _ = text.WriteTo(w.notes)
	}
	if err := w.window.Save(stem + traceSuffix); err != nil {
		note(w.notes, "watchdog: %v", err)
		return reportFile, ""
	}
	note(w.notes, "watchdog: wrote the trace %s", stem+traceSuffix)
	return reportFile, stem + traceSuffix
}

// runCommand hands the facts over as variables, so that nothing of the job's is read as shell.
func (w *watchdog) runCommand(ctx context.Context, facts ...string) {
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	command := exec.CommandContext(ctx, "/bin/sh", "-c", w.command)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), facts...), w.notes, w.notes
	if err := command.Run(); err != nil {
		note(w.notes, "watchdog: the command of --on-stuck-run failed: %v", err)
	}
}

// end lets a launcher take its ranks down in its own way first.
func (w *watchdog) end(ctx context.Context, job *ranks.Job, s *inspect.Snapshot) (err error) {
	const glances, between = 20, 250 * time.Millisecond
	if w.terminate != nil {
		w.terminate()
		for range glances {
			time.Sleep(between)
			if s, err = job.Sample(ctx, nil); err != nil || s.Job.Ended || len(s.Ranks) == 0 {
				return err
			}
		}
	}
	// A rank in state D takes no signal.
	i := slices.IndexFunc(s.Ranks, func(r inspect.Rank) bool { return !r.State.Dead() && r.State != inspect.Uninterruptible })
	if i < 0 {
		return errors.New("none of them can take a signal")
	}
	plan, err := job.Actor().Plan(s, inspect.Remedy{Action: inspect.Abort, Rank: s.Ranks[i].Rank})
	if err != nil {
		return err
	}
	outcome, err := job.Actor().Apply(ctx, plan)
	if err == nil {
		note(w.notes, "watchdog: %s %s", outcome.Did, outcome.Effect)
	}
	return err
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
	c.Flags().DurationVar(&flags.limit, "after", 10*time.Minute, "report when the job has made no progress for this long")
	interval := c.Flags().Duration("interval", 0, "the time between samples (default a tenth of --after, from 200ms to 5s)")
	c.RunE = func(c *cobra.Command, args []string) error {
		if !c.Flags().Changed("interval") {
			*interval = flags.interval()
		}
		if err := cmp.Or(checkInterval(*interval), flags.check("after")); err != nil {
			return err
		}
		keepIgnoring()
		f := &follower{notes: c.ErrOrStderr(), interval: *interval, dog: newWatchdog(flags, *interval, c.ErrOrStderr())}
		job, err := target.attach(c, args)
		if err != nil {
			return err
		}
		defer job.Close()
		note(f.notes, "watchdog: watching; SIGUSR1 to process %d asks for a report", os.Getpid())
		if err := f.follow(c.Context(), job); err != nil || !f.dog.ended {
			return err
		}
		return &exitError{status: flags.status}
	}
	return c
}
