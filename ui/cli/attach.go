package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"mpistuck/ranks"
	"mpistuck/ui/internal/recording"
	"mpistuck/ui/internal/tui"
)

func attachCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "attach [TARGET]",
		Short: "Open the live view of a job",
		Long:  "Opens the live view of a job. Press ? in it for the keys.\n\n" + targetHelp + " With several, it offers a list.",
	}
	target := addTargetFlags(c)
	target.early = true
	readOnly := c.Flags().Bool("read-only", false, "disable every action on the job")
	c.RunE = func(c *cobra.Command, args []string) error {
		job, err := target.attach(c, args)
		if several, is := errors.AsType[*ranks.SeveralJobsError](err); is && hasTerminal() {
			job, err = chooseJob(c, several, target.owners)
		}
		if err != nil || job == nil {
			return err
		}
		defer job.Close()
		return showLive(c, job, *readOnly)
	}
	return c
}

// chooseJob attaches to the job that the user picks. It returns nil if they pick none.
func chooseJob(c *cobra.Command, several *ranks.SeveralJobsError, owners *ownerFlags) (*ranks.Job, error) {
	picked, err := tui.Choose(c.Context(), several.Jobs)
	if picked == nil {
		return nil, err
	}
	return ranks.Attach(c.Context(), ranks.Target{JobID: picked.ID, Early: true, Own: owners.own, Library: owners.library})
}

// hasTerminal reports whether a full-screen view can be shown.
func hasTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb"
}

// showLive shows a job until the user quits.
func showLive(c *cobra.Command, job *ranks.Job, readOnly bool) error {
	if !hasTerminal() {
		return errors.New(`the live view needs a terminal; use "ssh -t" to get one, or "mpistuck dump" for a report`)
	}
	options := tui.Options{Actor: job.Actor()}
	if readOnly {
		options = tui.Options{NoActions: "mpistuck was started with --read-only", Banner: "read-only"}
	}
	recorder := recording.NewSwitched(job)
	options.Record, options.Recording = recorder.Record, recorder.On
	return errors.Join(tui.Run(c.Context(), recorder, options), recorder.Close())
}
