package ranks

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"

	"mpistuck/inspect"
	"mpistuck/internal/rights"
	"mpistuck/ranks/internal/cluster/scheduler"
	"mpistuck/ranks/internal/node/discover"
)

// Jobs lists the running jobs of a user, or with no name those of this one. If a scheduler does not
// answer, it returns the other jobs with the error.
func Jobs(ctx context.Context, name string) ([]inspect.Job, error) {
	uids := ownUIDs()
	if name != "" {
		uid, err := rights.UID(name)
		if err != nil {
			return nil, fmt.Errorf("there is no user %q on this machine; check the name", name)
		}
		if uids = []int{uid}; !mayRead(uid) {
			// A scheduler tells anyone.
			if scheduled, _, _ := scheduledJobs(ctx, uids); len(scheduled) > 0 {
				return scheduled, nil
			}
			return nil, &ForeignJobError{"each of those jobs", name}
		}
	}
	return jobsOf(ctx, uids)
}

// ownUIDs includes the user behind sudo, who most likely means their own job.
func ownUIDs() []int {
	uids := []int{os.Geteuid()}
	if caller, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil && os.Geteuid() == 0 {
		uids = append(uids, caller)
	}
	return uids
}

func mayRead(uid int) bool { return os.Geteuid() == 0 || os.Geteuid() == uid }

func scan(ctx context.Context, uids []int) (discover.Table, error) {
	return discover.Scan(ctx, func(_ discover.Table, p *discover.Process) bool { return slices.Contains(uids, p.UID) })
}

// scheduledJobs also returns the marks of those jobs.
func scheduledJobs(ctx context.Context, uids []int) (jobs []inspect.Job, marks []string, failure error) {
	for _, s := range scheduler.All {
		for _, uid := range slices.Compact(uids) {
			if !s.Installed() {
				break
			}
			found, err := s.List(ctx, discover.UserName(uid))
			jobs, failure = append(jobs, describeScheduled(found)...), cmp.Or(failure, err)
			for _, job := range found {
				marks = append(marks, job.Marks...)
			}
		}
	}
	return jobs, marks, failure
}

// jobsOf lists the schedulers' jobs, and those of this machine that lie in none of them.
func jobsOf(ctx context.Context, uids []int) ([]inspect.Job, error) {
	jobs, scheduled, failure := scheduledJobs(ctx, uids)
	table, err := scan(ctx, uids)
	listed := func(marks []string) bool {
		return slices.ContainsFunc(marks, func(mark string) bool { return slices.Contains(scheduled, mark) })
	}
	local := discover.Whole(table.Jobs())
	for _, job := range local {
		if !listed(job.Marks) {
			jobs = append(jobs, job.Job)
		}
	}
	for _, launch := range table.Launches(0) {
		p := launch.Launcher
		hasRanks := slices.ContainsFunc(local, func(j *discover.Job) bool { return table.Descends(j.PID, p.PID) || j.World == launch.World })
		if launch.World != "" && len(launch.Hosts) > 0 && !hasRanks && !listed(table.Marks(p)) {
			jobs = append(jobs, describeLaunches([]*discover.Launch{launch})...)
		}
	}
	return jobs, cmp.Or(err, failure)
}
