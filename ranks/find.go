package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/discover"
)

// Target names a job. The zero Target is the user's only running job.
type Target struct {
	JobID string
	PID   int // a rank, the launcher, or any ancestor of the ranks
}

// SeveralJobsError is returned for a Target that fits more than one job.
type SeveralJobsError struct{ Jobs []inspect.Job }

func (e *SeveralJobsError) Error() string {
	return fmt.Sprintf("%d jobs are running; name one by its id", len(e.Jobs))
}

// ForeignJobError is returned for a job of another user's.
type ForeignJobError struct{ What, Owner string }

func (e *ForeignJobError) Error() string {
	return fmt.Sprintf("%s belongs to %s, and only that user or root can look inside", e.What, e.Owner)
}

// Jobs lists the running jobs of a user, or with no name those of this one.
func Jobs(ctx context.Context, name string) ([]inspect.Job, error) {
	uids := ownUIDs()
	if name != "" {
		account, err := user.Lookup(name)
		if err != nil {
			account, err = user.LookupId(name)
		}
		if err != nil {
			return nil, fmt.Errorf("there is no user %q on this machine; check the name", name)
		}
		uid, _ := strconv.Atoi(account.Uid)
		if uids = []int{uid}; !mayRead(uid) {
			return nil, &ForeignJobError{"each of those jobs", name}
		}
	}
	jobs, err := jobsOf(ctx, uids)
	return describe(jobs), err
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

func jobsOf(ctx context.Context, uids []int) ([]*discover.Job, error) {
	table, err := discover.Scan(ctx, func(_ discover.Table, p *discover.Process) bool { return slices.Contains(uids, p.UID) })
	return table.Jobs(), err
}

func describe(jobs []*discover.Job) []inspect.Job {
	described := []inspect.Job{}
	for _, job := range jobs {
		described = append(described, job.Job)
	}
	return described
}

// findLocal finds the one job on this machine that a Target names.
func findLocal(ctx context.Context, target Target) (*discover.Job, error) {
	if digits, isLocal := strings.CutPrefix(target.JobID, "pid:"); isLocal {
		if target.PID, _ = strconv.Atoi(digits); target.PID <= 0 {
			return nil, fmt.Errorf("%q is not a job id; \"mpistuck jobs\" lists them", target.JobID)
		}
	}
	var jobs []*discover.Job
	var err error
	if target.PID != 0 {
		jobs, err = jobsAround(ctx, target.PID)
	} else {
		jobs, err = jobsOf(ctx, ownUIDs())
	}
	if target.PID == 0 && target.JobID != "" {
		jobs = slices.DeleteFunc(jobs, func(j *discover.Job) bool { return j.ID != target.JobID && j.SlurmJob != target.JobID })
	}
	switch {
	case err != nil:
		return nil, err
	case len(jobs) > 1:
		return nil, &SeveralJobsError{describe(jobs)}
	case len(jobs) == 1:
		return jobs[0], nil
	case target.JobID != "":
		return nil, fmt.Errorf("no job %q is running here; \"mpistuck jobs\" lists those that are, and a process id goes after --pid", target.JobID)
	}
	return nil, errors.New("you have no MPI job on this machine; name a job id, or try \"mpistuck demo\"")
}

func jobsAround(ctx context.Context, pid int) ([]*discover.Job, error) {
	table, err := discover.Scan(ctx, func(t discover.Table, p *discover.Process) bool {
		named := t[pid]
		return named != nil && mayRead(p.UID) && (p.UID == named.UID || t.Descends(p.PID, pid))
	})
	if err != nil {
		return nil, err
	}
	named := table[pid]
	if named == nil {
		return nil, fmt.Errorf("there is no process %d on this machine; \"mpistuck jobs\" lists the running jobs", pid)
	}
	jobs := table.Around(pid)
	switch {
	case len(jobs) > 0:
		return jobs, nil
	case !mayRead(named.UID):
		return nil, &ForeignJobError{fmt.Sprintf("process %d", pid), discover.UserName(named.UID)}
	}
	return nil, fmt.Errorf("process %d (%s) is not an MPI or verbs program, and has none beneath it; \"mpistuck jobs\" lists the running jobs", pid, named.Name)
}
