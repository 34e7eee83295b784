package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"mpistuck/inspect"
	"mpistuck/ranks"
	"mpistuck/ui/internal/recording"
)

const targetHelp = `TARGET is a job's id, as the scheduler or "mpistuck jobs" gives it: 48213, or 48213.0 for a step.
--pid names a job by one of its processes instead, and --hosts or --hostfile by its nodes. With
none of these, it is your only running job.`

// targetFlags are the ways of naming a job, which every command on a live job has.
type targetFlags struct {
	pid             int
	hosts, hostfile string
	owners          *ownerFlags
	early           bool // the command can do without the nodes that are slow to answer
}

func addTargetFlags(c *cobra.Command) *targetFlags {
	flags := targetFlags{owners: addOwnerFlags(c)}
	addClustersFlag(c)
	c.Args = cobra.MaximumNArgs(1)
	c.Flags().IntVar(&flags.pid, "pid", 0, "the `PID` of a rank, the launcher, or any ancestor of the ranks")
	c.Flags().StringVar(&flags.hosts, "hosts", "", "reach the job by ssh on this `LIST` of nodes, such as 'n[01-16]'")
	c.Flags().StringVar(&flags.hostfile, "hostfile", "", "reach the job by ssh on the nodes in this `FILE`")
	return &flags
}

// clustersFlag sets the variable that means the same to Slurm's commands.
type clustersFlag struct{}

func addClustersFlag(c *cobra.Command) {
	c.Flags().VarP(clustersFlag{}, "clusters", "M", "look for Slurm jobs in these `CLUSTERS`, such as beta or all")
}

func (clustersFlag) String() string { return "" }
func (clustersFlag) Type() string   { return "CLUSTERS" }

func (clustersFlag) Set(list string) error {
	if !regexp.MustCompile(`^\w[\w-]*(,\w[\w-]*)*$`).MatchString(list) {
		return usageError("name clusters with commas between them, as \"sacctmgr list clusters\" shows them")
	}
	return os.Setenv(ranks.ClustersVariable, list)
}

func (f *targetFlags) target(c *cobra.Command, args []string) (target ranks.Target, err error) {
	target.PID, target.Own, target.Library = f.pid, f.owners.own, f.owners.library
	if len(args) > 0 {
		target.JobID = args[0]
	}
	hosts, hostfile := c.Flags().Changed("hosts"), c.Flags().Changed("hostfile")
	switch {
	case c.Flags().Changed("pid") && f.pid <= 0:
		return target, usageError("--pid takes a process id, and %d is none", f.pid)
	case len(args) > 0 && strings.TrimSpace(args[0]) == "":
		return target, usageError("the job id is empty; leave it out to mean your only job")
	case len(args) > 0 && isTrace(args[0]):
		file := shellquote.Join(args[0])
		return target, usageError("%s is a recording and no job id; use \"mpistuck replay %s\" or \"mpistuck dump --trace %s\"", file, file, file)
	case len(args) > 0 && f.pid != 0:
		return target, usageError("give a job id or --pid, not both")
	case hosts && hostfile || (hosts || hostfile) && f.pid != 0:
		return target, usageError("give only one of --pid, --hosts and --hostfile")
	case hostfile:
		target.Hosts, err = ranks.ReadHostfile(f.hostfile)
	case hosts:
		if target.Hosts, err = ranks.ParseHosts(f.hosts); err != nil {
			return target, usageError("--hosts: %w", err)
		} else if len(target.Hosts) == 0 {
			return target, usageError("--hosts names no host; write a list like 'n[01-16]'")
		}
	}
	return target, err
}

func isTrace(word string) bool {
	_, err := os.Stat(word)
	return err == nil && strings.HasSuffix(word, recording.Suffix)
}

func (f *targetFlags) attach(c *cobra.Command, args []string) (*ranks.Job, error) {
	target, err := f.target(c, args)
	if err != nil {
		return nil, err
	}
	count := nodeCount{w: c.ErrOrStderr(), visible: term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"}
	defer count.finish()
	target.Early, target.Progress, target.Notice = f.early, count.show, count.notice
	return ranks.Attach(c.Context(), target)
}

// nodeCount shows how many nodes have answered, on a line that it takes back afterwards. Then it
// keeps quiet, since the live view may have the terminal.
type nodeCount struct {
	w       io.Writer
	visible bool

	mutex    sync.Mutex
	line     string
	finished bool
}

func (n *nodeCount) replace(line string) {
	if n.visible && line != n.line {
		_, _ = fmt.Fprint(n.w, "\r", ansi.EraseEntireLine, line)
	}
	n.line = line
}

func (n *nodeCount) show(answered, nodes int) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.replace(fmt.Sprintf("mpistuck: %d of %d nodes have answered", answered, nodes))
}

func (n *nodeCount) notice(text string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.replace(""); !n.finished {
		note(n.w, "%s", text)
	}
}

func (n *nodeCount) finish() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.replace("")
	n.finished = true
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
