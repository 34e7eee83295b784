package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect/trace"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/launch"
	"mpistuck/ui/internal/recording"
	"mpistuck/ui/internal/watchdog"
)

const (
	defaultInterval = time.Second
	leastInterval   = 10 * time.Millisecond
)

// recordFlags say how to record, for every command that can.
type recordFlags struct {
	path     string
	force    bool
	noEvents bool
	maxSize  sizeFlag
	interval time.Duration
}

func addRecordFlags(c *cobra.Command) *recordFlags {
	f := &recordFlags{maxSize: recording.DefaultMaxSize}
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
		launch.KeepIgnoring()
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
		f := &watchdog.Follower{Note: noter(c), Interval: flags.interval, Duration: *duration, Writer: writer, Events: !flags.noEvents}
		if err = cmp.Or(f.Follow(c.Context(), job), writer.Close()); err != nil {
			return err
		}
		if f.Recorded == 0 {
			return errors.New("interrupted before the first sample, so nothing was recorded")
		}
		note(c.ErrOrStderr(), "wrote %s to %s", words.Plural(f.Recorded, "sample"), flags.path)
		return nil
	}
	return c
}
