// Package mpich reads the communicators and pending requests of an MPICH rank from its memory, without
// stopping it. It knows the ch4 device. MPICH installs no internal headers and is shipped without debug
// information, so its objects are recognised by their handles, and their fields by what MPI_COMM_WORLD and
// MPI_COMM_SELF must hold. What fails a check is left out.
package mpich

import (
	"errors"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/queues"
	"mpistuck/ranks/internal/library/ucx"
)

// Rank is one reading of a rank's library.
type Rank struct {
	queues.State
	view    space.View
	library space.Library
	memory  *space.Memory
	layout  *layout
	image   []byte // the library's variables, once they have had to be searched
	imageAt uint64
	rank    int
	started bool

	commsByHandle, requestsByHandle map[uint32]uint64
	byContext                       map[uint64]uint64
	comms                           map[uint64]*queues.Communicator
	requests                        []uint64       // in use, in the order of their addresses
	listed                          map[uint64]int // by request, its index in Requests, or -1 for an unexpected message
	toComm                          uint64
	addresses                       map[uint64]int // world ranks by libfabric's addresses
}

// MPIR_Request begins alike in every version.
const (
	toKind    = 8
	toCounter = 16 // a pointer to the count of what is left to do
	toStatus  = 8  // from the communicator
)

// The values of MPIR_Request_kind_t that have not changed. That of a collective has.
const (
	sendKind = 1 + iota
	receiveKind
	persistentSendKind
	persistentReceiveKind
)

// Read reads a rank that has that MPICH loaded. started says that it is surely between MPI_Init and MPI_Finalize,
// so that what cannot be found now need not be sought again.
func (ls *Layouts) Read(view space.View, library space.Library, workers *ucx.Finder, started bool) (*Rank, error) {
	r := &Rank{started: started, view: view, library: library, memory: view.Memory(nil), listed: map[uint64]int{}}
	var err error
	if r.layout, err = ls.of(r, library); err != nil {
		return nil, err
	}
	world := r.layout.world + library.Bias
	r.WorldSize, r.rank = r.int(world+r.layout.comm.localSize), r.int(world+r.layout.comm.rank)
	if check := r.layout.comm; r.int(world+4) <= 0 || !check.calibrate(r, world, world+r.layout.comms.size, check.name) {
		return nil, errNotStarted
	}
	r.Phase = inspect.Initialized
	r.readComms()
	r.requestsByHandle, r.requests = r.objects(r.layout.requests, requestKind)
	slices.Sort(r.requests)
	r.findCommField()
	hasNetmod := r.readUCX(workers.Read(view, r.memory)) || r.readFabric()
	if hasShared := r.readShared(); !hasNetmod && !hasShared {
		r.NoQueues = errors.New("MPICH runs on neither UCX nor a libfabric provider whose queues can be read")
	} else if !hasNetmod {
		r.Partial = "those between nodes are kept by a libfabric provider or an adapter that cannot be read"
	}
	r.addUnaddressed()
	return r, nil
}

// Queues returns what was read.
func (r *Rank) Queues() *queues.State { return &r.State }

// findCommField allows for a pointer that versions up to 4.0 have before it.
func (r *Rank) findCommField() {
	const plain, older = 32, 40
	if r.toComm = plain; r.version() < version(4, 1) {
		r.toComm = older
	}
}

func (r *Rank) isRequest(address uint64) bool {
	_, is := slices.BinarySearch(r.requests, address)
	return is
}

func (r *Rank) isPending(request uint64) bool { return r.int(r.word(request+toCounter)) > 0 }

func (r *Rank) isPendingReceive(address uint64) bool {
	return r.isRequest(address) && r.int(address+toKind) == receiveKind && r.isPending(address)
}

// addReceive lists one that is posted. A receive from any source is posted twice, within the node and beyond it, so it
// may be the twin of one of the first `beyond` Requests. It points to its twin, and to its neighbours in its list too.
func (r *Rank) addReceive(request, sequence uint64, e envelope, beyond int) {
	q := queues.Unaddressed(inspect.Recv, e.on, request)
	q.Peer, q.Tag, q.Internal, q.Sequence = e.peer, e.tag, e.internal, sequence
	if own := r.commAt(r.word(request + r.toComm)); request != 0 && own != nil && own != e.on && !e.internal {
		r.Partial = queues.Torn
		return
	}
	for twin, at := range r.listed {
		if e.peer < 0 && at >= 0 && at < beyond && r.Requests[at].Request == q.Request && r.pointsTo(request, twin) {
			r.listed[request] = at
			return
		}
	}
	r.listed[request], r.Requests = len(r.Requests), append(r.Requests, q)
}

func (r *Rank) pointsTo(request, other uint64) bool {
	for at := request; at < request+r.layout.requests.size; at += 8 {
		if r.word(at) == other {
			return true
		}
	}
	return false
}

func (r *Rank) addMessage(e envelope, awaited bool) {
	if !e.internal {
		r.AddMessage(e.on, e.peer, e.tag, awaited)
	}
}

// addUnaddressed lists the other pending requests. Only a send's receiver knows its envelope.
func (r *Rank) addUnaddressed() {
	collectiveKind := 11
	if r.version() < version(4, 1) {
		collectiveKind = map[bool]int{true: 6, false: 10}[r.version() < version(4, 0)]
	}
	for _, request := range r.requests {
		op := map[int]inspect.Op{sendKind: inspect.Send, receiveKind: inspect.Recv, collectiveKind: inspect.Collective}[r.int(request+toKind)]
		if _, listed := r.listed[request]; !listed && op != "" && r.isPending(request) {
			r.listed[request], r.Requests = len(r.Requests), append(r.Requests, queues.Unaddressed(op, r.commAt(r.word(request+r.toComm)), request))
		}
	}
}

// Pending looks a handle up.
func (r *Rank) Pending(array uint64, i int) (*queues.Request, bool) {
	handle := r.number(array+4*uint64(i), 4)
	request, live := r.requestsByHandle[uint32(handle)]
	if !live {
		return nil, handle&kindMask == requestKind && handle&direct == 0 // MPI_REQUEST_NULL, or one that completed at once
	}
	if !r.isPending(request) {
		return nil, true
	}
	if kind := r.int(request + toKind); kind == persistentSendKind || kind == persistentReceiveKind {
		const afterStatus, reach = 32, 64 // it points at the one that carries it out
		for at, end := request+r.toComm+afterStatus, request+r.toComm+reach; at < end; at += 8 {
			if r.isRequest(r.word(at)) {
				request = r.word(at)
				break
			}
		}
	}
	at, listed := r.listed[request]
	if !listed || at < 0 {
		return nil, false
	}
	return &r.Requests[at], true
}
