package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"mpistuck/inspect"
	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/local"
)

// slurm asks the clusters that SLURM_CLUSTERS names, or with ownOnly the one that this machine is in.
type slurm struct{ ownOnly bool }

func (slurm) Name() string { return "slurm" }

// Installed passes over a distribution's package that nobody has configured. Its commands would
// search the DNS for a controller, and fail.
func (slurm) Installed() bool {
	path, err := exec.LookPath("squeue")
	configured := slices.ContainsFunc([]string{"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"}, func(file string) bool {
		_, err := os.Stat(file)
		return err == nil
	})
	named := cmp.Or(os.Getenv("SLURM_CONF"), os.Getenv("SLURM_CONF_SERVER"))
	return err == nil && named != os.DevNull && (named != "" || configured || path != "/usr/bin/squeue" && path != "/bin/squeue")
}

// slurmID is a job, a task of an array or a component of a heterogeneous job, and perhaps a step.
// From 26.05 a job may go by its SLUID. A cluster's name may come first, as in "beta:48213.0".
var slurmID = regexp.MustCompile(`^(?:(` + clusterName + `):)?([1-9]\d{0,8}(?:_\d{1,9}|\+\d{1,3})?|[sS][0-9A-Za-z]{13})(?:\.(\d{1,10}|batch))?$`)

func (slurm) Accepts(id string) bool { return slurmID.MatchString(id) }

// allocation is a job with its components, of which only a heterogeneous job has several. It is the
// Route to its nodes.
type allocation struct {
	cluster
	site       func() siteConfig
	number     string // the plain id, by which srun knows it
	uid, gid   int
	components []component
	batchHost  string
	hetero     bool
}

type component struct {
	number string
	hosts  []string
}

func (s slurm) List(ctx context.Context, user string) ([]*Job, error) {
	return s.jobs(ctx, s.clusters(), "--states=running", "--user="+user)
}

func (s slurm) jobs(ctx context.Context, on cluster, which ...string) ([]*Job, error) {
	const format = "--Format=JobID:|,JobArrayID:|,UserID:|,GroupID:|,UserName:|,State:|,Reason:|,NumTasks:|,NodeList:|,BatchHost:|,Cluster:|,Name:"
	output, err := on.ask(ctx, append([]string{"squeue", "--noheader", "--all", format}, which...)...)
	return s.parse(output, on), unlessSays(err, "invalid job id")
}

func (s slurm) parse(output string, asked cluster) []*Job {
	var jobs []*Job
	table := rows(output, 12)
	slices.SortStableFunc(table, func(a, b []string) int {
		return cmp.Or(strings.Compare(a[10], b[10]), len(a[0])-len(b[0]), strings.Compare(a[0], b[0]))
	})
	for _, row := range table {
		hosts, err := hostlist.Expand(row[8])
		uid, errUID := strconv.Atoi(row[2])
		if err != nil || errUID != nil || !s.Accepts(row[0]) {
			continue // part of a name with a line break in it
		}
		id, _, hetero := strings.Cut(row[1], "+")
		on := asked
		if asked != "" && s.Accepts(row[10]+":1") {
			on = cluster(row[10])
		}
		if id = on.qualify(id); len(jobs) == 0 || !hetero || jobs[len(jobs)-1].ID != id {
			gid, _ := strconv.Atoi(row[3])
			jobs = append(jobs, s.newJob(id, row, &allocation{cluster: on, site: sync.OnceValue(on.config), number: row[0], uid: uid, gid: gid, batchHost: row[9], hetero: hetero}))
		}
		job := jobs[len(jobs)-1]
		a := job.Route.(*allocation)
		a.components = append(a.components, component{row[0], hosts})
		job.Size, job.Hosts = job.Size+count(row[7]), hostlist.Unique(append(job.Hosts, hosts...))
		job.Marks = append(job.Marks, discover.Mark(s.Name(), row[0]))
	}
	return jobs
}

func (s slurm) newJob(id string, row []string, a *allocation) *Job {
	job := &Job{Job: inspect.Job{ID: id, User: row[4], Program: row[11], Launcher: s.Name()}, UID: a.uid, State: row[5], Route: a, Down: a.down, Layout: a.layout}
	switch job.State {
	case "RUNNING", "RESIZING", "SIGNALING", "STOPPED":
	case "SUSPENDED":
		job.Phase = Suspended
	case "PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT":
		if job.Phase = Pending; row[6] != "None" {
			job.State += ", " + row[6]
		}
	default:
		job.Phase = Finished
	}
	return job
}

func (s slurm) Find(ctx context.Context, id string) ([]*Job, error) {
	parts := slurmID.FindStringSubmatch(id)
	if parts == nil {
		return nil, nil
	}
	name, _, _ := strings.Cut(parts[2], "+")
	jobs, err := s.jobs(ctx, cmp.Or(cluster(parts[1]), s.clusters()), "--states=all", "--jobs="+name)
	if len(jobs) == 1 {
		if a := jobs[0].Route.(*allocation); a.hetero && Unqualified(jobs[0].ID) != name { // a component, by its own number
			jobs, err = s.jobs(ctx, a.cluster, "--states=all", "--jobs="+Unqualified(jobs[0].ID))
		}
	}
	for _, job := range jobs {
		if parts[3] != "" && job.Phase == Running && err == nil {
			err = job.Route.(*allocation).narrow(ctx, job, parts[3])
		}
	}
	return jobs, err
}

