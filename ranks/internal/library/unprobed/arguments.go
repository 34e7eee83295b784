package unprobed

import (
	"encoding/binary"
	"iter"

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

func (l *look) specialRanks() (anySource, procNull int) {
	if l.isOpenMPI {
		return ompi.AnySource, ompi.ProcNull
	}
	return mpich.AnySource, mpich.ProcNull
}

// commOf returns the communicator among a call's arguments, or nil. Where the library's objects cannot
// be read, only the members of MPI_COMM_WORLD are known.
func (l *look) commOf(s *thread) (found *queues.Communicator) {
	for handle, fortran := range s.argument(s.comm) {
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
		if fortran || !known || count > most || l.mpi == nil {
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
