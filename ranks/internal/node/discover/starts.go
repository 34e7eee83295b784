package discover

import "mpistuck/inspect"

// Start is what a launcher began for one rank.
type Start struct {
	// First is the process that the launcher started. While it lives it may start more.
	First *Process
	// Size is how many the launcher told it that there are, or 0.
	Size int
	// Launcher is one of the names below, or empty.
	Launcher string
	// Programs are the processes from First down that have loaded MPI, oldest first. Any one of them
	// may be the one that joins the job.
	Programs []*Process
	// World is zero unless the job has several.
	World inspect.World
}

// The launchers whose way of talking to an MPI library is known.
const (
	OpenMPI = "Open MPI"
	Hydra   = "Hydra"
	Slurm   = "Slurm"
)

func (t Table) sizeOf(l launch) int {
	size, _ := number(l.first.Env, sizeVariables...)
	if l.variable == torchRank {
		size, _ = number(l.first.Env, "WORLD_SIZE")
	}
	if size == 0 && t.step(l) != "" {
		size, _ = number(l.first.Env, "SLURM_STEP_NUM_TASKS")
	}
	return size
}

func (t Table) noteStart(job *Job, l launch, p *Process) {
	start, known := job.Starts[l.rank]
	if !known {
		start = Start{First: l.first, Size: t.sizeOf(l)}
		switch parent := t[l.first.Parent]; {
		case t.step(l) != "":
			start.Launcher = Slurm
		case l.variable == "OMPI_COMM_WORLD_RANK":
			start.Launcher = OpenMPI
		case parent != nil && hydraWorld(parent.Args) != "":
			start.Launcher = Hydra
		}
	}
	if p.UsesMPI && l.first == start.First {
		start.Programs = append(start.Programs, p)
	}
	job.Starts[l.rank] = start
}

// HasPMI reports whether the process was told where a server of PMI-1 or PMI-2 is.
func (p *Process) HasPMI() bool { return p.Env["PMI_FD"] != "" || p.Env["PMI_PORT"] != "" }

// HasPMIx reports whether the process was given a name by a server of PMIx.
func (p *Process) HasPMIx() bool { return p.Env["PMIX_NAMESPACE"] != "" }
