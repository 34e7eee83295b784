package ranks

import (
	"context"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/discover"
)

// JobsUnder lists the jobs that a process has started, or runs in. It asks no scheduler and no other
// node. Each job's PID is its launcher's. Its ID is one by which Attach finds that job alone, or is
// empty for a launcher that has started nothing yet.
func JobsUnder(ctx context.Context, pid int) ([]inspect.Job, error) {
	table, err := scanAround(ctx, pid)
	if err != nil {
		return nil, err
	}
	launches := table.Launches(pid)
	var jobs []inspect.Job
	for _, local := range discover.Whole(table.Around(pid)) {
		job := local.Job
		job.ID = discover.LocalID(local.PID)
		// A shell that becomes its last command leaves the other launchers beneath that one, so a rank names the job.
		for _, member := range local.Members {
			if local.Launcher != "" {
				job.ID = discover.LocalID(member.PID)
			}
		}
		for _, launch := range launches {
			if isDaemon(local.Launcher) && table.Descends(local.PID, launch.Launcher.PID) {
				job.PID = launch.Launcher.PID
			}
		}
		jobs = append(jobs, job)
	}
	for _, launch := range launches {
		if slices.ContainsFunc(jobs, func(j inspect.Job) bool { return table.Descends(j.PID, launch.Launcher.PID) }) {
			continue
		}
		job := describeLaunches([]*discover.Launch{launch})[0]
		if !reachesOut(table, launch) {
			job.ID = ""
		}
		jobs = append(jobs, job)
		// For the same reason an srun may lie beneath another. Each has one child of its own name, which starts nothing.
		for _, srun := range launch.Sruns {
			if job.Launcher == "srun" && srun != job.PID && slices.ContainsFunc(launch.Sruns, func(child int) bool { return table[child].Parent == srun }) {
				jobs = append(jobs, inspect.Job{ID: discover.LocalID(srun), PID: srun, User: job.User, Launcher: job.Launcher})
			}
		}
	}
	return jobs, nil
}

func isDaemon(launcher string) bool {
	return launcher == "orted" || launcher == "prted" || strings.HasPrefix(launcher, "hydra_")
}

// reachesOut reports whether a launcher may have started ranks that are not beneath it.
func reachesOut(table discover.Table, launch *discover.Launch) bool {
	return len(launch.Sruns) > 0 || launch.World != "" && len(launch.Hosts) > 0 ||
		slices.ContainsFunc(table.Marks(launch.Launcher), func(mark string) bool { return !strings.HasPrefix(mark, "slurm:") })
}
