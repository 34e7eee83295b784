// Package scheduler asks Slurm, PBS, LSF and Flux where a job runs. Each has one file.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/cluster/route"
)

// Scheduler is a batch system.
type Scheduler interface {
	// Name is what its marks begin with. See discover.Mark.
	Name() string
	// Installed reports whether its commands are on PATH.
	Installed() bool
	// Accepts reports whether the text has the form of one of its ids.
	Accepts(id string) bool
	// List returns a user's running jobs.
	List(ctx context.Context, user string) ([]*Job, error)
	// Find returns the jobs that an id names, in any state. An array has several, and an unknown id none.
	Find(ctx context.Context, id string) ([]*Job, error)
}

// All are in the order in which they are asked. Flux comes first since it runs inside the others.
var All = []Scheduler{flux{}, slurm{}, pbs{}, lsf{}}

// Own are the same, for the job of a process on this machine. That is in no other cluster.
var Own = []Scheduler{flux{}, slurm{ownOnly: true}, pbs{}, lsf{}}

// Phase is what all schedulers' states come down to.
type Phase int

// The phases.
const (
	Running Phase = iota
	Pending
	Suspended // so that the scheduler starts nothing in it
	Finished
)

// Job is a scheduler's job.
type Job struct {
	inspect.Job
	UID   int // -1 if this machine does not know the user
	Phase Phase
	State string // in the scheduler's words
	Hosts []string
	// Marks tell its processes from those of other jobs on the same nodes. Any one will do.
	Marks []string
	Route route.Route

	// These may be nil.
	Down   func(context.Context) map[string]string // the hosts known not to respond, and why
	Layout func(ctx context.Context, world string) map[string]inspect.RankSet
}

// newJob describes a job that is reached by ssh.
func newJob(scheduler Scheduler, id, owner, name string) *Job {
	job := &Job{Job: inspect.Job{ID: id, User: owner, Program: name, Launcher: scheduler.Name()}, UID: -1, Route: route.SSH{}}
	if account, err := user.Lookup(owner); err == nil {
		job.UID, _ = strconv.Atoi(account.Uid)
	}
	return job
}

// Patience bounds each question to a scheduler.
var Patience = 10 * time.Second

func onPath(commands ...string) bool {
	for _, command := range commands {
		if _, err := exec.LookPath(command); err != nil {
			return false
		}
	}
	return true
}

// query runs a scheduler's command, and returns its output even if it fails. env may be nil.
func query(ctx context.Context, env []string, args ...string) (string, error) {
	limited, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	command := exec.CommandContext(limited, args[0], args[1:]...)
	command.Env, command.WaitDelay = env, time.Second
	output, err := command.Output()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case limited.Err() != nil:
		err = fmt.Errorf("the scheduler did not answer %s within %s; try again, or name the nodes with --hosts", args[0], Patience)
	case exited && len(exit.Stderr) > 0:
		lines := strings.Split(strings.TrimSpace(string(exit.Stderr)), "\n")
		err = fmt.Errorf("%s failed: %.300s", args[0], lines[len(lines)-1])
	default:
		err = fmt.Errorf("%s failed: %w", args[0], err)
	}
	return string(output), err
}

// unlessSays drops an error that only says that there is no such job.
func unlessSays(err error, phrases ...string) error {
	for _, phrase := range phrases {
		if err != nil && strings.Contains(strings.ToLower(err.Error()), phrase) {
			return nil
		}
	}
	return err
}

// rows splits lines into that many fields. The last may hold anything, so a job's name goes there.
func rows(output string, fields int) [][]string {
	var found [][]string
	for line := range strings.Lines(output) {
		if row := strings.SplitN(strings.TrimSpace(line), "|", fields); len(row) == fields {
			found = append(found, row)
		}
	}
	return found
}

func count(text string) int {
	n, _ := strconv.ParseUint(strings.TrimSpace(text), 10, 24)
	return int(n)
}
