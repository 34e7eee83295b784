package scheduler

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/node/discover"
)

// pbs is PBS Professional, OpenPBS or Torque.
type pbs struct{}

func (pbs) Name() string { return "pbs" }

// Installed asks for more than qstat, which Grid Engine and Slurm's wrappers have too.
func (pbs) Installed() bool { return onPath("qstat", "qselect", "pbsnodes") }

var pbsID = regexp.MustCompile(`^\d+(\[\d*\])?(\.[a-zA-Z][\w.-]*)?(@\w[\w.-]*)?$`)

func (pbs) Accepts(id string) bool { return pbsID.MatchString(id) }

func (p pbs) List(ctx context.Context, user string) ([]*Job, error) {
	output, err := query(ctx, nil, "qselect", "-u", user)
	ids := slices.DeleteFunc(strings.Fields(output), func(id string) bool { return !p.Accepts(id) })
	if len(ids) == 0 {
		return nil, err
	}
	jobs, err := p.status(ctx, ids...)
	return slices.DeleteFunc(jobs, func(j *Job) bool { return j.Phase != Running }), unlessSays(err, "unknown job", "has finished")
}

func (p pbs) Find(ctx context.Context, id string) ([]*Job, error) {
	jobs, err := p.status(ctx, id)
	if err != nil && unlessSays(err, "has finished") == nil {
		job := newJob(p, id, "", "")
		job.Phase, job.State = Finished, "F"
		return []*Job{job}, nil
	}
	return jobs, unlessSays(err, "unknown job")
}

func (p pbs) status(ctx context.Context, ids ...string) ([]*Job, error) {
	output, err := query(ctx, nil, append([]string{"qstat", "-f", "-t"}, ids...)...)
	return p.parse(output), err
}

// parse reads "Job Id:" lines, each followed by attributes. A long value goes on after a tab.
func (p pbs) parse(output string) []*Job {
	var records []map[string]string
	for line := range strings.Lines(strings.ReplaceAll(output, "\n\t", "")) {
		if id, begins := strings.CutPrefix(line, "Job Id:"); begins {
			records = append(records, map[string]string{"id": strings.TrimSpace(id)})
		} else if name, value, found := strings.Cut(strings.TrimSpace(line), " = "); found && len(records) > 0 {
			last := records[len(records)-1]
			last[name] = cmp.Or(last[name], value)
		}
	}
	var jobs []*Job
	for _, record := range records {
		// An array as a whole runs nowhere.
		if p.Accepts(record["id"]) && !strings.Contains(record["id"], "[]") {
			jobs = append(jobs, p.job(record))
		}
	}
	return jobs
}

func (p pbs) job(record map[string]string) *Job {
	owner, _, _ := strings.Cut(record["Job_Owner"], "@")
	number, _, _ := strings.Cut(record["id"], ".")
	job := newJob(p, record["id"], cmp.Or(record["euser"], owner), record["Job_Name"])
	job.State, job.Marks = record["job_state"], []string{discover.Mark(p.Name(), number)}
	job.Size = count(cmp.Or(record["Resource_List.mpiprocs"], record["Resource_List.ncpus"]))
	for chunk := range strings.SplitSeq(record["exec_host"], "+") { // like n1/0*4+n2/0-3
		if host, _, _ := strings.Cut(chunk, "/"); hostlist.Check(host) == nil {
			job.Hosts = append(job.Hosts, host)
		}
	}
	switch job.Hosts = hostlist.Unique(job.Hosts); job.State {
	case "R", "E", "S", "U":
	case "F", "C", "X", "M":
		job.Phase = Finished
	default:
		job.Phase = Pending
	}
	return job
}
