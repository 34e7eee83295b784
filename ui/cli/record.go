package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect/trace"
	"mpistuck/ranks"
	"mpistuck/ui/internal/page"
)

const (
	traceSuffix     = ".trace"
	defaultMaxSize  = 1 << 30
	defaultInterval = time.Second
	leastInterval   = 10 * time.Millisecond
)

func traceCommands() []*cobra.Command {
	return []*cobra.Command{recordCommand()}
}

// recordFlags say how to record, for every command that can.
type recordFlags struct {
	path     string
	force    bool
	noEvents bool
	maxSize  sizeFlag
	interval time.Duration
}

func addRecordFlags(c *cobra.Command) *recordFlags {
	f := &recordFlags{maxSize: defaultMaxSize}
	c.Flags().DurationVar(&f.interval, "interval", defaultInterval, "the time between samples")
	c.Flags().Var(&f.maxSize, "max-size", "keep the newest part of the trace within this size; 0 for no limit")
	c.Flags().BoolVar(&f.force, "force", false, "replace the trace if it exists")
	c.Flags().BoolVar(&f.noEvents, "no-events", false, "record samples only, without each MPI call and work request between them")
	return f
}

func checkInterval(interval time.Duration) error {
	if interval < leastInterval {
		return usageError("--interval must be at least %s", leastInterval)
	}
	return nil
}

func (f *recordFlags) create() (*trace.Writer, error) {
	writer, err := trace.Create(f.path, trace.Options{Force: f.force, MaxSize: int64(f.maxSize)})
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%q already exists; choose another name, or replace it with --force", f.path)
	}
	return writer, err
}

// stoppedRecording explains a failure to append.
func stoppedRecording(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG) {
		err = fmt.Errorf("%w; make room, record elsewhere, or set --max-size", err)
	}
	return fmt.Errorf("the recording stopped: %w\nWhat was written is kept, and the job runs on", err)
}

func recordCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "record [TARGET] -o FILE",
		Short: "Record a job into a trace",
		Long: `Records a job until it ends, or until mpistuck is interrupted. The trace opens on any machine, with
"mpistuck replay", "mpistuck dump --trace" and "mpistuck export".

` + targetHelp,
		Example: "  mpistuck record 48213 -o night.trace --max-size 200M",
	}
	target := addTargetFlags(c)
	flags := addRecordFlags(c)
	c.Flags().StringVarP(&flags.path, "output", "o", "", "the `FILE` to write")
	duration := c.Flags().Duration("duration", 0, "stop after this long")
	c.RunE = func(c *cobra.Command, args []string) error {
		switch {
		case flags.path == "":
			return usageError("name the file to write, with -o FILE")
		case c.Flags().Changed("duration") && *duration <= 0:
			return usageError("--duration must be more than 0; leave it out to record until interrupted")
		}
		if err := checkInterval(flags.interval); err != nil {
			return err
		}
		job, err := target.attach(c, args)
		if err != nil {
			return err
		}
		defer job.Close()
		writer, err := flags.create()
		if err != nil {
			return err
		}
		note(c.ErrOrStderr(), "recording to %s; Ctrl-C stops", flags.path)
		samples, err := record(c.Context(), job, writer, flags, *duration)
		if err = cmp.Or(err, writer.Close()); err == nil {
			note(c.ErrOrStderr(), "wrote %s to %s", page.Plural(samples, "sample"), flags.path)
		}
		return err
	}
	return c
}

// record samples until the job ends, the duration is over unless it is 0, or ctx ends.
func record(ctx context.Context, job *ranks.Job, writer *trace.Writer, flags *recordFlags, duration time.Duration) (samples int, err error) {
	job.GatherOperations(!flags.noEvents)
	o, interval := newObserver(job), flags.interval
	if duration > 0 {
		interval = min(interval, duration)
	}
	for {
		began := time.Now()
		_, s, _, err := o.sample(ctx, nil)
		switch {
		case ctx.Err() != nil && samples > 0:
			return samples, nil
		case err != nil:
			return samples, err
		}
		if err := writer.Append(s); err != nil {
			return samples, stoppedRecording(err)
		}
		// Every interval is whole, since a short last one could make a slow job look idle.
		if samples++; s.Job.Ended || duration > 0 && s.Watched > 0 && s.Watched+interval/2 >= duration {
			return samples, nil
		}
		select {
		case <-time.After(untilNextSample(began, interval)):
		case <-ctx.Done():
			return samples, nil
		}
	}
}

// untilNextSample keeps to the interval, but leaves the job alone for a while after a slow round.
func untilNextSample(began time.Time, interval time.Duration) time.Duration {
	return max(interval-time.Since(began), interval/2)
}
