// Package fabric reads libfabric's tagged queues from a rank's memory. It knows the shared receive context
// of the tcp provider, and the common one that shm, ofi_rxm and efa use in libfabric 2. Both
// are private, so they are recognised by their shape, and each entry is checked against the queue that it is in.
package fabric

import (
	"cmp"
	"slices"

	"mpistuck/ranks/internal/code/space"
)

// Queues is those of one endpoint.
type Queues struct {
	Posted     []Entry // in the order of posting
	Unexpected []Entry
	Traffic    uint64 // how many receives have ever been posted
	Torn       bool   // something failed its check, and was left out

	memory *space.Memory
	steps  int
}

// Entry is a receive or a message.
type Entry struct {
	Tag, Ignore uint64
	Source      uint64 // an index in the address vector, or AnySource
	Context     uint64 // of a receive
	Data        uint64 // of a message, if HasData
	HasData     bool
	Large       bool // a message of which only a part may have been sent
	sequence    uint64
}

// Values of the public headers.
const (
	AnySource     = ^uint64(0)
	endpointClass = 3
	sharedClass   = 6
	taggedReceive = 1<<3 | 1<<10
	remoteData    = 1 << 17
)

// An ofi_dyn_arr is 1,024 pointers to chunks of 1,024 items, the size of an item, and a function.
const (
	chunks    = 1024
	arraySize = 8*chunks + 16
	listSize  = 16
)

// IsEndpoint reports whether a pointer leads to a fid_ep, whose table of functions is libfabric's.
func IsEndpoint(view space.View, m *space.Memory, pointer uint64) bool {
	return m.Number(pointer, 8) == endpointClass && view.Space.IsCode(m.Number(m.Number(pointer+16, 8)+8, 8))
}

// Read returns nil if the endpoint's provider keeps its queues in another way, or in the adapter.
func Read(m *space.Memory, endpoint uint64) *Queues {
	const endpointReach, contextReach, savedSize, peerSize = 16 << 10, 512, 40, 56
	q := &Queues{memory: m}
	itemSize := func(array uint64) uint64 { return q.word(array + 8*chunks) }
	var read func(array uint64)
	var found uint64
	for at := endpoint; at < endpoint+endpointReach; at += 8 {
		context := q.word(at)
		for array := context; q.word(context) == sharedClass && array < context+contextReach; array += 8 {
			switch second := array + arraySize; {
			case itemSize(array) != listSize:
			case itemSize(second) == savedSize && read == nil: // ofi_rxm has one of these too, beneath its own
				read, found = q.readTCP, array
			case itemSize(second) == listSize && itemSize(second+arraySize+3*listSize) == peerSize:
				read, found = q.readCommon, array
			}
		}
	}
	if read == nil {
		return nil
	}
	read(found)
	slices.SortFunc(q.Posted, func(a, b Entry) int { return cmp.Compare(a.sequence, b.sequence) })
	return q
}

func (q *Queues) word(address uint64) uint64 { return q.memory.Number(address, 8) }

// walk goes through a list that ends in a null pointer or at its own head, while its entries pass their check.
func (q *Queues) walk(list uint64, read func(entry uint64) bool) {
	const mostSteps = 1 << 17
	for entry := q.word(list); entry != 0 && entry != list; entry = q.word(entry) {
		if q.steps++; q.steps > mostSteps || !read(entry) {
			q.Torn = true
			return
		}
	}
}

// bySource walks the list at an offset in each item of an array.
func (q *Queues) bySource(array, offset uint64, read func(entry, source uint64) bool) {
	for c := range uint64(chunks) {
		for i, chunk := uint64(0), q.word(array+8*c); chunk != 0 && i < chunks; i++ {
			q.walk(chunk+i*q.word(array+8*chunks)+offset, func(entry uint64) bool { return read(entry, c*chunks+i) })
		}
	}
}

// readTCP is for xnet_srx and xnet_xfer_entry. Messages past the provider's limits stay in their socket, unseen.
func (q *Queues) readTCP(array uint64) {
	const sequence, tag, ignore, source, flags, context, header, plainMessage, hasData = 128, 136, 144, 152, 160, 176, 192, 1, 1
	posted := func(entry, from uint64) bool {
		e := Entry{Tag: q.word(entry + tag), Ignore: q.word(entry + ignore), Source: q.word(entry + source), Context: q.word(entry + context), sequence: q.word(entry + sequence)}
		return q.add(&q.Posted, e, q.word(entry+flags)&taggedReceive == taggedReceive && (from == AnySource || from == e.Source))
	}
	q.Traffic = q.word(array + 2*arraySize + 8)
	q.walk(array-listSize, func(entry uint64) bool { return posted(entry, AnySource) })
	q.bySource(array, 0, posted)
	q.bySource(array+arraySize, listSize, func(entry, from uint64) bool {
		e := Entry{Tag: q.word(entry + tag), Source: from, HasData: q.memory.Number(entry+header+2, 2)&hasData != 0, Large: q.memory.Number(entry+header+1, 1) != plainMessage}
		sent := entry + header + 16
		if e.HasData {
			e.Data, sent = q.word(sent), sent+8
		}
		return q.add(&q.Unexpected, e, q.word(sent) == e.Tag)
	})
}

// readCommon is for util_srx_ctx and util_rx_entry.
func (q *Queues) readCommon(array uint64) {
	const source, size, tag, data, flags, context, sequence, ignore, largestInline = 24, 32, 40, 48, 56, 64, 112, 120, 4096
	reader := func(into *[]Entry) func(entry, from uint64) bool {
		return func(entry, from uint64) bool {
			e := Entry{
				Tag: q.word(entry + tag), Ignore: q.word(entry + ignore), Source: q.word(entry + source), Context: q.word(entry + context),
				Data: q.word(entry + data), HasData: q.word(entry+flags)&remoteData != 0, Large: q.word(entry+size) > largestInline, sequence: q.word(entry + sequence),
			}
			return q.add(into, e, q.word(entry+flags)&taggedReceive == taggedReceive && (from == AnySource || from == e.Source))
		}
	}
	posted, unexpected, lists := reader(&q.Posted), reader(&q.Unexpected), array+2*arraySize
	q.Traffic = q.word(array - 2*listSize - 8)
	q.walk(array-listSize, func(entry uint64) bool { return posted(entry, AnySource) })
	q.bySource(array+arraySize, 0, posted)
	q.walk(lists+listSize, func(entry uint64) bool { return unexpected(entry, AnySource) })
	q.bySource(lists+3*listSize, 2*listSize, unexpected)
}

func (q *Queues) add(into *[]Entry, e Entry, passes bool) bool {
	if passes {
		*into = append(*into, e)
	}
	return passes
}
