package discover

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
)

// slurmShepherd is the parent of every task and batch script that Slurm starts.
const slurmShepherd = "slurmstepd"

// Mark names a job or step of a scheduler, such as "slurm:48213.0".
func Mark(scheduler, id string) string { return scheduler + ":" + id }

// task returns the process above p that Slurm started. Only its variables tell the node and step:
// launchers copy those of their own node to all ranks.
func (t Table) task(p *Process) *Process {
	for _, above := range t.Lineage(p.PID) {
		if parent := t[above.Parent]; parent != nil && parent.Name == slurmShepherd || parent == nil && above.Env["SLURMD_NODENAME"] != "" {
			return above
		}
	}
	return &Process{}
}

// Marks returns the jobs and steps that a process runs in.
func (t Table) Marks(p *Process) []string {
	var marks []string
	if env := t.task(p).Env; env["SLURM_JOB_ID"] != "" {
		marks = append(marks, Mark("slurm", env["SLURM_JOB_ID"]+"."+cmp.Or(env["SLURM_STEP_ID"], "batch")))
	}
	// Flux nests jobs, so the ancestors count too.
	for _, above := range t.Lineage(p.PID) {
		lsf := above.Env["LSB_JOBID"]
		if index := above.Env["LSB_JOBINDEX"]; lsf != "" && index != "" && index != "0" {
			lsf += "[" + index + "]"
		}
		pbs, _, _ := strings.Cut(above.Env["PBS_JOBID"], ".")
		flux := strings.Replace(above.Env["FLUX_JOB_ID"], "ƒ", "f", 1)
		for _, mark := range []string{Mark("flux", flux), Mark("slurm", above.Env["SLURM_JOB_ID"]), Mark("pbs", pbs), Mark("lsf", lsf)} {
			if !strings.HasSuffix(mark, ":") && !slices.Contains(marks, mark) {
				marks = append(marks, mark)
			}
		}
	}
	return marks
}

// place fills in where a job runs.
func (t Table) place(job *Job) {
	nodes := map[string]bool{}
	for _, p := range job.Members {
		if len(job.Marks) == 0 {
			job.Marks = t.Marks(p)
		}
		if node := t.task(p).Env["SLURMD_NODENAME"]; node != "" {
			nodes[node] = true
		}
	}
	job.Local = job.Local && len(nodes) <= 1 // one machine may emulate several
	if job.Local {
		job.Expected = inspect.RankSet{{First: 0, Last: job.Size - 1}}
	}
}

func (t Table) world(l launch) string {
	env := l.first.Env
	if l.variable == torchRank && t.step(l) == "" && env["MASTER_PORT"] != "" {
		return env["MASTER_ADDR"] + ":" + env["MASTER_PORT"]
	}
	if world := cmp.Or(t.step(l), env["PMIX_NAMESPACE"], env["PALS_APID"]); world != "" {
		return world
	}
	if proxy := t[l.first.Parent]; proxy != nil && hydraWorld(proxy.Args) != "" {
		return hydraWorld(proxy.Args)
	}
	if step := t.task(l.first).Env; env["FLUX_JOB_ID"] == "" && step["SLURM_STEP_ID"] != "" {
		return "under " + step["SLURM_JOB_ID"] + "." + step["SLURM_STEP_ID"]
	}
	size, _ := number(env, sizeVariables...)
	return cmp.Or(env["FLUX_JOB_ID"], env["PBS_JOBID"]+env["LSB_JOBID"]+" of "+strconv.Itoa(size))
}

// hydraWorld is the address at which all of a job's proxies reach their mpiexec.
func hydraWorld(args []string) string {
	port := optionValue(args, "--control-port")
	if group := optionValue(args, "--pgid"); port != "" && group != "" && group != "0" {
		return port + " spawned " + group
	}
	return port
}

func optionValue(args []string, name string) string {
	if at := slices.Index(args, name); at >= 0 && at+1 < len(args) {
		return args[at+1]
	}
	return ""
}

func localWorld(pid int) string {
	host, _ := os.Hostname()
	return LocalID(pid) + " on " + host
}

// expected works out which ranks were started here, of which some may be dead or unreadable. srun
// says so. Other launchers give only their number, and place them at even distances.
func (t Table) expected(job *Job) inspect.RankSet {
	all := inspect.RankSet{{First: 0, Last: job.Size - 1}}
	var listed inspect.RankSet
	byPlace, count := map[int]int{}, 0
	for rank, p := range job.Members {
		l, _ := t.launchOf(p)
		if tasks, err := inspect.ParseRankSet(l.first.Env["SLURM_GTIDS"]); err == nil && t.step(l) != "" && !listed.Contains(rank) && tasks.Contains(rank) {
			listed = listed.Union(tasks)
		}
		if place, known := number(l.first.Env, localRankVariables...); known {
			byPlace[place] = rank
			count, _ = number(l.first.Env, localSizeVariables...)
		}
	}
	switch {
	case job.Size == 0:
		return nil
	case job.Local:
		return all
	case listed == nil:
		listed = evenlySpaced(byPlace, count)
	}
	if len(listed.Without(all)) > 0 {
		return nil
	}
	return listed
}

// evenlySpaced continues the ranks of the known places to all places, if they lie on one line.
func evenlySpaced(byPlace map[int]int, count int) inspect.RankSet {
	places := slices.Sorted(maps.Keys(byPlace))
	if len(places) < 2 || count <= places[len(places)-1] {
		return nil
	}
	stride := (byPlace[places[1]] - byPlace[places[0]]) / (places[1] - places[0])
	ranks := make([]int, count)
	for place := range ranks {
		ranks[place] = byPlace[places[0]] + (place-places[0])*stride
		if known, seen := byPlace[place]; seen && known != ranks[place] {
			return nil
		}
	}
	return inspect.NewRankSet(ranks...)
}

// Namespaces tells apart the hosts that one kernel emulates.
func Namespaces(pid int) string {
	network, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/net")
	name, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/uts")
	return network + name
}

// Parts returns this node's share of each job, one for each World. Where a machine emulates several
// nodes, slurmNode, or else this process's namespaces, say which one is meant.
func (t Table) Parts(slurmNode string) []*Job {
	own := maps.Clone(t)
	maps.DeleteFunc(own, func(_ int, p *Process) bool {
		node := t.task(p).Env["SLURMD_NODENAME"]
		return slurmNode != "" && node != "" && node != slurmNode
	})
	jobs, here := own.Jobs(), Namespaces(os.Getpid())
	near := map[string]bool{}
	for _, job := range jobs {
		near[job.World] = near[job.World] || Namespaces(job.PID) == here
	}
	return Join(slices.DeleteFunc(jobs, func(job *Job) bool { return near[job.World] && Namespaces(job.PID) != here }))
}

// Join makes one job of those with the same World, which a launcher gives when it takes one machine
// for several hosts. Jobs that share a rank only seem to be the same.
func Join(jobs []*Job) []*Job {
	var joined []*Job
	for _, job := range jobs {
		at := slices.IndexFunc(joined, func(other *Job) bool { return other.World == job.World })
		if at < 0 {
			joined = append(joined, job)
			continue
		}
		first := joined[at]
		if slices.ContainsFunc(slices.Collect(maps.Keys(job.Members)), func(rank int) bool { return first.Members[rank] != nil }) {
			job.World = localWorld(job.PID)
			joined = append(joined, job)
			continue
		}
		maps.Copy(first.Members, job.Members)
		maps.Copy(first.Starts, job.Starts)
		first.Expected = first.Expected.Union(job.Expected)
	}
	return joined
}
