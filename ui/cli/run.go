package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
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

func probeSettings(c *cobra.Command, options ranks.ProbeOptions) ([]string, error) {
	settings, notes, err := ranks.ProbeEnvironment(c.Context(), options)
	for _, text := range notes {
		note(c.ErrOrStderr(), "%s", text)
	}
	return settings, err
}

func runCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a launcher or program with the probe on all ranks",
		Long: `Runs a command with the probe preloaded, so that mpistuck can later see its MPI calls, progress
engine and RDMA queues. Input, output, signals and the exit status are the command's own.`,
		Example: "  mpistuck run -- mpirun -n 64 ./app input.dat",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("there is nothing to run: put the command after --")
			}
			return nil
		},
	}
	c.Flags().SetInterspersed(false)
	options := addProbeFlags(c)
	c.RunE = func(c *cobra.Command, args []string) error {
		program, err := findProgram(args[0])
		if err != nil {
			return err
		}
		settings, err := probeSettings(c, *options)
		if err != nil {
			return err
		}
		args, settings = ranks.ProbeLaunch(c.Context(), args, settings)
		for _, setting := range settings {
			name, value, _ := strings.Cut(setting, "=")
			if err := os.Setenv(name, value); err != nil {
				return err
			}
		}
		// Becoming the command is the surest way to pass on all that it gets and gives.
		err = syscall.Exec(program, args, os.Environ())
		if errors.Is(err, syscall.ENOEXEC) { // a script without "#!", which a shell would run too
			err = syscall.Exec("/bin/sh", append([]string{"sh", program}, args[1:]...), os.Environ())
		}
		return fmt.Errorf("cannot run %q: %w", args[0], err)
	}
	return c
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
		settings, err := probeSettings(c, *options)
		for _, setting := range settings {
			name, value, _ := strings.Cut(setting, "=")
			if _, err := fmt.Fprintf(c.OutOrStdout(), "export %s=%s\n", name, shellquote.Join(value)); err != nil {
				return err
			}
		}
		return err
	}
	return c
}
