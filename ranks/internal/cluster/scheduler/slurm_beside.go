package scheduler

import (
	"context"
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

// whileRunning asks ever more rarely whether something is done, and returns false if the job ends first.
func whileRunning(ctx context.Context, id string, done func() bool) bool {
	const longest = time.Minute
	for pause := 100 * time.Millisecond; !done(); pause = min(pause*3/2, longest) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
		if job, err := ownJob(ctx, id); job == nil && err == nil {
			return false
		}
	}
	return true
}

// AwaitEnd returns once this machine's Slurm job of that id is over.
func AwaitEnd(ctx context.Context, id string) { whileRunning(ctx, id, func() bool { return false }) }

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
	if !a.site().stepsAreFree() || !whileRunning(ctx, id, hasStep) {
		return nil
	}
	for _, hosts := range a.Groups(job.Hosts) {
		args := append(a.srun(stepName+"probe", hosts), program...)
		command := exec.Command(args[0], args[1:]...)
		command.Env, commands = a.environment(), append(commands, command)
	}
	return commands
}
