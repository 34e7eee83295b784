package scheduler

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"time"

	"mpistuck/ranks/internal/node/discover"
)

// ownJob returns the Slurm job that a process of this machine is in, unless that is over.
func ownJob(ctx context.Context, id string) (*Job, error) {
	jobs, err := slurm{ownOnly: true}.Find(ctx, id)
	for _, job := range jobs {
		if job.Phase != Finished && slices.Contains(job.Marks, discover.Mark("slurm", id)) {
			return job, nil
		}
	}
	return nil, err
}

var errOver = errors.New("the job is over")

// whileRunning asks ever more rarely whether something is done. It gives up on a Slurm that keeps failing.
func whileRunning(ctx context.Context, id string, done func() bool) error {
	const longest, mostFailures = time.Minute, 5
	for pause, failures := 100*time.Millisecond, 0; !done(); pause = min(pause*3/2, longest) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		switch job, err := ownJob(ctx, id); {
		case job != nil:
			failures = 0
		case err == nil:
			return errOver
		case failures == mostFailures:
			return err
		default:
			failures++
		}
	}
	return nil
}

// AwaitEnd reports whether this machine's Slurm job of that id is over, once it is or Slurm cannot tell.
func AwaitEnd(ctx context.Context, id string) bool {
	return errors.Is(whileRunning(ctx, id, func() bool { return false }), errOver)
}

// Beside returns the commands that together run a program on every node of such a job, in a step that
// may last as long as the job. It first waits for a step of the job's own, which so keeps its number.
// There are none where such a step could hold the job up.
func Beside(ctx context.Context, id string, program ...string) (commands []*exec.Cmd) {
	job, _ := ownJob(ctx, id)
	if job == nil {
		return nil
	}
	a := job.Route.(*allocation)
	hasStep := func() bool {
		steps, _ := a.listSteps(ctx, a.number)
		return slices.ContainsFunc(steps, func(s step) bool { return s.number == "0" || count(s.number) > 0 })
	}
	if !a.site().stepsAreFree() || whileRunning(ctx, id, hasStep) != nil {
		return nil
	}
	for _, hosts := range a.Groups(job.Hosts) {
		args := append(a.srun(stepName+"probe", hosts), program...)
		command := exec.Command(args[0], args[1:]...)
		command.Env, commands = a.environment(), append(commands, command)
	}
	return commands
}
