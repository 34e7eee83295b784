package mpich

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/library/queues"
)

// commLayout has offsets in MPIR_Comm. Up to version 4 a communicator has its own maps to world ranks, and
// from 5 it has groups.
type commLayout struct {
	name, rank, kind      uint64
	context               uint64 // for sending; that for receiving follows
	contextSize           int
	localMap, remoteMap   uint64
	hasGroups             bool
	localSize, remoteSize uint64
}

// The parts of a context id.
const (
	collectiveBit = 1
	ownBits       = 0xf // those that a communicator shares with none of its internal ones
	selfContext   = 16
)

// calibrate finds the fields by what MPI_COMM_WORLD and MPI_COMM_SELF are known to hold.
func (l *commLayout) calibrate(r *Rank, world, self, name uint64) bool {
	for at := uint64(8); at < name && l.context == 0; at += 2 {
		for _, size := range []int{2, 4} {
			if r.number(self+at, 2*size) == selfContext|selfContext<<(8*size) && r.number(world+at, 2*size) == 0 {
				l.context, l.contextSize = at, size
			}
		}
	}
	after := l.context + 2*uint64(l.contextSize)
	if l.name, l.hasGroups = name, r.int(self+after) == 0; l.hasGroups {
		l.rank, l.localSize, l.localMap = after, after+4, (after+15)&^7
		l.kind, l.remoteSize, l.remoteMap = l.localMap+8, name-20, name-16
	} else {
		l.remoteSize, l.rank, l.localSize, l.kind = after, after+4, name-28, name-4
		const mapSize, reach = 40, 2048
		for at := name; at < name+reach && l.remoteMap == 0; at += 4 {
			if r.word(world+at) == directIntra && r.int(world+at+8) == r.int(world+l.localSize) && r.word(self+at) == offsetIntra && r.int(self+at+8) == 1 {
				l.remoteMap, l.localMap = at, at+mapSize
			}
		}
	}
	size, rank := r.int(world+l.localSize), r.int(world+l.rank)
	if l.context == 0 || l.localMap == 0 || rank < 0 || rank >= size || r.int(self+l.localSize) != 1 || r.int(world+l.remoteSize) != size {
		return false
	}
	inWorld, inSelf := l.peers(r, world, size), l.peers(r, self, size)
	return len(inWorld) == size && inWorld[size-1] == size-1 && len(inSelf) == 1 && inSelf[0] == rank
}

// The modes of MPIDI_rank_map_t come in pairs, of which the second is for an intracommunicator.
const (
	directIntra = 1 + 2*iota
	offsetIntra
	strideIntra
	blocksIntra
	tableIntra
)

func (l *commLayout) isInter(r *Rank, comm uint64) bool { return r.int(comm+l.kind) != 0 }

func (l *commLayout) peers(r *Rank, comm uint64, worldSize int) []int {
	if l.hasGroups && !l.isInter(r, comm) {
		return l.worldRanks(r, comm+l.localMap, r.int(comm+l.localSize), worldSize)
	}
	return l.worldRanks(r, comm+l.remoteMap, r.int(comm+l.remoteSize), worldSize)
}

func (l *commLayout) worldRanks(r *Rank, at uint64, size, worldSize int) []int {
	var of func(i int) int
	if group := r.word(at); l.hasGroups && r.int(group+8) == size {
		first, stride := r.word(group+24), r.word(group+32)
		if of = func(i int) int { return int(first + uint64(i)*stride) }; r.number(group+16, 1) != 0 {
			of = func(i int) int { return int(r.word(first + 8*uint64(i))) }
		}
	} else if !l.hasGroups && r.int(at+4) == 0 && r.int(at+8) == size { // of this world
		first, stride, block := r.int(at+12), r.int(at+16), max(r.int(at+20), 1)
		of = map[int]func(int) int{
			directIntra: func(i int) int { return i },
			offsetIntra: func(i int) int { return first + i },
			strideIntra: func(i int) int { return first + i*stride },
			blocksIntra: func(i int) int { return first + i/block*(stride-block) + i },
			tableIntra:  func(i int) int { return r.int(r.word(at+32) + 4*uint64(i)) },
		}[r.int(at)|1]
	}
	var ranks []int
	for i := 0; of != nil && i < size && size <= worldSize; i++ {
		if ranks = append(ranks, of(i)); ranks[i] < 0 || ranks[i] >= worldSize {
			ranks[i] = inspect.OutsideRank
		}
	}
	return ranks
}

func (r *Rank) contexts(comm uint64) (sending, receiving uint64) {
	l := &r.layout.comm
	return r.number(comm+l.context, l.contextSize), r.number(comm+l.context+uint64(l.contextSize), l.contextSize)
}

func (r *Rank) readComms() {
	world := r.layout.world + r.library.Bias
	var all []uint64
	r.commsByHandle, all = r.objects(r.layout.comms, commKind)
	r.commsByHandle[worldHandle], r.commsByHandle[worldHandle+1] = world, world+r.layout.comms.size
	r.comms, r.byContext = map[uint64]*queues.Communicator{world: queues.World(r.WorldSize)}, map[uint64]uint64{}
	for _, comm := range append(all, world+r.layout.comms.size, world) {
		_, receiving := r.contexts(comm)
		r.byContext[receiving] = comm
	}
}

// commAt returns nil for what is no communicator. One in which the rank is not where it says has unknown members.
func (r *Rank) commAt(comm uint64) *queues.Communicator {
	if found, known := r.comms[comm]; known || comm == 0 || r.commsByHandle[uint32(r.number(comm, 4))] != comm {
		return found
	}
	l := &r.layout.comm
	peers := l.peers(r, comm, r.WorldSize)
	own, ownSide := peers, []int(nil)
	if l.isInter(r, comm) {
		ownSide = l.worldRanks(r, comm+l.localMap, r.int(comm+l.localSize), r.WorldSize)
		own = ownSide
	}
	if rank := r.int(comm + l.rank); rank < 0 || rank >= len(own) || own[rank] != r.rank {
		peers, ownSide = nil, nil
	}
	const longestName = 64
	a, b := r.contexts(comm) // the two sides of an intercommunicator have them the other way round
	r.comms[comm] = queues.NewCommunicator(r.memory.Text(comm+l.name, longestName), fmt.Sprint(min(a, b), max(a, b)), peers, ownSide)
	return r.comms[comm]
}

// Communicator takes handles of C and Fortran, which are the same.
func (r *Rank) Communicator(handle uint64, _ bool) *queues.Communicator {
	return r.commAt(r.commsByHandle[uint32(handle)])
}

// envelope is a message's or receive's, in the program's terms.
type envelope struct {
	on        *queues.Communicator
	peer, tag int
	internal  bool
}

// AnySource is MPICH's MPI_ANY_SOURCE, and ProcNull its MPI_PROC_NULL.
const (
	AnySource = -2
	ProcNull  = -1
)

// decode fails for a context or a source that the rank does not have.
func (r *Rank) decode(context uint64, source, tag int) (e envelope, valid bool) {
	e = envelope{r.commAt(r.byContext[context&^collectiveBit]), inspect.AnyRank, tag, context&ownBits != 0}
	if e.on == nil || tag < inspect.AnyTag {
		return e, false
	}
	if source != AnySource {
		e.peer = e.on.WorldRank(source)
	}
	valid = e.peer != inspect.OutsideRank || e.on.Foreign
	if parent := r.commAt(r.byContext[context&^ownBits]); parent != nil {
		e.on = parent
	}
	return e, valid
}