// Unqualified returns a job's id without the name of its cluster.
func Unqualified(id string) string { return id[strings.IndexByte(id, ':')+1:] }

// step is a running step.
type step struct {
	job, number string // the job of an array task is written as 123_4
	hosts       []string
	srun        string // as "host:pid"
}

var stepLine = regexp.MustCompile(`^StepId=(\d+(?:_\d+)?)\.(\w+) .*? NodeList=(\S+) .* SrunHost:Pid=(\S+)`)

// listSteps asks about one job, or with none about all.
func (c cluster) listSteps(ctx context.Context, job ...string) ([]step, error) {
	output, err := c.ask(ctx, append([]string{"scontrol", "--oneliner", "show", "step"}, job...)...)
	var steps []step
	for line := range strings.Lines(output) {
		if found := stepLine.FindStringSubmatch(line); found != nil && !strings.Contains(line, " Name="+stepName) {
			hosts, _ := hostlist.Expand(found[3])
			steps = append(steps, step{found[1], found[2], hosts, found[4]})
		}
	}
	return steps, unlessSays(err, "not found")
}

// narrow makes a job stand for one of its steps. mpirun starts the first node's ranks itself, and
// only the others' in a step, so that node stays.
func (a *allocation) narrow(ctx context.Context, job *Job, number string) error {
	steps, err := a.listSteps(ctx, a.number)
	hosts := map[string]bool{a.batchHost: true}
	var running []string
	job.Marks = nil
	for _, step := range steps {
		if step.job != Unqualified(job.ID) && !slices.ContainsFunc(a.components, func(c component) bool { return c.number == step.job }) {
			continue
		}
		if running = append(running, job.ID+"."+step.number); step.number == number {
			job.Marks = append(job.Marks, discover.Mark("slurm", step.job+"."+number), discover.Mark("slurm", a.number+"."+number))
			srunHost, _, _ := strings.Cut(step.srun, ":")
			for _, host := range append(step.hosts, srunHost) {
				hosts[host] = true
			}
		}
	}
	if err == nil && job.Marks == nil {
		err = fmt.Errorf("job %s has no running step %s; its steps are: %s", job.ID, number, cmp.Or(strings.Join(hostlist.Unique(running), ", "), "none"))
	}
	if job.ID += "." + number; number != "batch" {
		job.Hosts = slices.DeleteFunc(job.Hosts, func(host string) bool { return !hosts[host] })
	}
	return err
}

// StepsOf returns the ids of the Slurm steps that some srun processes of this machine have started.
func StepsOf(ctx context.Context, sruns []int) ([]string, error) {
	steps, err := slurm{}.clusters().listSteps(ctx)
	var ids []string
	for _, step := range steps {
		host, pid, _ := strings.Cut(step.srun, ":")
		short, _, _ := strings.Cut(host, ".")
		if n, _ := strconv.Atoi(pid); short == local.Hostname() && slices.Contains(sruns, n) {
			ids, sruns = append(ids, step.job+"."+step.number), slices.DeleteFunc(slices.Clone(sruns), func(other int) bool { return other == n })
		}
	}
	return ids, err
}

func (a *allocation) hosts() []string {
	var hosts []string
	for _, c := range a.components {
		hosts = append(hosts, c.hosts...)
	}
	return hosts
}

func (a *allocation) down(ctx context.Context) map[string]string {
	output, _ := a.ask(ctx, "sinfo", "--noheader", "--all", "--Node", "--dead", "--format=%N|%T", "--nodes="+hostlist.Compress(a.hosts()))
	down := map[string]string{}
	for _, row := range rows(output, 2) {
		down[row[0]] = "Slurm says that it does not respond (" + row[1] + ")"
	}
	return down
}

var layoutLine = regexp.MustCompile(`(?m)^\s*Node \d+ \((\S+)\), \d+ task\(s\): ([\d ]+)`)

// layout works for a job that srun started, whose World is its step. The tasks of a heterogeneous
// step are numbered by component there, so it is of no use for one. sattach knows no other cluster.
func (a *allocation) layout(ctx context.Context, world string) map[string]inspect.RankSet {
	if a.hetero || a.cluster != "" || !strings.HasPrefix(world, a.number+".") || !slurmID.MatchString(world) {
		return nil
	}
	output, _ := a.ask(ctx, "sattach", "--layout", world)
	placed := map[string]inspect.RankSet{}
	for _, found := range layoutLine.FindAllStringSubmatch(output, -1) {
		placed[found[1]], _ = inspect.ParseRankSet(strings.Join(strings.Fields(found[2]), ","))
	}
	return placed
}
