// Package identity tells which MPI library a process has, whether that has started, and which launcher
// it would fit.
package identity

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/ompi"
)

// The families of MPI.
const (
	openMPI = "Open MPI"
	mpich   = "MPICH"
)

// family goes by symbols, since both families may call their file libmpi.so.
func family(view space.View) string {
	switch library := view.Space.MPI(); {
	case library.Variable("ompi_mpi_comm_world") != 0:
		return openMPI
	case library.Variable("MPII_Version_string") != 0, library.Variable("MPIR_Version_string") != 0:
		return mpich
	}
	return ""
}

// Initialized reports whether the MPI library shows that MPI_Init has done its work. MPICH exports
// no state, but maps the memory that it shares with the node's other ranks.
func Initialized(view space.View) bool {
	switch family(view) {
	case openMPI:
		return ompi.Initialized(view.Space.MPI(), view.Memory(nil))
	case mpich:
		maps, _ := os.ReadFile(view.Thread.Path("maps"))
		return bytes.Contains(maps, []byte("/mpich_shar_tmp"))
	}
	return false
}

// loads reports whether a library of one of those names is loaded.
func loads(view space.View, names ...string) bool {
	return slices.ContainsFunc(view.Space.Libraries(), func(file string) bool {
		name, _, _ := strings.Cut(path.Base(file), ".so")
		return slices.Contains(names, name)
	})
}

func hasPMIxClient(view space.View) bool {
	return loads(view, "libpmix") || view.Space.MPI().Variable("pmix_globals") != 0
}

// CannotReach reports whether the MPI library of a process that is past MPI_Init has no protocol in
// common with its launcher, whose variables offer PMI or PMIx. It is false wherever that is in doubt.
func CannotReach(view space.View, byOpenMPI, hasPMI, hasPMIx bool) bool {
	// A separate PMI library, such as Slurm's or Cray's, has ways of its own.
	if loads(view, "libpmi", "libpmi2") {
		return false
	}
	switch family(view) {
	case openMPI:
		return !byOpenMPI && !hasPMIx
	case mpich:
		return !hasPMI && (!hasPMIx || !hasPMIxClient(view))
	}
	return false
}

// DescribeSingleton says which launcher would have fitted a process's MPI library.
func DescribeSingleton(view space.View) inspect.Singleton {
	s := inspect.Singleton{Family: family(view)}
	library := view.Space.MPI().Path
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

// Library returns the path of a rank's MPI library, and its name and version if it keeps them in a
// known place. It reads the file and not the rank, so it needs no right to trace.
func Library(view space.View) (path, name string) {
	library := view.Space.MPI()
	if version := ompi.Version(library); version != "" {
		return library.Path, "Open MPI " + version
	}
	if version := library.Text("MPII_Version_string"); version != "" {
		return library.Path, "MPICH " + version
	}
	return library.Path, ""
}
