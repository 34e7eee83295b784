package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
	"mpistuck/inspect/trace"
	"mpistuck/ui/internal/report"
)

func exportCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "export FILE",
		Short: "Write a recording in a form that other tools read",
		Long: `Writes a recording as one of:

  perfetto  a timeline for Perfetto or chrome://tracing, with each rank's MPI calls and work requests
  folded    the stacks of all samples, for a flame graph
  dot       the merged stack tree of one moment, for Graphviz`,
		Example: "  mpistuck export night.trace --format perfetto > night.json\n  mpistuck export night.trace --format dot | dot -Tsvg > stacks.svg",
		Args:    oneTrace,
	}
	format := addChoiceFlag(c, "format", "perfetto", []string{"perfetto", "folded", "dot"}, "the form")
	var only rankSetFlag
	c.Flags().Var(&only, "ranks", "export only these ranks, such as 0-3,7")
	at := addTimeFlag(c)
	output := c.Flags().StringP("output", "o", "", "write to this new `FILE`, and not to standard output")
	c.RunE = func(c *cobra.Command, args []string) error {
		if at.text != "" && format.value == "perfetto" {
			return usageError("a timeline covers the whole recording, so --at suits only the formats dot and folded")
		}
		r, err := openTrace(c, args[0])
		if err != nil {
			return err
		}
		defer func() { _ = r.Close() }()
		snapshots := readable(c, r)
		var s *inspect.Snapshot
		if at.text != "" || format.value == "dot" {
			s, err = at.read(c, r)
			snapshots = slices.Values([]*inspect.Snapshot{s})
		} else if s, _, err = r.Before(r.Len() - 1); s != nil {
			err = nil // the damage is reported when the export comes to it
		}
		if err != nil {
			return err
		}
		if err := only.check(s.Job); err != nil {
			return err
		}
		return writeTo(c, *output, func(w io.Writer) error {
			return cmp.Or(report.Export(w, format.value, snapshots, report.Options{Ranks: only.RankSet}), c.Context().Err())
		})
	}
	return c
}

func oneTrace(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("name one trace, as \"mpistuck record\" writes them")
	}
	return nil
}

// readable yields every snapshot that is not damaged, and warns of each stretch that is.
func readable(c *cobra.Command, r *trace.Reader) iter.Seq[*inspect.Snapshot] {
	return func(yield func(*inspect.Snapshot) bool) {
		for i, sound := 0, true; i < r.Len() && c.Context().Err() == nil; i++ {
			s, err := r.At(i)
			if err != nil && sound {
				note(c.ErrOrStderr(), "warning: %v; the export leaves out what cannot be read from %s on", err, r.Time(i).Format(time.TimeOnly))
			}
			if sound = err == nil; sound && !yield(s) {
				return
			}
		}
	}
}

func writeTo(c *cobra.Command, path string, write func(io.Writer) error) error {
	if path == "" {
		return write(c.OutOrStdout())
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%q already exists; remove it, or choose another name", path)
	} else if err != nil {
		return err
	}
	if err = cmp.Or(write(file), file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
