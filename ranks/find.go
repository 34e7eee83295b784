package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/cluster/scheduler"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/local"
)

// Target names a job. The zero Target is the user's only running job.
type Target struct {
	JobID string
	PID   int // a rank, the launcher, or any ancestor of the ranks
	// Hosts are searched over ssh, without asking a scheduler. A JobID then only chooses among their jobs.
	Hosts []string
	// Early has Attach return once some nodes have answered. The others are unreachable until they do.
	Early bool
	// Own and Library are patterns that say whose code is whose, as for Snapshot.Claim.
	Own, Library []string

	// Progress, if set, is told how many nodes have answered while Attach waits for them.
	Progress func(answered, nodes int)
	// Notice, if set, is told what the user should know about the way to the nodes.
	Notice func(text string)
}

// ClustersVariable names the Slurm clusters in which jobs are looked for, as it does for Slurm's commands.
const ClustersVariable = scheduler.ClustersVariable

// ParseHosts reads a list of hosts like "n[01-16],gpu3".
func ParseHosts(list string) ([]string, error) { return hostlist.Expand(list) }

// ReadHostfile reads a hostfile of Open MPI's, MPICH's, PBS's or LSF's.
func ReadHostfile(path string) ([]string, error) { return hostlist.ReadFile(path) }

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

// found is a job on this machine, or a site where one is. It may be both, if only part of the job is here.
type found struct {
	local *discover.Job
	site  *site
}

func find(ctx context.Context, target Target) (found, error) {
	id, tag, _ := strings.Cut(strings.TrimSpace(target.JobID), "/")
	digits, isLocal := strings.CutPrefix(id, "pid:")
	var result found
	var err error
	switch list, isHosts := strings.CutPrefix(id, hostsPrefix); {
	case target.PID != 0:
		return findAround(ctx, target.PID)
	case isLocal:
		pid, _ := strconv.Atoi(digits)
		if pid <= 0 {
			return result, fmt.Errorf("%q is not a job id; \"mpistuck jobs\" lists them", target.JobID)
		}
		result, err = findAround(ctx, pid)
	case isHosts:
		var hosts []string
		hosts, err = hostlist.Expand(list)
		result.site = siteOnHosts(hosts)
	case len(target.Hosts) > 0:
		result.site, err = findOnHosts(target.Hosts, id)
	case target.JobID == "":
		return findOnly(ctx, target)
	default:
		result, err = findByID(ctx, id)
	}
	if result.site != nil {
		result.site.tag = tag
	}
	return result, err
}

func findOnHosts(hosts []string, id string) (*site, error) {
	for _, host := range hosts {
		if err := hostlist.Check(host); err != nil {
			return nil, err
		}
	}
	s := siteOnHosts(hostlist.Unique(slices.Clone(hosts)))
	if id != "" {
		s.ID, id = id, scheduler.Unqualified(id)
		number, _, _ := strings.Cut(id, ".")
		s.Marks = []string{discover.Mark("slurm", id), discover.Mark("pbs", number), discover.Mark("lsf", id), discover.Mark("flux", strings.Replace(id, "ƒ", "f", 1))}
	}
	return s, nil
}

func findOnly(ctx context.Context, target Target) (found, error) {
	jobs, err := jobsOf(ctx, ownUIDs())
	switch {
	case len(jobs) > 1:
		return found{}, &SeveralJobsError{jobs}
	case len(jobs) == 1:
		target.JobID = jobs[0].ID
		return find(ctx, target)
	case err != nil:
		return found{}, err
	}
	return found{}, errors.New("you have no MPI job on this machine; name a job id, or try \"mpistuck demo\"")
}

// findByID falls back on the ranks that are here, for a node on which the scheduler cannot be asked.
func findByID(ctx context.Context, id string) (found, error) {
	s, failure := scheduledSite(ctx, scheduler.All, id, false)
	if _, several := errors.AsType[*SeveralJobsError](failure); s != nil || several {
		return found{site: s}, failure
	}
	table, err := scan(ctx, ownUIDs())
	jobs := slices.DeleteFunc(discover.Whole(table.Jobs()), func(j *discover.Job) bool {
		return j.ID != id && !slices.ContainsFunc(j.Marks, func(mark string) bool { return strings.HasSuffix(mark, ":"+id) })
	})
	switch err = cmp.Or(failure, err); {
	case len(jobs) > 1:
		return found{}, &SeveralJobsError{describe(jobs)}
	case len(jobs) == 1 && (failure == nil || jobs[0].Local):
		return found{local: jobs[0]}, nil
	case err != nil:
		return found{}, err
	}
	return found{}, fmt.Errorf("no job %q is running here; \"mpistuck jobs\" lists those that are, and a process id goes after --pid", id)
}

