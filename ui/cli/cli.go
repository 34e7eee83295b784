// Package cli is mpistuck's command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mpistuck/internal/logs"
	"mpistuck/ranks"
	"mpistuck/ui/internal/clean"
)

// The exit statuses. Scripts rely on them.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitStuck   = 3
	exitWaiting = 4
)

// exitError ends the program with a status, and a message unless err is nil.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }
func (e *exitError) Unwrap() error { return e.err }

func usageError(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// Main runs the command in os.Args, and returns its exit status. fixtures holds what the demos need
// of the repository's fixtures folder.
func Main(fixtures fs.FS) int {
	ranks.ServeIfHelper()
	// These pages are never touched. They spare a short run most of its garbage collections.
	defer runtime.KeepAlive(make([]byte, 24<<20))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := logs.Start(); err != nil {
		return explain(os.Stderr, err)
	}
	slog.Debug("started", "version", version(), "system", runtime.GOOS+"/"+runtime.GOARCH)
	root := rootCommand(fixtures)
	// Whatever fails before a command begins is a fault of the command line.
	begun := false
	root.PersistentPreRun = func(*cobra.Command, []string) { begun = true }
	command, err := root.ExecuteContextC(ctx)
	if err != nil && !begun {
		err = usageError("%w; see \"%s --help\"", err, command.CommandPath())
	}
	return explain(os.Stderr, err)
}

func rootCommand(fixtures fs.FS) *cobra.Command {
	root := attachCommand()
	root.Use = "mpistuck [TARGET]"
	root.Short = "Say why an MPI job is stuck"
	root.Long = "mpistuck attaches to every rank of an MPI job, names the cause of a hang, and frees the job where\n" +
		"that is possible. With no command it opens the live view.\n\n" + targetHelp
	root.Example = "  mpistuck                              look at your running job\n" +
		"  mpistuck dump 48213 > report.txt      one report, for a ticket or a script\n" +
		"  mpistuck run -- mpirun -n 64 ./app    start a job with the probe, to see more"
	root.Version = version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(explainFlag)
	root.SuggestionsMinimumDistance = 2
	root.Args = func(c *cobra.Command, args []string) error {
		if len(args) > 0 && !strings.ContainsAny(args[0], "0123456789") && !isTrace(args[0]) {
			if near := c.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("there is no command %q (did you mean %q?)", args[0], near[0])
			}
			return fmt.Errorf("there is no command %q", args[0])
		}
		return cobra.MaximumNArgs(1)(c, args)
	}
	root.AddCommand(
		attachCommand(),
		dumpCommand(),
		jobsCommand(),
		runCommand(),
		envCommand(),
		demoCommand(fixtures),
		unblockCommand(),
		stepCommand(),
		recordCommand(),
		replayCommand(),
		exportCommand(),
		watchdogCommand(),
		doctorCommand(fixtures),
		manualCommand(),
	)
	return root
}

// explainFlag says what a flag takes, in place of the complaint of Go's parser.
func explainFlag(_ *cobra.Command, err error) error {
	if invalid, is := errors.AsType[*pflag.InvalidValueError](err); is {
		if takes := map[string]string{"int": "a whole number", "duration": "a time with its unit, such as 500ms, 30s or 10m"}[invalid.GetFlag().Value.Type()]; takes != "" {
			return fmt.Errorf("--%s takes %s, and %q is none", invalid.GetFlag().Name, takes, invalid.GetValue())
		}
	}
	return err
}

// explain writes an error with its fix, and returns the exit status.
func explain(w io.Writer, err error) int {
	status := exitFailed
	if exit, chosen := errors.AsType[*exitError](err); chosen {
		status, err = exit.status, exit.err
	} else if err == nil {
		status = 0
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if err != nil {
		note(w, "%v", err)
	}
	if foreign, is := errors.AsType[*ranks.ForeignJobError](err); is {
		self, _ := os.Executable()
		command := clean.Text(shellquote.Join(append([]string{self}, os.Args[1:]...)...))
		_, _ = fmt.Fprintf(w, "Ask the owner to run:\n  %s\nor run it with root's rights:\n  sudo -u %s %s\n", command, clean.Text(shellquote.Join(foreign.Owner)), command)
	}
	if several, is := errors.AsType[*ranks.SeveralJobsError](err); is {
		_ = writeJobs(w, several.Jobs)
		return exitUsage
	}
	return status
}

// note writes a message that may quote a job's text.
func note(w io.Writer, format string, args ...any) {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i, line := range lines {
		lines[i] = clean.Text(line)
	}
	_, _ = fmt.Fprintln(w, "mpistuck:", strings.Join(lines, "\n  "))
}

// noter is note for code that knows nothing of the command line.
func noter(c *cobra.Command) func(format string, args ...any) {
	return func(format string, args ...any) { note(c.ErrOrStderr(), format, args...) }
}
