package discover

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// rankVariables are the ways in which launchers number a rank, the most specific first.
var rankVariables = []string{
	"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PMI_ID", "MV2_COMM_WORLD_RANK", "PALS_RANKID", torchRank, "SLURM_PROCID",
}

// torchRank is set by torchrun and its like. The name is so plain that it counts only beside WORLD_SIZE.
const torchRank = "RANK"

var sizeVariables = []string{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"}

var localSizeVariables = []string{"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"}

var localRankVariables = []string{"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"}

// jobVariables hold the id of a scheduler's job.
var jobVariables = []string{"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "LSB_JOBINDEX", "FLUX_JOB_ID"}

// keptVariables is all that is kept of an environment, which may hold secrets.
var keptVariables = slices.Concat(rankVariables, sizeVariables, localSizeVariables, localRankVariables, jobVariables, []string{
	"PMI_FD", "PMI_PORT", "PMIX_NAMESPACE", "PALS_APID", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS", "SLURM_GTIDS", "SLURMD_NODENAME",
})

// IsLauncher goes by a process's name, of which the kernel keeps 15 bytes.
func IsLauncher(name string) bool {
	base, flavour, _ := strings.Cut(name, ".") // as in mpirun.openmpi; mpirun.sh may be anything
	return flavour != "sh" && flavour != "py" && (slices.Contains([]string{"mpirun", "mpiexec", "orterun", "prterun", "prte", "orted", "prted", "srun"}, base) ||
		strings.HasPrefix(name, "hydra_pmi") || strings.HasPrefix(name, "hydra_bstrap"))
}

func isRemoteShell(name string) bool { return name == "ssh" || name == "rsh" }

func launcherVariables(environ []byte) map[string]string {
	var kept map[string]string
	for setting := range bytes.SplitSeq(environ, []byte{0}) {
		if name, value, _ := bytes.Cut(setting, []byte("=")); slices.Contains(keptVariables, string(name)) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[string(name)] = string(value)
		}
	}
	return kept
}

// largestJob keeps a nonsensical variable from being taken at its word.
const largestJob = 1 << 24

func number(env map[string]string, names ...string) (int, bool) {
	for _, name := range names {
		if n, err := strconv.Atoi(env[name]); err == nil && n >= 0 && n < largestJob {
			return n, true
		}
	}
	return 0, false
}

// launch is the act by which a process, or a wrapper above it, became a rank.
type launch struct {
	rank     int
	variable string
	first    *Process // the process that the launcher started
}

// launchOf finds the nearest ancestor that was given a rank. Variables that were merely inherited
// do not count: under mpirun in a batch job, SLURM_PROCID is the daemon's.
func (t Table) launchOf(p *Process) (launch, bool) {
	for _, first := range t.Lineage(p.PID) {
		var inherited map[string]string
		if parent := t[first.Parent]; parent != nil {
			inherited = parent.Env
		}
		relaunched := first.Env["PMIX_NAMESPACE"] != inherited["PMIX_NAMESPACE"]
		for _, variable := range rankVariables {
			rank, set := number(first.Env, variable)
			if variable == torchRank {
				size, _ := number(first.Env, "WORLD_SIZE")
				_, underMPI := number(first.Env, "OMPI_COMM_WORLD_RANK", "PMI_RANK")
				set = set && size > 1 && rank < size && !underMPI && t[first.Parent] != nil
			}
			if set && !IsLauncher(first.Name) && (first.Env[variable] != inherited[variable] || relaunched && strings.HasSuffix(variable, "_RANK")) {
				return launch{rank, variable, first}, true
			}
		}
	}
	return launch{}, false
}

// step is the Slurm step that started the rank itself, as "JOB.STEP", if one did.
func (t Table) step(l launch) string {
	env := l.first.Env
	if parent := t[l.first.Parent]; parent != nil && parent.Name != slurmShepherd {
		return ""
	}
	if env["SLURM_JOB_ID"] == "" || env["SLURM_STEP_ID"] == "" {
		return ""
	}
	return env["SLURM_JOB_ID"] + "." + env["SLURM_STEP_ID"]
}

// launcherOf returns the process that the user started, where it is on this machine.
func (t Table) launcherOf(l launch) *Process {
	parent := t[l.first.Parent]
	if parent == nil {
		return l.first
	}
	if above := t[parent.Parent]; above != nil && strings.HasPrefix(parent.Name, "hydra_") && strings.HasPrefix(above.Name, "mpi") {
		return above
	}
	return parent
}
