package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
	"mpistuck/inspect/trace"
	"mpistuck/ui/internal/clock"
)

// timeFlag names a moment of a recording. Unset, it is the last in which the job was running.
type timeFlag struct {
	text string
	find func(*trace.Reader) (int, error)
}

func addTimeFlag(c *cobra.Command) *timeFlag {
	var flag timeFlag
	c.Flags().Var(&flag, "at", "a moment of the recording: 90s (from its start), -5m (from its end), 03:15:00, start, end or stall")
	return &flag
}

func (f *timeFlag) String() string { return f.text }
func (*timeFlag) Type() string     { return "TIME" }

func (f *timeFlag) Set(text string) error {
	f.text = text
	switch text {
	case "start":
		f.find = func(*trace.Reader) (int, error) { return 0, nil }
	case "end":
		f.find = func(r *trace.Reader) (int, error) { return r.Len() - 1, nil }
	case "stall":
		f.find = clock.FindStall
	default:
		when := clock.Parse(text)
		if when == nil {
			return errors.New(`write a time such as 90s, -5m, 03:15:00, "2026-03-01 03:15", start, end or stall`)
		}
		f.find = func(r *trace.Reader) (int, error) { return clock.Find(r, text, when) }
	}
	return nil
}

// openTrace opens a recording, and warns if it is not whole.
func openTrace(c *cobra.Command, path string) (*trace.Reader, error) {
	r, err := trace.Open(path)
	if err == nil && r.Warning() != "" {
		note(c.ErrOrStderr(), "warning: %s", r.Warning())
	}
	return r, err
}

func readMoment(c *cobra.Command, path string, at *timeFlag) (*inspect.Snapshot, error) {
	r, err := openTrace(c, path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	return at.read(c, r)
}

// read returns the snapshot that the flag names, or the last good one before it.
func (f *timeFlag) read(c *cobra.Command, r *trace.Reader) (s *inspect.Snapshot, err error) {
	var i int
	if f.find != nil {
		if i, err = f.find(r); errors.Is(err, clock.ErrOutside) {
			return nil, usageError("%w", err)
		} else if err != nil {
			return nil, err
		}
	} else if i = r.Final(); i < r.Len()-1 {
		note(c.ErrOrStderr(), "the job had ended by %s; this is the last moment before, and --at end shows what it left", r.Time(i+1).Format(time.DateTime))
	}
	if s, i, err = r.Before(i); s != nil && err != nil {
		note(c.ErrOrStderr(), "warning: %v; this is the last good frame before that, at %s", err, r.Time(i).Format(time.DateTime))
		return s, nil
	}
	return s, err
}
