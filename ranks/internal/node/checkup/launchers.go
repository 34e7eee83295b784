package checkup

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mpistuck/ranks/internal/library/ompi"
)

func mpis(ctx context.Context) []Result {
	var results []Result
	var seen []string
	for _, name := range []string{"mpiexec", "mpirun", "mpiexec.openmpi", "mpiexec.mpich", "mpiexec.hydra"} {
		launcher, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		// Open MPI's launcher is one program that reads its name, so it is run by the link.
		target, _ := filepath.EvalSymlinks(launcher)
		if slices.Contains(seen, target) {
			continue
		}
		seen = append(seen, target)
		if r := judgeMPI(ctx, launcher, target); !slices.ContainsFunc(results, func(other Result) bool { return other == r }) {
			results = append(results, r)
		}
	}
	if results == nil {
		return one(Absent, "no mpiexec or mpirun is on PATH", "load your MPI's module, unless you start jobs with srun")
	}
	return results
}

func judgeMPI(ctx context.Context, launcher, target string) Result {
	text := ask(ctx, launcher, "--version")
	version := regexp.MustCompile(`\d+\.\d+[.\w]*`).FindString(text)
	switch {
	case strings.Contains(text, "Open MPI") || strings.Contains(text, "OpenRTE"):
		return judgeOpenMPI(ctx, version, filepath.Dir(target))
	case strings.Contains(text, "HYDRA"):
		return Result{OK, "MPICH " + version + ", or an MPI made from it: without the probe, pending receives can be read where a job uses UCX, shared memory or libfabric's own queues", ""}
	case text == "":
		return Result{Limited, launcher + " does not run", `see what "` + filepath.Base(launcher) + ` --version" says`}
	}
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return Result{Limited, first + " has not been tested", "the probe should work if it has the ABI of Open MPI or MPICH; try it on a small job"}
}

func judgeOpenMPI(ctx context.Context, version, bin string) Result {
	name := "Open MPI " + version
	_, folder, _ := strings.Cut(strings.TrimSpace(ask(ctx, filepath.Join(bin, "ompi_info"), "--parsable", "--path", "libdir")), "path:libdir:")
	if err := ompi.CheckTypes(filepath.Join(folder, "libmpi.so")); err != nil {
		return Result{Limited, name + ": without the probe, pending requests cannot be read: " + err.Error(),
			`install its development headers (libopenmpi-dev), or start jobs with "mpistuck run"`}
	}
	if pml := os.Getenv("OMPI_MCA_pml"); pml != "" && pml != "ob1" && pml != "ucx" && !strings.HasPrefix(pml, "^") {
		return Result{Limited, name + ": OMPI_MCA_pml is " + pml + ", whose pending requests cannot be read without the probe", `start jobs with "mpistuck run"`}
	}
	return Result{OK, name + ": without the probe, pending requests can be read where a job uses the ob1 or ucx PML", ""}
}

func scheduler(ctx context.Context, installed string) []Result {
	if onPath("srun") {
		return []Result{judgeSlurm(ask(ctx, "srun", "--version"), onPath("squeue"))}
	}
	if installed != "" && onPath("ssh") {
		return one(Limited, "the scheduler is "+installed+", which has not been tested; its nodes are reached by ssh", "have ssh log in to them without a password")
	}
	if onPath("ssh") {
		return one(Absent, "Slurm is not on PATH, so other nodes are reached by ssh", "have ssh log in to them without a password")
	}
	return one(Limited, "neither srun nor ssh is on PATH, so only this node's ranks are seen", "load Slurm's module, or install an ssh client")
}

func judgeSlurm(version string, hasQueue bool) Result {
	version = regexp.MustCompile(`\d+\.\d+[.\w]*`).FindString(version)
	var year, month int
	_, _ = fmt.Sscanf(version, "%d.%d", &year, &month)
	switch {
	case version == "":
		return Result{Limited, "srun is on PATH, but does not run here", `see what "srun --version" says; it needs a slurm.conf`}
	case !hasQueue:
		return Result{Limited, "Slurm " + version + " has no squeue on PATH, so jobs cannot be found by their ids", "install Slurm's client commands"}
	case 100*year+month < 2011:
		return Result{Limited, "Slurm " + version + " is older than srun --overlap (20.11)", "run mpistuck on a node of the job, with --pid"}
	}
	return Result{OK, "Slurm " + version + " starts the agents inside a job's allocation", ""}
}
