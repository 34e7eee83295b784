package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/internal/deadline"
	"mpistuck/ui/internal/clean"
	"mpistuck/ui/internal/recording"
	"mpistuck/ui/internal/remedies"
)

// unblocking is what the user asked unblock for.
type unblocking struct {
	action      *choiceFlag
	ranks       rankSetFlag
	signal      signalFlag
	dryRun, yes bool
	wait        time.Duration
}

func unblockCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "unblock [TARGET]",
		Short: "Apply a remedy to a stuck job",
		Long: `Diagnoses a job, says what a remedy would do and what it risks, asks, applies it, and watches
whether progress resumes. By default the remedy is the first of the first finding, on every rank
for which that finding offers it. flush-qp, signal and abort can end the job, so they are applied
only when --action names them.

Without a terminal it needs --yes, and for a finding that is only suspected --action too.
The exit status is 0 only if progress resumed.

` + targetHelp,
		Example: "  mpistuck unblock 48213 --dry-run\n  mpistuck unblock 48213 --ranks 17 --action signal --signal USR1 --yes",
	}
	target := addTargetFlags(c)
	u := &unblocking{action: addChoiceFlag(c, "action", "", inspect.Actions, "the remedy")}
	c.Flags().Var(&u.ranks, "ranks", "act only on these ranks, such as 0-3,7")
	c.Flags().Var(&u.signal, "signal", "what --action signal sends, by name or number (default TERM)")
	c.Flags().BoolVar(&u.dryRun, "dry-run", false, "say what would be done, and do nothing")
	c.Flags().BoolVarP(&u.yes, "yes", "y", false, "do not ask")
	c.Flags().DurationVar(&u.wait, "wait", 5*time.Second, "how long to wait for progress afterwards")
	c.RunE = func(c *cobra.Command, args []string) error {
		switch {
		case u.wait <= 0:
			return usageError("--wait takes a time above zero, such as 30s")
		case u.signal != 0 && u.action.value != string(inspect.Signal):
			return usageError("--signal goes with --action signal")
		}
		job, err := target.attach(c, args)
		if err != nil {
			return err
		}
		defer job.Close()
		s, err := recording.Watch(c.Context(), job, defaultWindow, nil)
		if err != nil {
			return err
		}
		if err := u.ranks.check(s.Job); err != nil {
			return err
		}
		return u.run(c, job.Actor(), s)
	}
	return c
}

// say writes a line of a report, which may quote a job's text.
func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, clean.Text(fmt.Sprintf(format, args...)))
}

func (u *unblocking) run(c *cobra.Command, actor inspect.Actor, s *inspect.Snapshot) error {
	out := c.OutOrStdout()
	wish := remedies.Wish{Action: inspect.Action(u.action.value), Ranks: u.ranks.RankSet, Signal: uint64(u.signal)}
	finding, chosen, err := wish.Choose(s, diagnose.Diagnose(s))
	if finding != nil {
		say(out, "Finding: %s, %s. %s", finding.Kind, finding.Certainty(), finding.Summary)
	}
	if err != nil {
		return err
	}
	plans := make([]inspect.Plan, len(chosen))
	for i, remedy := range chosen {
		if plans[i], err = actor.Plan(s, remedy); err != nil {
			return err
		}
	}
	plan := inspect.JoinPlans(plans)
	plan.Watch = u.wait
	say(out, "Remedy:  %s. %s", plan.Action, plan.Does)
	say(out, "Risks:   %s", plan.Risks)
	if u.dryRun {
		say(out, "Nothing was done, since this is a dry run.")
		return nil
	}
	if err := u.confirm(c, finding, plan.Action); err != nil {
		return err
	}
	outcome, err := actor.Apply(c.Context(), plan)
	if outcome.Did != "" {
		say(out, "Done:    %s", outcome.Did)
	}
	if err != nil {
		return err
	}
	say(out, "Result:  %s", outcome.Effect)
	if !outcome.Resumed {
		return &exitError{status: exitFailed}
	}
	return nil
}

func (u *unblocking) confirm(c *cobra.Command, finding *inspect.Finding, action inspect.Action) error {
	interactive := term.IsTerminal(int(os.Stdin.Fd()))
	unsure := u.action.value == "" && !finding.Proven
	switch {
	case unsure && !interactive:
		return usageError("the finding is only suspected, so nothing was done; to go ahead without a terminal, add --action %s --yes", action)
	case u.yes && !unsure:
		return nil
	case !interactive:
		return usageError("there is no terminal to ask on, so nothing was done; add --yes")
	}
	return ask(c.Context(), c.ErrOrStderr(), fmt.Sprintf("Apply %s? [y/N] ", action))
}

func ask(ctx context.Context, w io.Writer, question string) error {
	_, _ = io.WriteString(w, question)
	answer, _ := deadline.Run(ctx, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was done")
	}
	return nil
}

// signalFlag is a flag's value like "USR1", "SIGUSR1" or "10".
type signalFlag unix.Signal

func (*signalFlag) Type() string     { return "NAME" }
func (f *signalFlag) String() string { return unix.SignalName(unix.Signal(*f)) }

func (f *signalFlag) Set(text string) error {
	const lastSignal = 64
	number, err := strconv.Atoi(text)
	if err != nil {
		number = int(unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")))
	}
	if number < 1 || number > lastSignal {
		return errors.New(`there is no such signal; "kill -l" lists them`)
	}
	*f = signalFlag(number)
	return nil
}
