package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/cluster/fleet"
	"mpistuck/ranks/internal/cluster/route"
	"mpistuck/ranks/internal/cluster/scheduler"
	"mpistuck/ranks/internal/node/discover"
)

// site is where to look for a job on other nodes, and how to know it there.
type site struct {
	scheduler.Job
	running func(context.Context) bool // nil without a scheduler
	// The job must have one of Marks, and this World or tag, where those are set.
	world, tag string
}

// hostsPrefix begins the id of a job that is known only by its hosts.
const hostsPrefix = "ssh:"

func siteOnHosts(hosts []string) *site {
	return &site{Job: scheduler.Job{Job: inspect.Job{ID: hostsPrefix + hostlist.Compress(hosts)}, Hosts: hosts, Route: route.SSH{}}}
}

// scheduledSite asks each scheduler that could know the id. With exact, the id is a number that the
// job's processes carry, which names one task of an array and not all. It returns nil for an
// unknown job.
func scheduledSite(ctx context.Context, among []scheduler.Scheduler, id string, exact bool) (*site, error) {
	var failure error
	for _, s := range among {
		if !s.Accepts(id) || !s.Installed() {
			continue
		}
		jobs, err := s.Find(ctx, id)
		if exact {
			jobs = slices.DeleteFunc(jobs, func(j *scheduler.Job) bool { return !slices.Contains(j.Marks, discover.Mark(s.Name(), id)) })
		}
		if len(jobs) > 0 && (err == nil || exact) {
			return siteOf(s, id, jobs)
		}
		failure = cmp.Or(failure, err)
	}
	return nil, failure
}

func siteOf(s scheduler.Scheduler, id string, jobs []*scheduler.Job) (*site, error) {
	slices.SortStableFunc(jobs, func(a, b *scheduler.Job) int { return int(a.Phase - b.Phase) })
	job := jobs[0]
	switch {
	case job.Phase == scheduler.Pending:
		return nil, fmt.Errorf("job %s has not started (%s); try again once it runs", id, job.State)
	case job.Phase == scheduler.Finished:
		return nil, fmt.Errorf("job %s has finished (%s); \"mpistuck run --record\" keeps a record of the next one", id, job.State)
	case !mayRead(job.UID):
		return nil, &ForeignJobError{"job " + id, job.User}
	case job.Phase == scheduler.Suspended:
		return nil, fmt.Errorf("job %s is suspended, which is why it makes no progress; it goes on when the scheduler resumes it", id)
	case len(jobs) > 1 && jobs[1].Phase == scheduler.Running:
		return nil, &SeveralJobsError{describeScheduled(jobs)}
	case len(job.Hosts) == 0:
		return nil, fmt.Errorf("the scheduler names no node for job %s; name them with --hosts", id)
	}
	running := func(ctx context.Context) bool {
		whole, _, _ := strings.Cut(job.ID, ".")
		now, err := s.Find(ctx, whole)
		return err != nil || slices.ContainsFunc(now, func(j *scheduler.Job) bool { return j.Phase == scheduler.Running || j.Phase == scheduler.Suspended })
	}
	return &site{Job: *job, running: running}, nil
}

func describeScheduled(jobs []*scheduler.Job) []inspect.Job {
	var described []inspect.Job
	for _, job := range jobs {
		if job.Phase == scheduler.Running {
			described = append(described, job.Job)
		}
	}
	return described
}

// connectByRoute starts the agents, and has them take up the one job that is meant.
func (s *site) connectByRoute(ctx context.Context, target Target) (reach, error) {
	options := fleet.Options{
		Route: s.Route, Hosts: s.Hosts, Timing: fleet.Patient,
		Running: s.running, Layout: s.Layout, Progress: target.Progress, Notice: target.Notice,
	}
	if s.Down != nil {
		options.Down = s.Down(ctx)
	}
	agents := fleet.Start(options)
	survey := func(await func(context.Context)) (agent.Part, error) {
		await(ctx)
		parts, missing := agents.Survey(ctx)
		return s.choose(s.worlds(parts), len(parts), missing)
	}
	var chosen agent.Part
	var err error
	// Where only hosts are named, those that answer first cannot tell whether the others run another job.
	early := target.Early && (s.world != "" || s.tag != "" || len(s.Marks) > 0)
	if early {
		chosen, err = survey(agents.AwaitSome)
	}
	if !early || err != nil {
		chosen, err = survey(agents.AwaitAll)
	}
	if err = cmp.Or(ctx.Err(), err); err != nil {
		agents.Close()
		return nil, err
	}
	agents.Watch(chosen.World, chosen.Job)
	return agents, nil
}

