package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// launchMismatch diagnoses a job in which some process is a world of its own. It stands in for the
// other rules, since the ranks that such a process names are not the job's.
func launchMismatch(s *inspect.Snapshot) (inspect.Diagnosis, bool) {
	first := slices.IndexFunc(s.Ranks, func(r inspect.Rank) bool { return r.Singleton != nil })
	if first < 0 {
		return inspect.Diagnosis{}, false
	}
	d := Diagnose(withoutMPI(s))
	d.Waits = nil
	d.Findings = slices.DeleteFunc(d.Findings, func(f inspect.Finding) bool {
		return f.Kind != inspect.RankStopped && f.Kind != inspect.LockWait && f.Kind != inspect.UninterruptibleSleep
	})
	d.Findings = slices.Insert(d.Findings, 0, newAnalysis(s).separateWorlds(&s.Ranks[first]))
	slices.SortStableFunc(d.Findings, func(x, y inspect.Finding) int { return int(certaintyOf(&y)) - int(certaintyOf(&x)) })
	if d.Findings[0].Proven {
		d.Verdict = inspect.Stuck
	} else if d.Verdict == inspect.Stuck {
		d.Verdict = inspect.Waiting
	}
	return d, true
}

// withoutMPI is a copy of a Snapshot in which no rank names another.
func withoutMPI(s *inspect.Snapshot) *inspect.Snapshot {
	bare := *s
	bare.Ranks = slices.Clone(s.Ranks)
	for i := range bare.Ranks {
		r := &bare.Ranks[i]
		r.Singleton, r.MPI, r.Process = nil, nil, nil
	}
	return &bare
}

// stuckAlone reports whether a process is proven to be stuck in its own world.
func (a *analysis) stuckAlone(r inspect.Rank) bool {
	if r.Singleton == nil || r.State.Dead() {
		return false
	}
	world := *a.Snapshot
	r.Rank, r.Singleton = 0, nil
	world.Job.Size, world.Ranks, world.Unreachable = 1, []inspect.Rank{r}, nil
	return slices.ContainsFunc(Diagnose(&world).Findings, func(f inspect.Finding) bool {
		return f.Proven && (f.Kind == inspect.Deadlock || f.Kind == inspect.MessageMismatch)
	})
}

func (a *analysis) separateWorlds(first *inspect.Rank) inspect.Finding {
	one, library := first.Singleton, libraryOf(first)
	seen := a.where(func(r *rankState) bool { return r.Singleton != nil })
	// Those that are not yet past MPI_Init, or have ended, are taken to be alike, unless their MPI is another.
	others := a.where(func(r *rankState) bool {
		return r.Singleton == nil && library != "" && libraryOf(r.Rank) != "" && libraryOf(r.Rank) != library
	})
	f := finding{Finding: inspect.Finding{Kind: inspect.LaunchMismatch, Sites: a.sites(seen)}}
	f.Culprits = inspect.RankSet{{First: 0, Last: len(a.ranks) - 1}}.Without(others)
	f.Blocked = a.where(func(r *rankState) bool { return others.Contains(r.Rank.Rank) && a.inCommunication(r) })
	f.Proven = !slices.ContainsFunc(a.Ranks, func(r inspect.Rank) bool { return f.Culprits.Contains(r.Rank) && !a.stuckAlone(r) }) && len(a.Unseen()) == 0

	launcher := cmp.Or(map[string]string{"Open MPI": "Open MPI's launcher", "Hydra": "MPICH's launcher", "Slurm": "Slurm's srun"}[one.Launcher], "the launcher")
	mpi := cmp.Or(one.Family, "their MPI")
	each := "each"
	if len(others) > 0 {
		each = agree(f.Culprits, "", "each of ") + f.Culprits.Phrase()
	}
	f.Summary = fmt.Sprintf("%s started %d processes, but %s made %s rank 0 of a world of 1.", capital(launcher), len(a.ranks), mpi, each)
	if one.Inferred {
		f.show(first.Rank, inspect.ProcessLayer, 0, "%s past MPI_Init, with a library that has no protocol in common with %s.", capital(subject(seen, "is", "are")), launcher)
	} else {
		f.show(first.Rank, inspect.MPILayer, 0, "On %s, MPI_COMM_WORLD has size 1.", seen.Phrase())
	}
	if library != "" {
		f.show(first.Rank, inspect.ProcessLayer, 0, "The program's MPI library is %s.", library)
	}
	a.describeGroups(&f, seen)
	f.say("Ranks here are the launcher's numbers.")
	if !f.Proven {
		f.say("Not proven: processes that need nothing of each other can finish in worlds of their own.")
	}
	f.Advice = launchAdvice(one)
	f.Cause = &inspect.Cause{What: "launcher", Detail: launcher + " and " + mpi + " did not connect"}
	return f.Finding
}

func libraryOf(r *inspect.Rank) string {
	if r.Process == nil {
		return ""
	}
	return r.Process.LibraryPath
}

func launchAdvice(one *inspect.Singleton) string {
	own := cmp.Or(one.OwnLauncher, "the mpiexec of the MPI that the program was built with")
	switch {
	case one.Launcher == "Slurm" && one.Plugin != "":
		return fmt.Sprintf("Start it with srun --mpi=%s, or with %s. srun --mpi=list shows the plugins that this Slurm has.", one.Plugin, own)
	case one.Launcher == "Slurm":
		return fmt.Sprintf("Give srun the --mpi plugin that this MPI was built for, or start it with %s. srun --mpi=list shows the plugins.", own)
	case one.Launcher == one.Family && one.Family != "", one.Launcher == "Hydra" && one.Family == "MPICH":
		return fmt.Sprintf("Start it with %s, and see that no wrapper script clears the launcher's environment variables.", own)
	}
	return fmt.Sprintf("Start it with %s, or build it again with the launcher's MPI.", own)
}
