package unprobed

import (
	"encoding/binary"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/library/ompi"
)

// awaited returns the pending requests that a thread's call waits for, which are the library's own if
// it is in a collective.
func (l *look) awaited(s *thread) []*ompi.Request {
	var candidates []*ompi.Request
	for i := 0; l.hasQueues() && i < len(l.ompi.Requests); i++ {
		if q := &l.ompi.Requests[i]; s.mayAwait(q) {
			candidates = append(candidates, q)
		}
	}
	if len(candidates) == 0 || len(candidates) == 1 && l.callers == 1 && !ompi.IsInternal(candidates[0].Tag) && s.kind != waitAll {
		return candidates
	}
	low, high := s.trail.Frames[0].SP, s.trail.Frames[s.inner].SP
	onStack := func(address uint64) bool { return low <= address && address < high }
	candidates = slices.DeleteFunc(candidates, func(q *ompi.Request) bool { return q.Sync != 0 && !onStack(q.Sync) })
	if s.kind == collective || s.kind == poll {
		return candidates
	}
	for _, sign := range []func(*ompi.Request) bool{
		func(q *ompi.Request) bool { return onStack(q.Sync) || onStack(q.Address) },
		func(q *ompi.Request) bool { return s.inRegisters(q.Address) },
		// A wait for a non-blocking collective holds none of the requests that carry it out.
		func(q *ompi.Request) bool { return ompi.IsInternal(q.Tag) },
	} {
		if found := slices.DeleteFunc(slices.Clone(candidates), func(q *ompi.Request) bool { return !sign(q) }); len(found) > 0 {
			return found
		}
	}
	return candidates
}

func (s *thread) mayAwait(q *ompi.Request) bool {
	switch s.kind {
	case exchange, poll:
		if s.messages != nil {
			return s.kind == exchange && !ompi.IsInternal(q.Tag) && slices.ContainsFunc(s.messages, func(m message) bool { return m.op == q.Op })
		}
		return q.Op != inspect.Probe
	case waitAll, waitAny:
		return q.Op != inspect.Probe
	case collective:
		return ompi.IsInternal(q.Tag)
	}
	return false
}

// inRegisters reports whether one of the call's own frames holds on to an address.
func (s *thread) inRegisters(address uint64) bool {
	caller := unwind.Native().AtCall(&s.trail.Frames[s.inner])
	for i := range s.inner {
		regs := unwind.Native().AtCall(&s.trail.Frames[i])
		for number := range uint64(len(regs.Values)) {
			// The program's own registers show through where the library has not used them.
			if value, known := regs.Get(number); known && value == address && caller.Values[number] != address {
				return true
			}
		}
	}
	return false
}

// describe says what a call waits for, from its pending requests, or else from its arguments.
func (l *look) describe(s *thread, requests []*ompi.Request) []inspect.Awaited {
	var awaits []inspect.Awaited
	var internal []*ompi.Request
	for _, q := range requests {
		if ompi.IsInternal(q.Tag) {
			internal = append(internal, q)
			continue
		}
		if q.Waiter = s.TID; s.kind == exchange {
			q.Call, q.Site = s.call, s.site
		}
		awaits = append(awaits, inspect.Awaited{Request: q.Request, Matched: q.Matched})
	}
	switch {
	case s.kind == collective:
		return []inspect.Awaited{l.describeCollective(s, internal)}
	case len(internal) > 0:
		return append(awaits, l.describeCollective(s, internal))
	case len(awaits) == 0 && s.messages != nil:
		return l.describeMessages(s)
	}
	return awaits
}

func (l *look) describeCollective(s *thread, internal []*ompi.Request) inspect.Awaited {
	a := inspect.Awaited{Request: inspect.Request{Op: inspect.Collective, Call: "a non-blocking collective", Peer: inspect.NoRank, Waiter: s.TID}}
	if s.kind == collective {
		a.Call, a.Site = s.call, s.site
	}
	if s.comm != 0 {
		args := s.arguments()
		if comm := l.commOf(s, args); comm != nil {
			a.Comm = l.note(comm)
			if root, known := s.integer(args, s.root); known && comm.Kind == inspect.Intracomm && comm.WorldRank(root) >= 0 {
				a.Peer = comm.WorldRank(root)
			}
		}
	}
	var partners []int
	for _, q := range internal {
		if a.Comm == 0 {
			a.Comm = l.note(q.On)
		}
		if a.Bytes += q.Bytes; q.Peer >= 0 && !q.Matched {
			partners = append(partners, q.Peer)
		}
	}
	a.Partners = inspect.NewRankSet(partners...)
	return a
}

