package space

import (
	"path"
	"strings"
	"sync"

	"mpistuck/ranks/internal/code/symbols"
)

// mpiParts has the symbols.MPIPart of each fileKey that could be read, for all processes.
var mpiParts sync.Map

// MPI returns the shared library that holds the process's MPI. It is zero if there is none.
func (s *Space) MPI() Library {
	if m := s.findMPI(); m != nil {
		return s.LibraryAt(m.start)
	}
	return Library{}
}

// HasMPI reports whether there is one, and keeps no file open.
func (s *Space) HasMPI() bool { return s.findMPI() != nil }

// findMPI lets names decide only which files are opened first, since a rank may map hundreds.
func (s *Space) findMPI() (found *mapping) {
	const leastCode = 192 << 10 // of a whole MPI; a launcher has dozens of smaller libraries
	best := symbols.MPIBindings
	for _, likely := range []bool{true, false} {
		for i, m := range s.mappings {
			if m.inode == 0 || strings.Contains(path.Base(m.path), "mpi") != likely || !likely && m.end-m.start < leastCode {
				continue
			}
			if part := s.mpiPart(m); part > best {
				found, best = &s.mappings[i], part
			}
		}
		if found != nil {
			break
		}
	}
	return found
}

func (s *Space) mpiPart(m mapping) symbols.MPIPart {
	if part, known := mpiParts.Load(m.fileKey); known {
		return part.(symbols.MPIPart)
	}
	object := openObject(s.thread, m)
	if object == nil {
		return symbols.NotMPI
	}
	defer object.Close()
	part := object.MPIPart()
	mpiParts.Store(m.fileKey, part)
	return part
}
