package rules

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// launchMismatch finds processes that are worlds of their own, and not ranks of the launcher's.
func launchMismatch(a *analysis) {
	seen := a.Select(func(r *waits.Rank) bool { return r.Singleton != nil })
	if len(seen) == 0 {
		return
	}
	first := a.At(seen[0].First)
	// Those that are not yet past MPI_Init, or have ended, are taken to be alike, unless their MPI is another.
	others := a.Select(func(r *waits.Rank) bool {
		return r.Singleton == nil && libraryOf(first) != "" && libraryOf(r) != "" && libraryOf(r) != libraryOf(first)
	})
	f := finding{Finding: inspect.Finding{Kind: inspect.LaunchMismatch, Culprits: a.Everyone().Without(others), Sites: a.sites(seen)}}
	f.affected = a.Select(func(r *waits.Rank) bool {
		return others.Contains(r.Number) && inCommunication(r) || r.Singleton != nil && !r.Finished() && len(r.Waits) > 0
	})
	if !slices.ContainsFunc(slices.Collect(a.Among(f.affected.Without(others))), func(r *waits.Rank) bool { return r.Party.Stuck() }) {
		f.doubt = "processes that need nothing of each other can finish in worlds of their own"
	}
	f.describe = func(f *finding) { a.describeWorlds(f, first, seen) }
	a.report(f)
}

func (a *analysis) describeWorlds(f *finding, first *waits.Rank, seen inspect.RankSet) {
	one, library := first.Singleton, libraryOf(first)
	launcher := cmp.Or(map[string]string{"Open MPI": "Open MPI's launcher", "Hydra": "MPICH's launcher", "Slurm": "Slurm's srun"}[one.Launcher], "the launcher")
	mpi := cmp.Or(one.Family, "their MPI")
	each := "each"
	if f.Culprits.Len() < a.Size() {
		each = words.Agree(f.Culprits, "", "each of ") + f.Culprits.Phrase()
	}
	f.Summary = fmt.Sprintf("%s started %d processes, but %s made %s rank 0 of a world of 1.", words.Capital(launcher), a.Size(), mpi, each)
	if one.Inferred {
		f.show(first.Number, inspect.ProcessLayer, 0, "%s past MPI_Init, with a library that has no protocol in common with %s.", words.Capital(words.Subject(seen, "is", "are")), launcher)
	} else {
		f.show(first.Number, inspect.MPILayer, 0, "On %s, MPI_COMM_WORLD has size 1.", seen.Phrase())
	}
	if library != "" {
		f.show(first.Number, inspect.ProcessLayer, 0, "The program's MPI library is %s.", library)
	}
	a.describeGroups(f, seen)
	f.say("Ranks here are the launcher's numbers.")
	f.Advice = launchAdvice(one)
	f.Cause = &inspect.Cause{What: "launcher", Detail: launcher + " and " + mpi + " did not connect"}
}

func libraryOf(r *waits.Rank) string {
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
