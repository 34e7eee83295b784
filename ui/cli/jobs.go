package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
	"mpistuck/ranks"
	"mpistuck/ui/internal/clean"
)

func jobsCommand() *cobra.Command {
	c := &cobra.Command{Use: "jobs", Short: "List running jobs", Args: cobra.NoArgs}
	user := c.Flags().String("user", "", "list the jobs of the user with this `NAME`")
	addClustersFlag(c)
	format := addChoiceFlag(c, "format", "text", []string{"text", "json"}, "the list's form")
	c.RunE = func(c *cobra.Command, _ []string) error {
		jobs, err := ranks.Jobs(c.Context(), *user)
		if err != nil && len(jobs) > 0 {
			note(c.ErrOrStderr(), "this list may be incomplete: %v", err)
		}
		switch {
		case err != nil && len(jobs) == 0:
			return err
		case format.value == "json":
			return writeJobsJSON(c.OutOrStdout(), jobs)
		case len(jobs) == 0:
			note(c.ErrOrStderr(), "no job is running")
			return nil
		}
		return writeJobs(c.OutOrStdout(), jobs)
	}
	return c
}

func writeJobs(w io.Writer, jobs []inspect.Job) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "ID\tUSER\tRANKS\tLAUNCHER\tPROGRAM")
	for _, job := range jobs {
		size := "?"
		if job.Size > 0 {
			size = strconv.Itoa(job.Size)
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", clean.Text(job.ID), clean.Text(job.User), size, clean.Text(cmp.Or(job.Launcher, "none")), clean.Text(job.Program))
	}
	return table.Flush()
}

func writeJobsJSON(w io.Writer, jobs []inspect.Job) error {
	type jsonListedJob struct {
		ID       string `json:"id"`
		PID      int    `json:"pid,omitempty"`
		User     string `json:"user"`
		Size     int    `json:"size"`
		Launcher string `json:"launcher,omitempty"`
		Program  string `json:"program"`
	}
	list := make([]jsonListedJob, len(jobs))
	for i, job := range jobs {
		list[i] = jsonListedJob{clean.Text(job.ID), job.PID, clean.Text(job.User), job.Size, clean.Text(job.Launcher), clean.Text(job.Program)}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(map[string]any{"schema": 1, "jobs": list})
}
