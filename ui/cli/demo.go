package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"mpistuck/inspect/diagnose"
	"mpistuck/inspect/trace"
	"mpistuck/ui/internal/demo"
	"mpistuck/ui/internal/report"
	"mpistuck/ui/internal/tui"
)

func demoCommand(fixtures fs.FS) *cobra.Command {
	c := &cobra.Command{
		Use:   "demo [NAME]",
		Short: "Start a job that hangs, and open the live view on it",
		Long: `Starts a real MPI job of four ranks that hangs, and opens the live view on it. Without a terminal
it writes the report. The job ends when you quit.

A demo that needs RDMA devices runs in a QEMU guest with Soft-RoCE where the machine has none.
Where it cannot run at all, a recording of it is shown.`,
		Args: cobra.MaximumNArgs(1),
	}
	for _, d := range demo.All {
		c.ValidArgs = append(c.ValidArgs, d.Name+"\t"+d.About)
	}
	list := c.Flags().Bool("list", false, "list the demos")
	recorded := c.Flags().Bool("recording", false, "show a recording, and start nothing")
	c.RunE = func(c *cobra.Command, args []string) error {
		if *list {
			table := tabwriter.NewWriter(c.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, d := range demo.All {
				_, _ = fmt.Fprintf(table, "%s\t%s\n", d.Name, d.About)
			}
			return table.Flush()
		}
		d, known := demo.Named(append(args, demo.All[0].Name)[0])
		if !known {
			return usageError("there is no demo %q; \"mpistuck demo --list\" lists them", args[0])
		}
		obstacle := errors.New("--recording was given")
		if !*recorded {
			var err error
			if obstacle, err = runDemo(c, d, fixtures); obstacle == nil {
				return err
			}
		}
		if len(args) == 0 {
			d, _ = demo.Named("lost-wakeup")
		}
		return replayDemo(c, d, fixtures, obstacle)
	}
	return c
}

// runDemo returns an obstacle if the demo can run neither here nor in the guest.
func runDemo(c *cobra.Command, d demo.Demo, fixtures fs.FS) (obstacle, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if stage := d.Staged(); stage != nil {
		return nil, showDemo(c, stage, self)
	}
	stage, obstacle := d.Prepare(c.Context(), fixtures)
	if obstacle != nil {
		return obstacle, nil
	}
	defer stage.Remove()
	lack := stage.Lacks(c.Context())
	if lack == nil {
		return nil, showDemo(c, stage, self)
	}
	if noGuest := demo.GuestLacks(); noGuest != nil {
		return fmt.Errorf("%w, and %w", lack, noGuest), nil
	}
	note(c.ErrOrStderr(), "%v, so it runs in a QEMU guest with Soft-RoCE, which takes about a minute", lack)
	return nil, stage.InGuest(c.Context(), self, hasTerminal())
}

func showDemo(c *cobra.Command, stage *demo.Stage, self string) error {
	note(c.ErrOrStderr(), "starting a real MPI job in which %s", stage.About)
	running, err := stage.Start(self)
	if err != nil {
		return err
	}
	defer running.Stop()
	job, s, err := running.AwaitHang(c.Context())
	if err != nil {
		return err
	}
	defer job.Close()
	if hasTerminal() {
		return showLive(c, job, false)
	}
	return report.Write(c.OutOrStdout(), "text", s, diagnose.Diagnose(s), report.Options{})
}

func replayDemo(c *cobra.Command, d demo.Demo, fixtures fs.FS, obstacle error) error {
	data, err := d.Recording(fixtures)
	if err != nil {
		return fmt.Errorf("%s has no recording, and was not started: %w; \"mpistuck demo lost-wakeup\" works anywhere", d.Name, obstacle)
	}
	recording, err := trace.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return err
	}
	note(c.ErrOrStderr(), "this is a recording of a real job in which %s. None was started, since %v", d.About, obstacle)
	if hasTerminal() {
		return tui.Replay(c.Context(), recording, tui.Options{Banner: "a recording", Warning: fmt.Sprintf("This is a recording, since %v.", obstacle)})
	}
	s, err := recording.At(recording.Len() - 1)
	if err != nil {
		return err
	}
	return report.Write(c.OutOrStdout(), "text", s, diagnose.Diagnose(s), report.Options{})
}
