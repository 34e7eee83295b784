// Package watchdog follows jobs that nobody is looking at. It records them, reports on those that
// hang, and ends those if the user asked for that.
package watchdog

import (
	"bytes"
	"context"
	"errors"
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

	"mpistuck/inspect"
	"mpistuck/inspect/trace"
	"mpistuck/ranks"
	"mpistuck/ui/internal/fresh"
	"mpistuck/ui/internal/page"
	"mpistuck/ui/internal/recording"
	"mpistuck/ui/internal/report"
)

const (
	windowSize = 32 << 20
	// mostUnproven keeps a job with many long phases from filling a folder.
	mostUnproven    = 10
	commandPatience = 5 * time.Minute
)

// Options say when a watchdog reports, and what it does then. The watchdogs of one command share them.
type Options struct {
	Limit            time.Duration // how long a job may go without progress, or Auto
	End, EndUnproven bool
	Command          string // a shell runs it after a report
	Folder           string

	unproven atomic.Int64 // the reports so far on jobs that were not proven stuck
	busy     atomic.Int64 // the watchdogs that are reporting or ending a job, which the command's end must not cut short
}

// Watchdog acts on what its policy decides about one job.
type Watchdog struct {
	*Options
	policy policy
	output io.Writer
	note   func(format string, args ...any)
	window *trace.Window
	asks   chan os.Signal
	// terminate asks the job's command to end, and reports whether it did ask. It is nil for a job
	// that mpistuck did not start.
	terminate func(context.Context) bool

	asked, ended bool
}

// New returns a Watchdog, which takes SIGUSR1 from now on. Output gets what the user's command prints.
func New(options *Options, interval time.Duration, output io.Writer, note func(string, ...any)) *Watchdog {
	w := &Watchdog{
		Options: options, policy: policy{limit: options.Limit, interval: interval},
		output: output, note: note, window: trace.NewWindow(windowSize), asks: make(chan os.Signal, 1),
	}
	if options.Limit == Auto {
		w.policy.pace, w.policy.limit = &pace{}, setUp
	}
	if options.EndUnproven {
		w.policy.endsAt = allIdle
	} else if options.End {
		w.policy.endsAt = provenHang
	}
	signal.Notify(w.asks, syscall.SIGUSR1)
	return w
}

// Ended reports whether it has ended its job.
func (w *Watchdog) Ended() bool { return w != nil && w.ended }

// hurried reports whether the next sample is needed soon.
func (w *Watchdog) hurried() bool {
	return w.asked || w.policy.due || w.policy.proven && w.policy.reported < provenHang
}

// consider decides what to do about a sample, and notes that in its log.
func (w *Watchdog) consider(s *inspect.Snapshot, d inspect.Diagnosis) alarm {
	a := w.policy.judge(s, d)
	if a.report && a.level < provenHang && (w.policy.endsAt == noConcern || a.level < w.policy.endsAt) {
		count := w.unproven.Add(1)
		if count == mostUnproven+1 {
			w.note("watchdog: after %d reports, only a proven hang gets another; this job needs a longer limit", mostUnproven)
		}
		a.report = count <= mostUnproven
	}
	if w.asked && s.Watched > 0 {
		const why = "a report was asked for with SIGUSR1"
		if w.asked = false; a.report {
			a.why += ", and " + why
		} else if !a.end {
			a = alarm{report: true, why: why}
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

func (w *Watchdog) act(ctx context.Context, job *ranks.Job, s *inspect.Snapshot, d inspect.Diagnosis, a alarm) {
	if a.report || a.end {
		w.busy.Add(1)
		defer w.busy.Add(-1)
		w.note("watchdog: job %s: %s", s.Job.ID, a.why)
	}
	if err := w.window.Append(s); err != nil && a.report {
		w.note("watchdog: %v", err)
	}
	if a.report {
		reportFile, traceFile := w.report(s, d)
		if a.level == provenHang && w.End && !w.policy.due {
			w.note("watchdog: the job will be ended once no rank has made progress for %s", page.Age(w.policy.limit))
		}
		if w.Command != "" && a.level != noConcern {
			w.runCommand(ctx, "MPISTUCK_REPORT="+reportFile, "MPISTUCK_TRACE="+traceFile, "MPISTUCK_JOB="+s.Job.ID, "MPISTUCK_VERDICT="+string(d.Verdict))
		}
	}
	if a.end {
		terminated := w.terminate != nil && w.terminate(ctx)
		err := w.end(ctx, job, s, terminated)
		if w.ended = terminated || err == nil; err != nil {
			w.note("watchdog: could not end the ranks: %v", err)
		}
	}
}

// report returns the files that it wrote. A report that cannot be saved goes to the job's log.
func (w *Watchdog) report(s *inspect.Snapshot, d inspect.Diagnosis) (reportFile, traceFile string) {
	var text bytes.Buffer
	_ = report.Write(&text, "text", s, d, report.Options{})
	if len(d.Findings) > 0 {
		w.note("watchdog: %s: %s", page.Headline(d.Findings[0]), d.Findings[0].Summary)
	}
	stem, err := fresh.Name(filepath.Join(w.Folder, recording.FileStem(s.Job)), func(stem string) error {
		if _, err := os.Lstat(stem + recording.Suffix); err == nil {
			return fs.ErrExist
		}
		return fresh.Write(stem+".txt", text.Bytes())
	})
	if err == nil {
		reportFile = stem + ".txt"
		w.note("watchdog: wrote the report %s", reportFile)
	} else {
		w.note("watchdog: %v; the report follows", err)
		_, _ = text.WriteTo(w.output)
	}
	if err := w.window.Save(stem + recording.Suffix); err != nil {
		w.note("watchdog: %v", err)
		return reportFile, ""
	}
	w.note("watchdog: wrote the trace %s", stem+recording.Suffix)
	return reportFile, stem + recording.Suffix
}

// runCommand hands the facts over as variables, so that nothing of the job's is read as shell.
func (w *Watchdog) runCommand(ctx context.Context, facts ...string) {
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	command := exec.CommandContext(ctx, "/bin/sh", "-c", w.Command)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), facts...), w.output, w.output
	if err := command.Run(); err != nil {
		w.note("watchdog: the command of --on-stuck-run failed: %v", err)
	}
}

// end lets a launcher that was told to terminate take its ranks down in its own way first.
func (w *Watchdog) end(ctx context.Context, job *ranks.Job, s *inspect.Snapshot, terminated bool) (err error) {
	const looks, between = 20, 250 * time.Millisecond
	if terminated {
		for range looks {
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
		w.note("watchdog: %s %s", outcome.Did, outcome.Effect)
	}
	return err
}
