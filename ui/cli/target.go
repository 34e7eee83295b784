package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
	"mpistuck/ranks"
)

const targetHelp = `TARGET is a job's id, as "mpistuck jobs" lists it. --pid names a job by one of its processes
instead. With neither, it is your only running job.`

// targetFlags are the ways of naming a job, which every command on a live job has.
type targetFlags struct {
	pid int
}

func addTargetFlags(c *cobra.Command) *targetFlags {
	var flags targetFlags
	c.Args = cobra.MaximumNArgs(1)
	c.Flags().IntVar(&flags.pid, "pid", 0, "the `PID` of a rank, the launcher, or any ancestor of the ranks")
	return &flags
}

func (f *targetFlags) target(c *cobra.Command, args []string) (ranks.Target, error) {
	target := ranks.Target{PID: f.pid}
	if len(args) > 0 {
		target.JobID = args[0]
	}
	switch {
	case c.Flags().Changed("pid") && f.pid <= 0:
		return target, usageError("--pid takes a process id, and %d is none", f.pid)
	case len(args) > 0 && args[0] == "":
		return target, usageError("the job id is empty; leave it out to mean your only job")
	case len(args) > 0 && f.pid != 0:
		return target, usageError("give a job id or --pid, not both")
	}
	return target, nil
}

func (f *targetFlags) attach(c *cobra.Command, args []string) (*ranks.Job, error) {
	target, err := f.target(c, args)
	if err != nil {
		return nil, err
	}
	return ranks.Attach(c.Context(), target)
}

// rankSetFlag is a flag's value like "0-3,7". It is nil if the flag was not given.
type rankSetFlag struct{ inspect.RankSet }

func (*rankSetFlag) Type() string { return "SET" }

func (f *rankSetFlag) Set(text string) (err error) {
	f.RankSet, err = inspect.ParseRankSet(text)
	return err
}

// check refuses ranks that the job does not have.
func (f *rankSetFlag) check(job inspect.Job) error {
	all := inspect.RankSet{{First: 0, Last: job.Size - 1}}
	if beyond := f.Without(all); len(beyond) > 0 {
		return usageError("--ranks names %s, but the job has only %s", beyond.Phrase(), all.Phrase())
	}
	return nil
}

// choiceFlag is a flag's value that must be one of a few words.
type choiceFlag struct {
	value   string
	choices []string
}

func addChoiceFlag[T ~string](c *cobra.Command, name string, value T, choices []T, usage string) *choiceFlag {
	flag := &choiceFlag{value: string(value)}
	for _, choice := range choices {
		flag.choices = append(flag.choices, string(choice))
	}
	c.Flags().Var(flag, name, usage+": "+strings.Join(flag.choices, ", "))
	_ = c.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(flag.choices, cobra.ShellCompDirectiveNoFileComp))
	return flag
}

func (f *choiceFlag) String() string { return f.value }
func (*choiceFlag) Type() string     { return "NAME" }

func (f *choiceFlag) Set(text string) error {
	if !slices.Contains(f.choices, text) {
		return usageError("choose one of %s", strings.Join(f.choices, ", "))
	}
	f.value = text
	return nil
}