func describe(jobs []*discover.Job) []inspect.Job {
	var described []inspect.Job
	for _, job := range jobs {
		described = append(described, job.Job)
	}
	return described
}

func scanAround(ctx context.Context, pid int) (discover.Table, error) {
	return discover.Scan(ctx, func(t discover.Table, p *discover.Process) bool {
		named := t[pid]
		return named != nil && mayRead(p.UID) && (p.UID == named.UID || t.Descends(p.PID, pid))
	})
}

func findAround(ctx context.Context, pid int) (found, error) {
	table, err := scanAround(ctx, pid)
	if err != nil {
		return found{}, err
	}
	named := table[pid]
	if named == nil {
		return found{}, fmt.Errorf("there is no process %d on this machine; \"mpistuck jobs\" lists the running jobs", pid)
	}
	jobs := discover.Whole(table.Around(pid))
	switch launches := table.Launches(pid); {
	case len(jobs) > 1:
		return found{}, &SeveralJobsError{describe(jobs)}
	case len(jobs) == 1 && jobs[0].Local && (jobs[0].Launcher != "" || len(launches) == 0):
		return found{local: jobs[0]}, nil
	case len(jobs) == 1 && jobs[0].Launcher != "":
		return found{jobs[0], siteOfRanks(ctx, table, jobs[0])}, nil
	case len(launches) > 1:
		return found{}, &SeveralJobsError{describeLaunches(launches)}
	case len(launches) == 1:
		s, err := siteOfLaunch(ctx, table, launches[0])
		var unstarted *discover.Job
		if len(jobs) == 0 && err == nil {
			unstarted = table.Unstarted(launches[0])
		}
		if s != nil || err != nil || unstarted != nil {
			return found{unstarted, s}, err
		}
	}
	switch {
	case len(jobs) == 1:
		return found{local: jobs[0]}, nil
	case !mayRead(named.UID):
		return found{}, &ForeignJobError{fmt.Sprintf("process %d", pid), discover.UserName(named.UID)}
	}
	return found{}, fmt.Errorf("process %d (%s) is not an MPI or verbs program, and has none beneath it; \"mpistuck jobs\" lists the running jobs", pid, named.Name)
}

func describeLaunches(launches []*discover.Launch) []inspect.Job {
	var described []inspect.Job
	for _, launch := range launches {
		p := launch.Launcher
		described = append(described, inspect.Job{ID: discover.LocalID(p.PID), PID: p.PID, User: discover.UserName(p.UID), Launcher: p.Name})
	}
	return described
}

// siteOfMarks finds the scheduler's job that a process runs in.
func siteOfMarks(ctx context.Context, marks []string) *site {
	for _, mark := range marks {
		if _, id, _ := strings.Cut(mark, ":"); !strings.Contains(id, ".") {
			if s, _ := scheduledSite(ctx, scheduler.Own, id, true); s != nil {
				return s
			}
		}
	}
	return nil
}

// siteOfRanks finds the other nodes of a job that has ranks here. It is nil if nothing tells them.
func siteOfRanks(ctx context.Context, table discover.Table, job *discover.Job) *site {
	s := siteOfMarks(ctx, job.Marks)
	if launches := table.Launches(job.PID); s == nil && len(launches) == 1 && len(launches[0].Hosts) > 0 {
		s = siteOnHosts(hostlist.Unique(append(launches[0].Hosts, local.Hostname())))
		s.ID, s.PID = job.ID, job.PID
	}
	if s != nil {
		s.world = job.World
	}
	return s
}

// siteOfLaunch finds a job that has only its launcher here.
func siteOfLaunch(ctx context.Context, table discover.Table, launch *discover.Launch) (*site, error) {
	if len(launch.Sruns) > 0 {
		steps, err := scheduler.StepsOf(ctx, launch.Sruns)
		if len(steps) == 0 {
			return nil, cmp.Or(err, fmt.Errorf("process %d (%s) has started no step yet; try again once its job runs", launch.Launcher.PID, launch.Launcher.Name))
		}
		return scheduledSite(ctx, scheduler.All, steps[0], true)
	}
	if launch.World == "" { // it has started nothing elsewhere, unless through the scheduler
		return siteOfMarks(ctx, slices.DeleteFunc(table.Marks(launch.Launcher), func(mark string) bool { return strings.HasPrefix(mark, "slurm:") })), nil
	}
	if len(launch.Hosts) == 0 {
		return nil, nil
	}
	s := siteOnHosts(launch.Hosts)
	s.ID, s.PID, s.world = discover.LocalID(launch.Launcher.PID), launch.Launcher.PID, launch.World
	return s, nil
}
