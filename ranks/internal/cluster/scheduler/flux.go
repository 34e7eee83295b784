package scheduler

import (
	"context"
	"os"
	"regexp"
	"strings"

	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/node/discover"
)

type flux struct{}

func (flux) Name() string { return "flux" }

// Installed asks for an instance too, since a Kubernetes tool is also called flux.
func (flux) Installed() bool {
	_, err := os.Stat("/run/flux/local")
	return onPath("flux") && (os.Getenv("FLUX_URI") != "" || err == nil)
}

// Flux's decimal ids are far longer than any other scheduler's.
var fluxID = regexp.MustCompile(`^([fƒ][1-9A-HJ-NP-Za-km-z]{1,11}|\d{10,20}|0x[0-9a-f]{1,16}|([0-9a-f]{4}\.){3}[0-9a-f]{4})$`)

func (flux) Accepts(id string) bool { return fluxID.MatchString(id) }

func (f flux) List(ctx context.Context, user string) ([]*Job, error) {
	return f.jobs(ctx, "--filter=running", "--user="+user)
}

func (f flux) Find(ctx context.Context, id string) ([]*Job, error) {
	jobs, err := f.jobs(ctx, id)
	return jobs, unlessSays(err, "unknown")
}

func (f flux) jobs(ctx context.Context, which ...string) ([]*Job, error) {
	output, err := query(ctx, nil, append([]string{"flux", "jobs", "-n", "--format={id.f58}|{username}|{state}|{ntasks}|{nodelist}|{name}"}, which...)...)
	return f.parse(output), err
}

func (f flux) parse(output string) []*Job {
	var jobs []*Job
	for _, row := range rows(output, 6) {
		id := strings.Replace(row[0], "ƒ", "f", 1)
		hosts, err := hostlist.Expand(row[4])
		if err != nil || !f.Accepts(id) {
			continue
		}
		job := newJob(f, id, row[1], row[5])
		job.State, job.Size, job.Hosts, job.Marks = row[2], count(row[3]), hosts, []string{discover.Mark(f.Name(), id)}
		switch job.State {
		case "RUN", "CLEANUP":
		case "INACTIVE":
			job.Phase = Finished
		default:
			job.Phase = Pending
		}
		jobs = append(jobs, job)
	}
	return jobs
}
