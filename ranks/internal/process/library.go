package process

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/discover"
	"mpistuck/ranks/internal/ompi"
	"mpistuck/ranks/internal/sampler"
)

// The families of MPI.
const (
	openMPI = "Open MPI"
	mpich   = "MPICH"
)

// family goes by symbols, since both families may call their file libmpi.so.
func family(view sampler.View) string {
	switch library := view.Space.Library(discover.IsMPILibrary); {
	case library.Variable("ompi_mpi_comm_world") != 0:
		return openMPI
	case library.Variable("MPII_Version_string") != 0, library.Variable("MPIR_Version_string") != 0:
		return mpich
	}
	return ""
}

// Initialized reports whether the MPI library shows that MPI_Init has done its work. MPICH exports
// no state, but maps the memory that it shares with the node's other ranks.
func Initialized(view sampler.View) bool {
	switch family(view) {
	case openMPI:
		return ompi.Initialized(view.Space.Library(discover.IsMPILibrary), view.Memory(nil))
	case mpich:
		maps, _ := os.ReadFile(view.Thread.Path("maps"))
		return bytes.Contains(maps, []byte("/mpich_shar_tmp"))
	}
	return false
}

// loads reports whether a library of one of those names is loaded.
func loads(view sampler.View, names ...string) bool {
	return slices.ContainsFunc(view.Space.Libraries(), func(file string) bool {
		name, _, _ := strings.Cut(path.Base(file), ".so")
		return slices.Contains(names, name)
	})
}

func hasPMIxClient(view sampler.View) bool {
	return loads(view, "libpmix") || view.Space.Library(discover.IsMPILibrary).Variable("pmix_globals") != 0
}

// CannotReach reports whether the MPI library of a process that is past MPI_Init has no protocol in
// common with its launcher. It is false wherever that is in doubt.
func CannotReach(view sampler.View, p *discover.Process, launcher string) bool {
	// A separate PMI library, such as Slurm's or Cray's, has ways of its own.
	if launcher == "" || p.Opaque || loads(view, "libpmi", "libpmi2") {
		return false
	}
	switch family(view) {
	case openMPI:
		return launcher != discover.OpenMPI && !p.HasPMIx()
	case mpich:
		return !p.HasPMI() && !(p.HasPMIx() && hasPMIxClient(view))
	}
	return false
}

// DescribeSingleton says which launcher would have fitted a process's MPI library.
func DescribeSingleton(view sampler.View) inspect.Singleton {
	s := inspect.Singleton{Family: family(view)}
	library := view.Space.Library(discover.IsMPILibrary).Path
	if library == "" {
		return s
	}
	debian := ""
	switch s.Family {
	case openMPI:
		debian, s.Plugin = "/usr/bin/mpirun.openmpi", "pmix"
	case mpich:
		if debian, s.Plugin = "/usr/bin/mpiexec.mpich", "pmi2"; hasPMIxClient(view) {
			s.Plugin = "pmix"
		}
	}
	launchers := []string{path.Join(path.Dir(library), "../bin/mpiexec")}
	if strings.HasPrefix(library, "/usr/lib/") { // there the plain name may lead to either MPI
		launchers = []string{debian, launchers[0]}
	}
	for _, launcher := range launchers {
		if _, err := os.Stat(launcher); err == nil {
			s.OwnLauncher = launcher
			break
		}
	}
	return s
}
