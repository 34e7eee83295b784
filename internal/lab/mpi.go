package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// MPI is an installed MPI.
type MPI struct {
	Name        string
	CC, CXX, FC string
	Launcher    []string
	Flags       []string // for its compilers
	Python      string   // empty if there is no mpi4py for this very library
}

// Debian's two MPIs.
var (
	OpenMPI = MPI{"openmpi", "mpicc.openmpi", "mpicxx.openmpi", "mpif90.openmpi", []string{"mpirun.openmpi"}, nil, "/usr/bin/python3"}
	MPICH   = MPI{"mpich", "mpicc.mpich", "mpicxx.mpich", "mpif90.mpich", []string{"mpiexec.mpich"}, nil, ""}
)

// MPIs returns Debian's, or else those installed under the prefixes that LAB_MPIS lists like a PATH.
func MPIs() []MPI {
	prefixes := filepath.SplitList(os.Getenv("LAB_MPIS"))
	if len(prefixes) == 0 {
		return []MPI{OpenMPI, MPICH}
	}
	var found []MPI
	for _, prefix := range prefixes {
		found = append(found, InstalledAt(prefix))
	}
	return found
}

// InstalledAt returns the MPI under a prefix.
func InstalledAt(prefix string) MPI {
	bin := func(name string) string { return filepath.Join(prefix, "bin", name) }
	flags := []string{"-Wl,-rpath," + filepath.Join(prefix, "lib")}
	return MPI{filepath.Base(prefix), bin("mpicc"), bin("mpicxx"), bin("mpifort"), []string{bin("mpiexec")}, flags, bin("python3")}
}

// EachMPI runs a subtest for each of MPIs.
func EachMPI(t *testing.T, test func(*testing.T, MPI)) {
	Real(t)
	for _, mpi := range MPIs() {
		t.Run(mpi.Name, func(t *testing.T) { test(t, mpi) })
	}
}

// Program compiles a C, C++ or Fortran source if need be, and returns the command of one rank.
func (m MPI) Program(t testing.TB, source string, flags ...string) []string {
	t.Helper()
	flags = slices.Concat(flags, m.Flags)
	switch filepath.Ext(source) {
	case ".py":
		return []string{m.python(t), source}
	case ".f90":
		// Only the gfortran that wrote conda-forge's MPICH modules can read them.
		if m.Name == "mpich" && len(m.Flags) > 0 {
			flags = append(flags, "-fc="+filepath.Join(Conda(t, "gfortran"), "bin", "x86_64-conda-linux-gnu-gfortran"))
		}
		return []string{Compile(t, m.FC, source, append([]string{"-fallow-argument-mismatch"}, flags...)...)}
	case ".cpp":
		return []string{Compile(t, m.CXX, source, flags...)}
	}
	return []string{Compile(t, m.CC, source, append([]string{"-pthread"}, flags...)...)}
}

// python gives Debian's MPICH, which has no mpi4py, the Python and MPICH of conda-forge. Its launcher
// can start those.
func (m MPI) python(t testing.TB) string {
	t.Helper()
	if m.Python != "" {
		return m.Python
	}
	return filepath.Join(Conda(t, "mpich"), "bin", "python3")
}

// Conda returns the prefix of one of the environments in fixtures/lab/conda, and installs it if need be.
func Conda(t testing.TB, name string) string {
	t.Helper()
	if _, err := exec.LookPath("micromamba"); err != nil && os.Getenv("CI") == "" {
		t.Skip("it needs micromamba, to install conda-forge's " + name)
	}
	if output, err := exec.Command(Path("fixtures/lab/conda"), name).CombinedOutput(); err != nil {
		t.Fatalf("installing %s: %v\n%s", name, err, output)
	}
	return Cache("conda", name)
}

// Launch returns the command that starts a job. Waiting ranks spin, so they get a lower priority,
// though not so low that they starve beside a compiler.
func (m MPI) Launch(ranks int, program ...string) []string {
	return slices.Concat([]string{"nice", "-n", "5"}, m.Launcher, []string{"-n", strconv.Itoa(ranks)}, program)
}

// SurviveFlags are the launcher's flags that let a job outlive a killed rank.
func (m MPI) SurviveFlags(t testing.TB) []string {
	t.Helper()
	switch version := RunCommand(t, nil, m.Launcher[0], "--version").Stdout; {
	case strings.Contains(version, "HYDRA"):
		// Hydra ends the job all the same if its own child dies of a signal.
		return []string{"-disable-auto-cleanup", "sh", "-c", `trap "" USR1; "$@"; exit 0`, "-"}
	case strings.Contains(version, ") 4."):
		return []string{"--enable-recovery"}
	}
	return []string{"--runtime-options", "recoverable"}
}

// Environment is this process's, with settings that keep a job on loopback and let it have more
// ranks than cores. Variables that are already set win.
func Environment() []string {
	return append([]string{
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
		"OMPI_MCA_hwloc_base_binding_policy=none", "OMPI_MCA_mpi_yield_when_idle=1",
		"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=^tcp,openib,ofi,uct", "OMPI_MCA_oob_tcp_if_include=lo",
		"UCX_TLS=self,sm", "HYDRA_IFACE=lo", "FI_PROVIDER=shm,sockets", "FI_SOCKETS_IFACE=lo",
		"OMPI_CC=gcc", "OMPI_CXX=g++", "OMPI_FC=gfortran", "MPICH_CC=gcc", "MPICH_CXX=g++", "MPICH_FC=gfortran",
		"MPISTUCK_CACHE=" + Cache("probe"),
	}, os.Environ()...)
}
