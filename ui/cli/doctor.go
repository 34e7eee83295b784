package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"mpistuck/ranks"
	"mpistuck/ui/internal/clean"
	"mpistuck/ui/internal/page"
)

func doctorCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "doctor",
		Short: "Say what can be observed on this machine, and how to fix what cannot",
		Long: `Checks the right to trace, the probe's compiler and headers, the MPIs, the scheduler, RDMA devices,
memlock, and transports that bypass verbs. Run it on a compute node too, since those often differ.

The exit status is 1 if no stack can be read here, and otherwise 0.`,
		Args: cobra.NoArgs,
	}
	format := addChoiceFlag(c, "format", "text", []string{"text", "json"}, "the report's form")
	c.RunE = func(c *cobra.Command, _ []string) error {
		checks, write := ranks.Checkup(c.Context()), writeChecks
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
