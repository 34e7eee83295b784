package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"mpistuck/ranks"
	"mpistuck/ui/internal/clean"
	"mpistuck/ui/internal/demo"
	"mpistuck/ui/internal/page"
)

func doctorCommand(fixtures fs.FS) *cobra.Command {
	c := &cobra.Command{
		Use:   "doctor [--self-test [-- LAUNCHER...]]",
		Short: "Say what can be observed on this machine, and how to fix what cannot",
		Long: `Checks the right to trace, the probe's compiler and headers, the MPIs, the scheduler, RDMA devices,
memlock, and transports that bypass verbs. Run it on a compute node too, since those often differ.

--self-test also compiles a deadlock of two ranks with mpicc or $MPICC, starts it with mpiexec, mpirun
or srun, and diagnoses it with the probe and without. It prints one block, for a bug report. Another
launcher, with its flags and its number of ranks, goes after --.

The exit status is 1 if no stack can be read here or the self-test fails, and otherwise 0.`,
		Example: "  mpistuck doctor --self-test -- srun --mpi=pmix -N 2 -n 2",
	}
	selfTest := c.Flags().Bool("self-test", false, "start a small deadlock, and check its diagnosis")
	c.Args = func(c *cobra.Command, args []string) error {
		if *selfTest && c.ArgsLenAtDash() == 0 {
			return nil
		}
		return cobra.NoArgs(c, args)
	}
	format := addChoiceFlag(c, "format", "text", []string{"text", "json"}, "the report's form")
	c.RunE = func(c *cobra.Command, launcher []string) error {
		checks, write := ranks.Checkup(c.Context()), writeChecks
		if *selfTest {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			note(c.ErrOrStderr(), "starting a deadlock of two ranks, with the probe and then without")
			checks = slices.Concat(describeMachine(c.Root().Version), checks, demo.SelfTest(c.Context(), fixtures, self, launcher))
			write = writeBlock
		}
		if err := c.Context().Err(); err != nil {
			return err
		}
		if format.value == "json" {
			write = writeChecksJSON
		}
		if err := write(c.OutOrStdout(), checks); err != nil {
			return err
		}
		if slices.ContainsFunc(checks, func(check ranks.Check) bool { return check.Status == "failed" }) {
			return &exitError{status: exitFailed}
		}
		return nil
	}
	return c
}

func describeMachine(version string) []ranks.Check {
	var system unix.Utsname
	_ = unix.Uname(&system)
	release, _ := os.ReadFile("/etc/os-release")
	_, name, _ := strings.Cut(string(release), "PRETTY_NAME=")
	name, _, _ = strings.Cut(name, "\n")
	found := fmt.Sprintf("mpistuck %s on %s, Linux %s, %s", version, cmp.Or(strings.Trim(name, `"`), "an unnamed system"), unix.ByteSliceToString(system.Release[:]), runtime.GOARCH)
	return []ranks.Check{{Name: "version", Status: "ok", Found: found}}
}

// writeBlock fences the checks, so that a bug tracker keeps their columns.
func writeBlock(w io.Writer, checks []ranks.Check) error {
	var text strings.Builder
	if err := writeChecks(&text, checks); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "```\n%s```\n", strings.ReplaceAll(text.String(), "```", "'''"))
	return err
}

func writeChecks(w io.Writer, checks []ranks.Check) error {
	const width = 100
	var lines []page.Line
	for _, check := range checks {
		label := page.Plain.Ofs("%-8s %-11s", check.Status, check.Name)
		lines = append(lines, page.Item(label, page.Plain.Of(check.Found)))
		if check.Fix != "" {
			lines = append(lines, page.Item(page.Plain.Of("Fix: "), page.Plain.Of(check.Fix)).After(page.Gap(label.Width())))
		}
	}
	for _, line := range page.Wrap(lines, width) {
		if _, err := fmt.Fprintln(w, line); err != nil {
			return err
		}
	}
	return nil
}

func writeChecksJSON(w io.Writer, checks []ranks.Check) error {
	type jsonCheck struct {
		Name   string `json:"name"`
		Status string `json:"status"`
		Found  string `json:"found"`
		Fix    string `json:"fix,omitempty"`
	}
	list := make([]jsonCheck, len(checks))
	for i, check := range checks {
		list[i] = jsonCheck{check.Name, check.Status, clean.Text(check.Found), clean.Text(check.Fix)}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(list)
}
