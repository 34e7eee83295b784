package scheduler

import (
	"context"
	"regexp"
	"strings"

	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/node/discover"
)

type lsf struct{}

func (lsf) Name() string    { return "lsf" }
func (lsf) Installed() bool { return onPath("bjobs") }

var lsfID = regexp.MustCompile(`^\d+(\[\d+\])?$`)

func (lsf) Accepts(id string) bool { return lsfID.MatchString(id) }

func (l lsf) List(ctx context.Context, user string) ([]*Job, error) {
	return l.jobs(ctx, "-r", "-u", user)
}

func (l lsf) Find(ctx context.Context, id string) ([]*Job, error) { return l.jobs(ctx, id) }

func (l lsf) jobs(ctx context.Context, which ...string) ([]*Job, error) {
	output, err := query(ctx, nil, append([]string{"bjobs", "-noheader", "-o", "jobid jobindex user stat exec_host job_name delimiter='|'"}, which...)...)
	return l.parse(output), unlessSays(err, "is not found", "job found")
}

func (l lsf) parse(output string) []*Job {
	var jobs []*Job
	for _, row := range rows(output, 6) {
		id := row[0]
		if count(row[1]) > 0 {
			id += "[" + row[1] + "]"
		}
		if !l.Accepts(id) || row[3] == "" {
			continue
		}
		job := newJob(l, id, row[2], row[5])
		job.State, job.Marks = row[3], []string{discover.Mark(l.Name(), id)}
		job.Hosts, job.Size = lsfHosts(row[4])
		switch job.State {
		case "PEND", "PSUSP", "WAIT", "PROV":
			job.Phase = Pending
		case "DONE", "EXIT":
			job.Phase = Finished
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// lsfHosts reads a list like "4*n1:n2:n2".
func lsfHosts(list string) (hosts []string, slots int) {
	for host := range strings.SplitSeq(list, ":") {
		times := "1"
		if before, after, repeated := strings.Cut(host, "*"); repeated {
			times, host = before, after
		}
		if hostlist.Check(host) == nil {
			hosts, slots = append(hosts, host), slots+count(times)
		}
	}
	return hostlist.Unique(hosts), slots
}