func (l *look) describeMessages(s *thread) []inspect.Awaited {
	args := s.arguments()
	comm := l.commOf(s, args)
	if comm == nil || comm.Foreign {
		return nil
	}
	var awaits []inspect.Awaited
	for _, m := range s.messages {
		peer, peerKnown := s.integer(args, m.peer)
		tag, tagKnown := s.integer(args, m.tag)
		q := inspect.Request{
			Op: m.op, Call: s.call, Site: s.site, Comm: comm.ID, Peer: comm.WorldRank(peer), Tag: tag, Waiter: s.TID,
			Synchronous: strings.HasPrefix(s.call, "MPI_Ssend"),
		}
		anySource, procNull := l.specialRanks()
		switch {
		case peerKnown && peer == procNull:
			continue
		case peer == anySource && m.op != inspect.Send:
			q.Peer = inspect.AnyRank
		}
		if !peerKnown || !tagKnown || q.Peer == inspect.OutsideRank || tag < inspect.AnyTag {
			return nil
		}
		awaits = append(awaits, inspect.Awaited{Request: q})
	}
	l.note(comm)
	return awaits
}

// Values of the mpi.h of MPICH and the MPIs that derive from it.
const (
	mpichAnySource = -2
	mpichProcNull  = -1
	mpichWorld     = 0x44000000
	mpichKindMask  = 0x3c000000
)

func (l *look) specialRanks() (anySource, procNull int) {
	if l.isOpenMPI {
		return ompi.AnySource, ompi.ProcNull
	}
	return mpichAnySource, mpichProcNull
}

// integer returns an int argument by its position from 1.
func (s *thread) integer(args callsite.Arguments, position int) (int, bool) {
	if position == 0 {
		return 0, false
	}
	value, known := args.At(position - 1)
	if known && s.fortran {
		var word [4]byte
		known = s.memory.Read(value, word[:])
		value = uint64(binary.LittleEndian.Uint32(word[:]))
	}
	return int(int32(value)), known
}

// commOf returns the communicator among a call's arguments, or nil. Of MPICH's, only the members of
// MPI_COMM_WORLD are known.
func (l *look) commOf(s *thread, args callsite.Arguments) *ompi.Communicator {
	pointer, known := args.At(s.comm - 1)
	handle, readable := s.integer(args, s.comm)
	switch {
	case !known || !readable:
	case l.ompi != nil && s.fortran:
		return l.ompi.FortranCommunicator(handle)
	case l.ompi != nil:
		return l.ompi.Communicator(pointer)
	case l.isOpenMPI:
		if s.fortran && handle == 0 || !s.fortran && l.isOpenMPIWorld(pointer) {
			return ompi.World(l.size)
		}
	case handle == mpichWorld:
		return ompi.World(l.size)
	case handle&mpichKindMask == mpichWorld&mpichKindMask:
		// Ranks that made their communicators in the same order have the same handles.
		return &ompi.Communicator{ID: inspect.CommID(uint32(handle)), Comm: inspect.Comm{
			Kind: inspect.Intracomm, Name: "another communicator than MPI_COMM_WORLD", Origin: "an unseen call", Foreign: true,
		}}
	}
	return nil
}

// isOpenMPIWorld follows the library's own pointer, since the program has a copy of the object itself.
func (l *look) isOpenMPIWorld(handle uint64) bool {
	var word [8]byte
	return l.Memory(nil).Read(l.library.Variable("ompi_mpi_comm_world_addr"), word[:]) && binary.LittleEndian.Uint64(word[:]) == handle
}

func (l *look) note(comm *ompi.Communicator) inspect.CommID {
	l.Comms[comm.ID] = comm.Comm
	return comm.ID
}
