package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"mpistuck/ranks"
	"mpistuck/ui/internal/launch"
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
		program, err := launch.Find(args[0])
		if err != nil {
			return err
		}
		options.Record = supervision.record.path != "" && !supervision.record.noEvents
		probed, err := withProbe(c, args, *options)
		if err != nil {
			return err
		}
		command := launch.Command{Program: program, Args: probed.Command, Env: launch.EnvironmentWith(probed.Settings)}
		if supervision.wanted() {
			return supervise(c, command, supervision)
		}
		return command.Become()
	}
	return c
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
