package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"mpistuck/ranks"
)

func addProbeFlags(c *cobra.Command) *ranks.ProbeOptions {
	var options ranks.ProbeOptions
	c.Flags().BoolVar(&options.HoldFailedRegistrations, "hold-failed-registrations", false,
		"keep a memory registration that hits a limit waiting, so that raising the limit frees the job")
	c.Flags().BoolVar(&options.ForceVerbs, "force-verbs", false,
		"select RDMA transports whose work requests the probe can see, at some cost in speed")
	return &options
}

func withProbe(c *cobra.Command, command []string, options ranks.ProbeOptions) (ranks.Launch, error) {
	probed, err := ranks.WithProbe(c.Context(), command, options)
	for _, text := range probed.Notes {
		note(c.ErrOrStderr(), "%s", text)
	}
	return probed, err
}

func runCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a launcher or program with the probe on all ranks",
		Long: `Runs a command with the probe preloaded, so that mpistuck can later see its MPI calls, progress
engine and RDMA queues. Input, output, signals and the exit status are the command's own.

` + watchdogHelp,
		Example: "  mpistuck run -- mpirun -n 64 ./app input.dat\n  mpistuck run --watchdog 10m --on-stuck end -- srun ./app",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("there is nothing to run: put the command after --")
			}
			return nil
		},
	}
	c.Flags().SetInterspersed(false)
	options := addProbeFlags(c)
	supervision := addSupervisionFlags(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		if err := supervision.check(c); err != nil {
			return err
		}
		program, err := findProgram(args[0])
		if err != nil {
			return err
		}
		options.Record = supervision.record.path != "" && !supervision.record.noEvents
		probed, err := withProbe(c, args, *options)
		if err != nil {
			return err
		}
		command := launch{program, probed.Command, environmentWith(probed.Settings)}
		if supervision.wanted() {
			return supervise(c, command, supervision)
		}
		// Becoming the command is the surest way to pass on all that it gets and gives.
		return command.start(syscall.Exec)
	}
	return c
}

// launch is a command that is ready to run.
type launch struct {
	program   string
	args, env []string
}

// ignoredSignals are those that mpistuck was started without, as by nohup.
var ignoredSignals = slices.DeleteFunc([]os.Signal{syscall.SIGHUP, syscall.SIGINT}, func(s os.Signal) bool { return !signal.Ignored(s) })

// keepIgnoring undoes the handlers that Main has set for those.
func keepIgnoring() {
	for _, ignored := range ignoredSignals {
		signal.Ignore(ignored)
	}
}

func (l launch) start(execute func(program string, args, env []string) error) error {
	keepIgnoring()
	err := execute(l.program, l.args, l.env)
	if errors.Is(err, syscall.ENOEXEC) { // a script without "#!", which a shell would run too
		err = execute("/bin/sh", append([]string{"sh", l.program}, l.args[1:]...), l.env)
	}
	if err != nil {
		return fmt.Errorf("cannot run %q: %w", l.args[0], err)
	}
	return nil
}

// environmentWith leaves mpistuck's own environment alone, to keep the probe out of its helpers.
func environmentWith(settings []string) []string {
	env := os.Environ()
	for _, setting := range settings {
		name, _, _ := strings.Cut(setting, "=")
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), setting)
	}
	return env
}

func findProgram(name string) (string, error) {
	program, err := exec.LookPath(name)
	switch {
	case err == nil || errors.Is(err, exec.ErrDot):
		return program, nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("cannot run %q: it was not found; check the name and PATH, or load your MPI's module", name)
	}
	return "", fmt.Errorf("cannot run %q: %w; check that it is an executable file", name, errors.Unwrap(err))
}

func envCommand() *cobra.Command {
	c := &cobra.Command{
		Use:     "env",
		Short:   "Print the export lines that turn the probe on in a job script",
		Example: `  eval "$(mpistuck env)"`,
		Args:    cobra.NoArgs,
	}
	options := addProbeFlags(c)
	c.RunE = func(c *cobra.Command, _ []string) error {
		probed, err := withProbe(c, nil, *options)
		for _, setting := range probed.Settings {
			name, value, _ := strings.Cut(setting, "=")
			if _, err := fmt.Fprintf(c.OutOrStdout(), "export %s=%s\n", name, shellquote.Join(value)); err != nil {
				return err
			}
		}
		return err
	}
	return c
}
