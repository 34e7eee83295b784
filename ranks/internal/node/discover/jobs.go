// Package discover finds the MPI jobs on this machine, and the process of each rank.
package discover

import (
	"cmp"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"

	"mpistuck/inspect"
)

// Job is the part of a job that is on this machine.
type Job struct {
	inspect.Job
	UID int
	// World names the job in the same way on all its nodes.
	World string
	// Marks are the scheduler's jobs and steps that it runs in. See Mark.
	Marks   []string
	Members map[int]*Process // by rank
	Starts  map[int]Start    // by rank, where a launcher is known to have started it
	// Expected are the ranks that were started on this machine, as far as that is known.
	Expected inspect.RankSet
	// Local is set if all its ranks were started on this machine.
	Local bool
	// Plain is set for a verbs program that is not MPI.
	Plain bool
}

// LocalID is the id of a job that no scheduler has numbered.
func LocalID(pid int) string { return "pid:" + strconv.Itoa(pid) }

// Jobs groups the processes into jobs, oldest first.
func (t Table) Jobs() []*Job {
	type key struct{ id, namespace string }
	launched := map[key]*Job{}
	var jobs []*Job
	var loose []*Process
	for _, p := range t.inOrder() {
		l, isRank := t.launchOf(p)
		switch {
		case p.PID == os.Getpid():
		case isRank && (l.variable != "SLURM_PROCID" || t.step(l) != "" && (p.UsesMPI || p.UsesVerbs || p.usesTorch)):
			k := key{cmp.Or(t.step(l), LocalID(t.launcherOf(l).PID)), l.first.Env["PMIX_NAMESPACE"]}
			if proxy := t[l.first.Parent]; proxy != nil {
				k.namespace += optionValue(proxy.Args, "--pgid") // Hydra's number for a spawned world
			}
			if launched[k] == nil {
				launched[k] = t.newJob(k.id, l)
				jobs = append(jobs, launched[k])
			}
			launched[k].offer(l.rank, p)
			t.noteStart(launched[k], l, p)
		case p.UsesMPI || p.UsesVerbs:
			loose = append(loose, p)
		}
	}
	// A lone process may only have inherited RANK from a shell.
	jobs = slices.DeleteFunc(jobs, func(job *Job) bool {
		for _, p := range job.Members {
			if l, _ := t.launchOf(p); l.variable != torchRank || len(job.Members) > 1 || p.usesTorch {
				return false
			} else if p.UsesMPI || p.UsesVerbs {
				loose = append(loose, p)
			}
		}
		return true
	})
	for _, job := range jobs {
		job.Expected = t.expected(job)
		t.adoptSilent(job)
	}
	jobs = append(jobs, t.looseJobs(loose, jobs)...)
	for _, job := range jobs {
		job.describe()
		t.place(job)
	}
	return jobs
}

// inOrder puts every process after its ancestors.
func (t Table) inOrder() []*Process {
	return slices.SortedFunc(maps.Values(t), func(a, b *Process) int {
		return cmp.Or(cmp.Compare(a.Started, b.Started), a.PID-b.PID)
	})
}

func (t Table) newJob(id string, l launch) *Job {
	env, launcher := l.first.Env, t.launcherOf(l)
	job := &Job{Job: inspect.Job{ID: id, Launcher: launcher.Name, PID: launcher.PID}, World: t.world(l), Members: map[int]*Process{}}
	job.Size, job.Starts = t.sizeOf(l), map[int]Start{}
	if t.step(l) != "" {
		job.Launcher = "srun"
	}
	local, known := number(env, localSizeVariables...)
	job.Local = known && local == job.Size
	return job
}

// offer keeps the best process for a rank. Wrapper scripts and the rank's own children carry its
// variables too. The best is the first that maps MPI or, if that is linked statically, the busiest.
// Only a look inside tells which has joined the job.
func (j *Job) offer(rank int, p *Process) {
	current := j.Members[rank]
	if current == nil || !current.UsesMPI && (!current.usesTorch || p.UsesMPI) && (p.usesTorch || p.UsesMPI || p.Opaque || p.UsesVerbs || !current.Opaque && !current.UsesVerbs && p.CPU >= current.CPU) {
		j.Members[rank] = p
	}
}

// adoptSilent gives the vacant ranks to siblings of ranks whose own variables cannot be read.
// Launchers start ranks in order.
func (t Table) adoptSilent(job *Job) {
	parents := map[int]bool{}
	for _, p := range job.Members {
		if l, _ := t.launchOf(p); l.first != nil {
			parents[l.first.Parent] = true
		}
	}
	var silent []*Process
	for _, p := range t.inOrder() {
		if parents[p.Parent] && (p.Opaque || p.Zombie) {
			silent = append(silent, p)
		}
	}
	vacant := job.Expected.Without(inspect.NewRankSet(slices.Collect(maps.Keys(job.Members))...))
	if len(silent) != vacant.Len() {
		return
	}
	for rank := range vacant.All() {
		job.Members[rank], silent = silent[0], silent[1:]
	}
}

// looseJobs makes jobs of the MPI and verbs programs that no launcher started: each with its own
// descendants. Launchers and their daemons, which may load either library, are none.
func (t Table) looseJobs(loose []*Process, launched []*Job) []*Job {
	launchers := map[int]bool{}
	for _, job := range launched {
		for _, p := range job.Members {
			for _, above := range t.Lineage(p.PID) {
				launchers[above.PID] = true
			}
		}
	}
	var jobs []*Job
	for _, p := range loose {
		at := slices.IndexFunc(jobs, func(j *Job) bool { return t.Descends(p.PID, j.PID) })
		switch {
		case launchers[p.PID] || IsLauncher(p.Name):
		case at < 0:
			jobs = append(jobs, &Job{
				Job:   inspect.Job{ID: LocalID(p.PID), PID: p.PID},
				World: localWorld(p.PID), Members: map[int]*Process{0: p}, Local: true, Plain: !p.UsesMPI,
			})
		case jobs[at].Plain:
			jobs[at].Members[len(jobs[at].Members)] = p
		}
	}
	return jobs
}

func (j *Job) describe() {
	ranks := slices.Sorted(maps.Keys(j.Members))
	first := j.Members[ranks[0]]
	j.Size = max(j.Size, ranks[len(ranks)-1]+1)
	j.Local = j.Local || len(ranks) == j.Size
	j.Program, j.UID, j.User = first.Program(), first.UID, UserName(first.UID)
}

// UserName is a user's name, or else the number.
func UserName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return strconv.Itoa(uid)
}

// Around returns the jobs that a process belongs to: as a rank, a wrapper, a launcher or any other
// ancestor, or as a rank's child. Verbs programs beneath one ancestor make one job.
func (t Table) Around(pid int) []*Job {
	var found []*Job
	var plain *Job
	for _, job := range t.Jobs() {
		related := false
		for _, p := range job.Members {
			related = related || t.Descends(p.PID, pid) || t.Descends(pid, p.PID)
		}
		switch {
		case !related:
		case !job.Plain:
			found = append(found, job)
		case plain == nil:
			plain = job
		default:
			for rank := range job.Size {
				plain.Members[plain.Size+rank] = job.Members[rank]
			}
			plain.ID, plain.PID, plain.Size = LocalID(pid), pid, plain.Size+job.Size
		}
	}
	if len(found) == 0 && plain != nil {
		return []*Job{plain}
	}
	return found
}
