package ompi

import (
	"encoding/binary"
	"hash/maphash"
)

// The types of ob1's matching queues are private to it, in neither the headers nor libmpi's debug
// information. But every object in them names its class, so they are found by that.
const (
	commClass     = "mca_pml_ob1_comm_t"
	peerClass     = "mca_pml_ob1_comm_proc_t"
	receiveClass  = "mca_pml_ob1_recv_request_t"
	fragmentClass = "mca_pml_ob1_recv_frag_t"
)

// matchHeader is how each message begins on the wire, in Open MPI 1.3 to 5.
type matchHeader struct {
	Type, Flags uint8
	Context     uint16
	Source, Tag int32
}

// The types of header that carry an envelope: eager, rendezvous and RDMA get.
const firstMatchType, lastMatchType = 65, 67

// walk is what a walk over ob1's matching queues finds.
type walk struct {
	posted  []uint64 // the unmatched receives and blocking probes
	traffic maphash.Hash
	misread bool
}

func (r *Rank) readQueues(comm uint64, q *walk) {
	state := r.get(comm, "ompi_communicator_t.c_pml_comm")
	if r.classOf(state).name != commClass {
		return
	}
	r.readLists(comm, state, -1, q)
	size := r.groupSize(comm, "ompi_communicator_t.c_remote_group")
	peers := r.findPeers(state, size)
	q.misread = q.misread || peers == 0 && size > 0
	for i := 0; peers != 0 && i < size && r.step(); i++ {
		if peer := r.word(peers + uint64(i)*pointerSize); peer != 0 && r.classOf(peer).name == peerClass {
			// What comes before its lists includes the sequence numbers of both directions.
			counters := make([]byte, r.readLists(comm, peer, i, q))
			r.memory.Read(peer, counters)
			_, _ = q.traffic.Write(counters)
		}
	}
}

// findPeers returns the array of a communicator's per-peer states, which is followed by its length.
func (r *Rank) findPeers(state uint64, size int) uint64 {
	for at, end := state, state+r.classOf(state).size; at+2*pointerSize <= end; at += pointerSize {
		var first [pointerSize]byte
		if array := r.word(at); int(int32(r.word(at+pointerSize))) == size && r.memory.Read(array, first[:]) {
			if peer := binary.LittleEndian.Uint64(first[:]); peer == 0 || r.classOf(peer).name == peerClass {
				return array
			}
		}
	}
	return 0
}

// readLists walks the lists that are embedded in an object, and returns the offset of the first.
func (r *Rank) readLists(comm, object uint64, from int, q *walk) (first uint64) {
	size, listSize := r.classOf(object).size, r.Members["opal_list_t"].Size
	first = size
	for offset := uint64(pointerSize); offset+listSize <= size; offset += pointerSize {
		if r.get(object+offset, "opal_object_t.obj_class") != r.listClass {
			continue
		}
		first = min(first, offset)
		for item := range r.items(object + offset) {
			switch r.classOf(item).name {
			case receiveClass:
				q.posted = append(q.posted, item)
			case fragmentClass:
				r.readFragment(comm, item, from, q)
			}
		}
	}
	return first
}

func (r *Rank) readFragment(comm, fragment uint64, from int, q *walk) {
	var header matchHeader
	raw := make([]byte, binary.Size(header))
	r.memory.Read(fragment+r.Members["opal_free_list_item_t"].Size, raw)
	_, _ = binary.Decode(raw, binary.LittleEndian, &header)
	if header.Type < firstMatchType || header.Type > lastMatchType || int(header.Source) != from {
		q.misread = true
		return
	}
	if c := r.commAt(comm); !isInternal(int(header.Tag)) {
		r.AddMessage(c, c.WorldRank(from), int(header.Tag), header.Type != firstMatchType)
	}
}
