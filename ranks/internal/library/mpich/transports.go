package mpich

import (
	"fmt"
	"math/bits"
	"os"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/library/fabric"
	"mpistuck/ranks/internal/library/queues"
	"mpistuck/ranks/internal/library/ucx"
)

func version(major, minor int) int { return 100*major + minor }

// version only chooses among layouts, each of which is then checked.
func (r *Rank) version() int {
	var major, minor int
	_, _ = fmt.Sscanf(r.library.Text("MPII_Version_string"), "%d.%d", &major, &minor)
	if r.layout.comm.hasGroups {
		major = max(major, 5)
	}
	return version(major, minor)
}

// readUCX decodes tags of 16 bits of context, 16 of source, and 32 that hold the tag and marks of MPICH's own.
func (r *Rank) readUCX(found *ucx.Queues) bool {
	if found == nil {
		return false
	}
	marks := uint64(0)
	if r.version() >= version(4, 3) { // for its active messages, and then for dynamic processes
		marks = map[bool]uint64{false: 1 << 31, true: 3 << 30}[r.version() >= version(5, 0)]
	}
	decode := func(tag, mask uint64) (envelope, bool) {
		source, own, sourceMask := int(tag>>32&0xffff), int(uint32(tag)), mask>>32&0xffff
		if sourceMask == 0 {
			source = AnySource
		}
		if mask&1 == 0 {
			own = inspect.AnyTag
		}
		e, valid := r.decode(tag>>48, source, own)
		e.internal = e.internal || tag&marks != 0
		return e, valid && mask>>48 == 0xffff && (sourceMask == 0 || sourceMask == 0xffff)
	}
	torn := found.Torn
	for _, posted := range found.Posted {
		if e, valid := decode(posted.Tag, posted.Mask); valid {
			r.addReceive(found.Owner(posted, r.isPendingReceive), posted.Sequence, e, 0)
		} else {
			torn = true
		}
	}
	for _, m := range found.Unexpected {
		if e, valid := decode(m.Tag, ^uint64(0)); valid { // one may be for a communicator that is yet to be made
			r.addMessage(e, m.Awaited)
		}
	}
	if r.Traffic = found.Traffic; torn {
		r.Partial = queues.Torn
	}
	return true
}

// ofiLayout is one of MPICH's two ways to fill libfabric's tag: a protocol, a context, perhaps a source, a tag.
type ofiLayout struct{ context, source, tag int }

var withData, withSource = ofiLayout{20, 0, 31}, ofiLayout{16, 23, 19}

func (l ofiLayout) split(bits uint64) (protocol, context uint64, source, tag int) {
	field := func(width int) (n uint64) {
		n, bits = bits&(1<<width-1), bits>>width
		return n
	}
	tag, source, context = int(field(l.tag)), int(field(l.source)), field(l.context)
	return bits, context, source, tag
}

func (r *Rank) readFabric() bool {
	if r.layout.noEndpoint.Load() {
		return false
	}
	slot := r.slot("endpoint", func(at, word uint64) uint64 {
		if word%8 == 0 && word-r.imageAt >= uint64(len(r.image)) && fabric.IsEndpoint(r.view, r.memory, word) {
			return at
		}
		return 0
	})
	found := fabric.Read(r.memory, r.word(slot))
	if r.layout.noEndpoint.Store(slot == 0 && r.started); slot == 0 || found == nil {
		return false
	}
	torn := found.Torn
	for _, posted := range found.Posted {
		torn = !r.addFabricReceive(posted) || torn
	}
	for _, m := range found.Unexpected {
		const sourceBits = 30
		protocol, context, source, tag := map[bool]ofiLayout{true: withData, false: withSource}[m.HasData].split(m.Tag)
		if m.HasData {
			source = int(m.Data & (1<<sourceBits - 1))
		}
		if e, valid := r.decode(context, source, tag); valid && (m.Source == fabric.AnySource || r.rankAtAddress(m.Source) == e.peer) {
			r.addMessage(e, protocol != 0 || m.Large)
		}
	}
	if r.Traffic = found.Traffic; torn {
		r.Partial = queues.Torn
	}
	return true
}

func (r *Rank) addFabricReceive(posted fabric.Entry) bool {
	layout := withData
	if bits.Len64(posted.Ignore) > withSource.context+withSource.source+withSource.tag {
		layout = withSource
	}
	protocol, context, source, tag := layout.split(posted.Tag)
	_, _, anySource, anyTag := layout.split(posted.Ignore)
	at, _ := slices.BinarySearch(r.requests, posted.Context)
	if protocol != 0 || at == 0 || posted.Context >= r.requests[at-1]+r.layout.requests.size {
		return true // it awaits an acknowledgement, or is for active messages
	}
	if anyTag != 0 {
		tag = inspect.AnyTag
	}
	if layout.source == 0 || anySource != 0 {
		source = AnySource
	}
	e, valid := r.decode(context, source, tag)
	if layout.source == 0 && posted.Source != fabric.AnySource {
		e.peer = r.rankAtAddress(posted.Source)
		valid = valid && e.on.Members.Contains(e.peer)
	}
	if valid {
		r.addReceive(r.requests[at-1], 0, e, 0)
	}
	return valid
}

// rankAtAddress goes through MPICH's table of addresses, which has the world's size, and in each entry
// another of as many indexes. They are not in order, since one rank of each node is entered first.
func (r *Rank) rankAtAddress(index uint64) int {
	if r.addresses == nil {
		read := func(at, table uint64) uint64 {
			// The next variable is an array of all such tables, with this one first.
			if r.word(r.word(at+8)) == table {
				r.addresses = r.addressesIn(table)
			}
			if r.addresses == nil {
				return 0
			}
			return at
		}
		slot := r.slot("addresses", read)
		if read(slot, r.word(slot)); r.addresses == nil {
			r.addresses = map[uint64]int{}
		}
	}
	if rank, known := r.addresses[index]; known {
		return rank
	}
	return inspect.OutsideRank
}

func (r *Rank) addressesIn(table uint64) map[uint64]int {
	toSize, toEntries := uint64(0), uint64(8)
	if r.version() < version(4, 1) {
		toSize, toEntries = 8, 16
	} else if r.version() < version(5, 0) {
		toSize = 4
	}
	// The size of an entry follows from that of glibc's block, which is rounded up to a page if it is mapped.
	const isMapped = 2
	block, slack, size := r.word(table-8), uint64(32), uint64(r.WorldSize)
	if block&isMapped != 0 {
		slack += uint64(os.Getpagesize())
	}
	for stride := (block&^7 - toEntries) / size &^ 7; r.int(table+toSize) == r.WorldSize && stride > 0 && stride*size+toEntries+slack >= block&^7; stride -= 8 {
		ranks := map[uint64]int{}
		for rank := 0; rank < r.WorldSize && len(ranks) == rank; rank++ {
			if index := r.word(table + toEntries + uint64(rank)*stride); index < uint64(r.WorldSize) {
				ranks[index] = rank
			}
		}
		if len(ranks) == r.WorldSize {
			return ranks
		}
	}
	return nil
}