// worlds joins the parts of each job. That of its lowest rank describes it.
func (s *site) worlds(parts map[string][]agent.Part) []agent.Part {
	var all, worlds []agent.Part
	for _, host := range s.Hosts {
		all = append(all, slices.DeleteFunc(parts[host], func(p agent.Part) bool { return len(p.Ranks) == 0 })...)
	}
	slices.SortStableFunc(all, func(a, b agent.Part) int { return a.Ranks[0].First - b.Ranks[0].First })
	index := map[string]int{}
	for _, part := range all {
		at, known := index[part.World]
		if !known {
			at, index[part.World], worlds = len(worlds), len(worlds), append(worlds, part)
		}
		w := &worlds[at]
		w.Size, w.Marks = max(w.Size, part.Size), hostlist.Unique(slices.Concat(w.Marks, part.Marks))
	}
	return worlds
}

func (s *site) fits(w agent.Part) bool {
	switch {
	case s.world != "":
		return w.World == s.world
	case s.tag != "" && tagOf(w.World) != s.tag:
		return false
	}
	return len(s.Marks) == 0 || slices.ContainsFunc(w.Marks, func(mark string) bool { return slices.Contains(s.Marks, mark) })
}

func (s *site) choose(worlds []agent.Part, answered int, missing []inspect.Unreachable) (agent.Part, error) {
	worlds = slices.DeleteFunc(worlds, func(w agent.Part) bool { return !s.fits(w) })
	// A script that drives a job may well load MPI itself.
	if slices.ContainsFunc(worlds, func(w agent.Part) bool { return w.Launcher != "" }) {
		worlds = slices.DeleteFunc(worlds, func(w agent.Part) bool { return w.Launcher == "" })
	}
	switch {
	case len(worlds) == 1:
		if worlds[0].ID, worlds[0].PID = s.ID, s.PID; s.tag != "" {
			worlds[0].ID += "/" + s.tag
		}
		return worlds[0], nil
	case len(worlds) > 1:
		return agent.Part{}, &SeveralJobsError{s.name(worlds)}
	case answered == 0:
		return agent.Part{}, &routeError{s.Route.Name(), missing}
	}
	what := "job " + s.ID + " runs no MPI program now; it may be between two, or not have reached one yet"
	if hosts, only := strings.CutPrefix(s.ID, hostsPrefix); only {
		what = "you have no such MPI job on " + hosts
	}
	if len(missing) > 0 {
		what += "\nthese nodes did not answer:" + listMissing(missing)
	}
	return agent.Part{}, errors.New(what)
}

// listMissing writes a line for each reason.
func listMissing(missing []inspect.Unreachable) string {
	const most = 5
	var reasons []string
	hosts := map[string][]string{}
	for _, node := range missing {
		reasons, hosts[node.Why] = append(reasons, node.Why), append(hosts[node.Why], node.Host)
	}
	var text strings.Builder
	for i, why := range hostlist.Unique(reasons) {
		if i == most {
			return text.String() + "\nand more"
		}
		fmt.Fprintf(&text, "\n%s: %s", hostlist.Compress(hosts[why]), why)
	}
	return text.String()
}

// name gives each of several jobs an id by which it can be attached to: its Slurm step if that is
// its own, or else the site's id with a tag.
func (s *site) name(worlds []agent.Part) []inspect.Job {
	stepOf := func(w agent.Part) string {
		for _, mark := range w.Marks {
			if job, step, _ := strings.Cut(mark, "."); slices.Contains(s.Marks, job) && step != "" && step != "batch" {
				return step
			}
		}
		return ""
	}
	sharers := map[string]int{}
	for _, w := range worlds {
		sharers[stepOf(w)]++
	}
	jobs := make([]inspect.Job, len(worlds))
	for i, w := range worlds {
		jobs[i] = w.Job
		jobs[i].ID, jobs[i].PID = s.ID+"/"+tagOf(w.World), 0
		if step := stepOf(w); step != "" && sharers[step] == 1 {
			jobs[i].ID = s.ID + "." + step
		}
	}
	slices.SortFunc(jobs, func(a, b inspect.Job) int { return cmp.Or(len(a.ID)-len(b.ID), strings.Compare(a.ID, b.ID)) })
	return jobs
}

func tagOf(world string) string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(world))
	return strconv.FormatUint(uint64(hash.Sum32()), 36)
}
