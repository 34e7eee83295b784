package unprobed

import (
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
	"mpistuck/ranks/internal/library/mpich"
	"mpistuck/ranks/internal/library/ompi"
	"mpistuck/ranks/internal/library/queues"
)

// source is one way to learn a call's arguments.
type source struct {
	arguments func() callsite.Arguments
	fortran   bool // they are passed by reference
}

// argument yields what each source knows of one, by its position from 1, and whether that is Fortran's.
func (s *thread) argument(position int) iter.Seq2[uint64, bool] {
	return func(yield func(uint64, bool) bool) {
		for i := 0; position > 0 && i < len(s.sources); i++ {
			value, known := s.sources[i].arguments().At(position - 1)
			if known && s.sources[i].fortran {
				var word [4]byte
				known = s.memory.Read(value, word[:])
				value = uint64(binary.LittleEndian.Uint32(word[:]))
			}
			if known && !yield(value, s.sources[i].fortran) {
				return
			}
		}
	}
}

func (s *thread) integer(position int) (int, bool) {
	for value := range s.argument(position) {
		return int(int32(value)), true
	}
	return 0, false
}

// Values of the mpi.h of MPICH and the MPIs that derive from it.
const (
	mpichWorld    = 0x44000000
	mpichKindMask = 0x3c000000
)

// Values of the MPI 5 standard ABI. Its MPI_COMM_WORLD is no handle in any other.
const (
	standardAnySource = -1
	standardAnyTag    = -2
	standardProcNull  = -3
	standardWorld     = 0x101
)

// hasStandardABI goes by the name that the standard prescribes, since only running its code would tell
// more. Its handles are addresses, whichever MPI is behind it.
func (l *look) hasStandardABI() bool {
	return slices.ContainsFunc(l.Space.Libraries(), func(file string) bool { return strings.Contains(file, "/libmpi_abi.so") })
}

func (l *look) specialRanks() (anySource, procNull int) {
	if l.hasStandardABI() {
		return standardAnySource, standardProcNull
	}
	if l.isOpenMPI {
		return ompi.AnySource, ompi.ProcNull
	}
	return mpich.AnySource, mpich.ProcNull
}

// commOf returns the communicator among a call's arguments, or nil. Where the library's objects cannot
// be read, only the members of MPI_COMM_WORLD are known.
func (l *look) commOf(s *thread) (found *queues.Communicator) {
	for handle, fortran := range s.argument(s.comm) {
		if handle == standardWorld && !fortran && !l.isOpenMPI {
			handle = mpichWorld
		} else if handle == standardWorld && !fortran {
			return queues.World(l.size)
		} else if !l.isOpenMPI && l.hasStandardABI() {
			continue
		}
		switch {
		case l.mpi != nil:
			found = l.mpi.Communicator(handle, fortran)
		case l.isOpenMPI:
			// The library's own pointer counts, since the program has a copy of the object itself.
			if fortran && handle == 0 || !fortran && handle != 0 && handle == l.Memory(nil).Number(l.library.Variable("ompi_mpi_comm_world_addr"), 8) {
				found = queues.World(l.size)
			}
		case uint32(handle) == mpichWorld:
			found = queues.World(l.size)
		case handle&mpichKindMask == mpichWorld&mpichKindMask:
			// Ranks that made their communicators in the same order have the same handles.
			found = &queues.Communicator{ID: inspect.CommID(uint32(handle)), Comm: inspect.Comm{
				Kind: inspect.Intracomm, Name: "another communicator than MPI_COMM_WORLD", Origin: "an unseen call", Foreign: true,
			}}
		}
		if found != nil {
			break
		}
	}
	return found
}

// namedRequests returns those among a call's arguments that are pending, if all can be told.
func (l *look) namedRequests(s *thread) (named []*queues.Request, known bool) {
	const most = 1 << 16
	count, known := s.integer(s.requests - 1)
	if s.requests == 1 {
		count, known = 1, true
	}
	for array, fortran := range s.argument(s.requests) {
		if fortran || !known || count > most || l.mpi == nil || !l.isOpenMPI && l.hasStandardABI() {
			continue
		}
		for i := range count {
			q, known := l.mpi.Pending(array, i)
			if !known {
				return nil, false
			} else if q != nil {
				named = append(named, q)
			}
		}
		return named, len(named) > 0
	}
	return nil, false
}

func (l *look) note(comm *queues.Communicator) inspect.CommID {
	if comm == nil {
		return 0
	}
	l.Comms[comm.ID] = comm.Comm
	return comm.ID
}
