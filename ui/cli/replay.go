package cli

import (
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"mpistuck/ui/internal/clean"
	"mpistuck/ui/internal/tui"
)

func replayCommand() *cobra.Command {
	c := &cobra.Command{
		Use:     "replay FILE",
		Short:   "Open the view on a recording",
		Long:    "Opens the same view as on a live job, with a timeline. Press ? in it for the keys.",
		Example: "  mpistuck replay night.trace --at stall",
		Args:    oneTrace,
	}
	at, owners := addTimeFlag(c), addOwnerFlags(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		r, err := openTrace(c, args[0])
		if err != nil {
			return err
		}
		defer func() { _ = r.Close() }()
		start := r.Final()
		if at.find != nil {
			if start, err = at.find(r); err != nil {
				return err
			}
		}
		options := tui.Options{Banner: clean.Text(filepath.Base(args[0])), Warning: r.Warning(), Start: &start}
		s, start, err := r.Before(start)
		switch {
		case s == nil:
			return err
		case err != nil:
			options.Warning = err.Error()
		}
		if !hasTerminal() {
			return errors.New(`the view needs a terminal; use "ssh -t" to get one, or "mpistuck dump --trace FILE" for a report`)
		}
		return tui.Replay(c.Context(), claimed{r, owners}, options)
	}
	return c
}
