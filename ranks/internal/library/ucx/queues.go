package ucx

import (
	"cmp"
	"math/bits"
	"slices"

	"mpistuck/ranks/internal/code/space"
)

// Queues is the tag matching of all of a rank's workers.
type Queues struct {
	Posted     []Receive // in the order of posting
	Unexpected []Message
	Traffic    uint64 // how many receives have ever been posted
	Torn       bool   // something failed its check, and was left out

	memory  *space.Memory
	workers []worker
	steps   int
}

// Receive is one that no message has matched.
type Receive struct {
	Address   uint64 // within its ucp_request
	Tag, Mask uint64
	Sequence  uint64
}

// Message is one that no receive has matched.
type Message struct {
	Tag     uint64
	Awaited bool // it is synchronous, or asks for a rendezvous
}

// mostSteps bounds the work on one rank, whose lists change while they are read.
const mostSteps = 1 << 17

// requestReach is more than the size of a ucp_request.
const requestReach = 512

func (q *Queues) word(address uint64) uint64 { return q.memory.Number(address, 8) }

func (q *Queues) step() bool {
	q.steps++
	q.Torn = q.Torn || q.steps > mostSteps
	return q.steps <= mostSteps
}

func (q *Queues) read(w worker) {
	first, table := len(q.Posted), q.word(w.matching+toPostedTable)
	q.Traffic += q.word(w.matching + toSequence)
	q.readPosted(w, w.matching, func(r Receive) bool { return r.Mask != ^uint64(0) })
	for i := range uint64(buckets) {
		q.readPosted(w, table+i*postedBucket, func(r Receive) bool { return r.Mask == ^uint64(0) && bucketOf(r.Tag) == i })
	}
	slices.SortFunc(q.Posted[first:], func(a, b Receive) int { return cmp.Compare(a.Sequence, b.Sequence) })
	q.readUnexpected(w)
}

// readPosted walks a ucs_queue, whose second word points at its last element.
func (q *Queues) readPosted(w worker, queue uint64, belongs func(Receive) bool) {
	for at, last := queue, q.word(queue+8); at != last && q.step(); {
		at = q.word(at)
		r, found := q.receiveAt(w, at, belongs)
		if !found {
			q.Torn = true
			return
		}
		q.Posted = append(q.Posted, r)
	}
}

// receiveAt finds the tag by its distance from the request's pointer to its worker. The link of the
// queue has moved about between versions, and that has not.
func (q *Queues) receiveAt(w worker, link uint64, belongs func(Receive) bool) (Receive, bool) {
	const toTag, withDebugData, reach, fewestBits = 80, 96, 160, 16
	for distance := uint64(8); distance <= reach; distance += 8 {
		for _, at := range []uint64{link + distance, link - distance} {
			if q.word(at) != w.address {
				continue
			}
			for _, tag := range []uint64{at + toTag, at + withDebugData} {
				r := Receive{at, q.word(tag), q.word(tag + 8), q.word(tag + 16)}
				if bits.OnesCount64(r.Mask) >= fewestBits && r.Sequence < q.word(w.matching+toSequence) && belongs(r) {
					return r, true
				}
			}
		}
	}
	return Receive{}, false
}

// ucp_recv_desc is in two lists, that of its tag's bucket and that of all. The message's header follows it.
const (
	toListOfAll      = 16
	toFlags          = 40
	synchronous      = 1 << 3
	rendezvous       = 1 << 6
	descriptorSize   = 48
	sizeWithDebugged = 56
)

func (q *Queues) readUnexpected(w worker) {
	end, size := w.matching+toUnexpectedList, uint64(0)
	for before, at := end, q.word(end+8); at != end && q.step(); before, at = at, q.word(at+8) {
		descriptor := at - toListOfAll
		if size == 0 {
			size = q.descriptorSize(w, descriptor)
		}
		if size == 0 || q.word(at) != before {
			q.Torn = true
			return
		}
		q.Unexpected = append(q.Unexpected, Message{q.word(descriptor + size), q.memory.Number(descriptor+toFlags, 2)&(synchronous|rendezvous) != 0})
	}
}

// descriptorSize is where the oldest message's tag must be, for it to be first in the bucket that it is in.
func (q *Queues) descriptorSize(w worker, oldest uint64) uint64 {
	for _, size := range []uint64{descriptorSize, sizeWithDebugged} {
		if q.word(oldest) == q.word(w.matching+toUnexpectedTable)+bucketOf(q.word(oldest+size))*unexpectedBucket {
			return size
		}
	}
	return 0
}

// Request describes the ucp_request that ends at an address, which is what UCX hands to its caller. It
// begins after a pointer to its worker's pool. begin is 0 if there is none.
func (q *Queues) Request(end uint64) (begin uint64, isSend bool) {
	const poolReach, sendsTag = 1024, 1 << 14
	for at := end - 8; at > end-requestReach; at -= 8 {
		pool := q.word(at)
		if slices.ContainsFunc(q.workers, func(w worker) bool { return pool > w.address && pool < w.address+poolReach }) {
			return at + 8, q.memory.Number(at+12, 4)&sendsTag != 0
		}
	}
	return 0, false
}

// Owner returns the pointer that the caller gave UCX with a receive: the nearest that fits.
func (q *Queues) Owner(r Receive, fits func(pointer uint64) bool) uint64 {
	for at := r.Address; at > r.Address-requestReach/2; at -= 8 {
		if fits(q.word(at)) {
			return q.word(at)
		}
	}
	return 0
}
