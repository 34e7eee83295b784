package mlx5

import (
	"mpistuck/inspect"
	"mpistuck/verbs/internal/words"
)

// SendQueue is the send side of a QP.
type SendQueue struct {
	Ring
	QPN       uint32
	Addressed bool // each request names its peer, as on UD and DC
}

// Request is a send, whose WRID is the number of its first block.
type Request struct {
	inspect.WorkRequest
	LKey uint32 // of its first buffer, or 0
}

// Sizes and offsets in a WQE.
const (
	blockSize   = 64
	segmentSize = 16
	mostBlocks  = 16 // of one WQE

	wqeIndex     = 1
	wqeOpcode    = 3
	wqeQPN       = 4 // with the number of segments in its low byte
	wqeFlags     = 11
	signalledBit = 8

	addressQPN    = 8 // with the bit that makes the address 48 bytes long
	addressLID    = 14
	addressGlobal = 28
	globalBit     = 1 << 30
	addressGID    = 32
	highBit       = 1 << 31
	firstUDPLID   = 0xc000 // RoCE keeps a UDP port where InfiniBand has a LID
)

type operation struct {
	name                 string
	remote, data, atomic bool
}

var operations = map[uint8]operation{
	0x00: {name: "no-op"},
	0x01: {name: "send with invalidate", data: true},
	0x08: {name: "RDMA write", remote: true, data: true},
	0x09: {name: "RDMA write with immediate", remote: true, data: true},
	0x0a: {name: "send", data: true},
	0x0b: {name: "send with immediate", data: true},
	0x10: {name: "RDMA read", remote: true, data: true},
	0x11: {"compare and swap", true, true, true},
	0x12: {"fetch and add", true, true, true},
	0x14: {"masked compare and swap", true, true, true},
	0x15: {"masked fetch and add", true, true, true},
	0x1b: {name: "local invalidate"},
	0x25: {name: "key change"},
	0x28: {name: "tag matching"},
	0x2f: {name: "memory copy"},
}

// Sends returns the requests from the block first up to posted. If completed is set, first is that of
// the last completed request, which is left out.
func (m Memory) Sends(q SendQueue, first, posted uint16, completed bool) ([]Request, error) {
	blocks := uint32(posted - first)
	switch {
	case blocks == 0 && !completed:
		return nil, nil
	case !q.valid() || q.Stride != blockSize:
		return nil, ErrUnreadable
	case blocks == 0 || blocks > q.Count+mostBlocks:
		return nil, ErrMoving
	}
	// A completed request may have been overwritten, and then only the next one's header shows its length.
	skip := blocks - min(blocks, q.Count)
	data, err := m.entries(q.Ring, uint32(first)+skip, blocks-skip)
	if err != nil {
		return nil, err
	}
	for start := skip; start <= min(blocks, mostBlocks) && (completed || start == 0); start++ {
		requests, whole := q.parse(data[(start-skip)*blockSize:], first+uint16(start))
		switch {
		case whole && completed && start == 0:
			return requests[1:], nil
		case whole && (start < blocks || blocks == 1):
			return requests, nil
		}
	}
	return nil, ErrMoving
}

// parse reports whether the blocks are exactly a row of this QP's requests.
func (q SendQueue) parse(data []byte, index uint16) (requests []Request, whole bool) {
	for len(data) > 0 {
		header := be.Uint32(data[wqeQPN:])
		size := int(header&0x3f) * segmentSize
		if be.Uint16(data[wqeIndex:]) != index || header>>8 != q.QPN || size == 0 || size > len(data) {
			return nil, false
		}
		request := q.request(data[:size])
		request.WRID = uint64(index)
		blocks := (size + blockSize - 1) / blockSize
		requests, data, index = append(requests, request), data[blocks*blockSize:], index+uint16(blocks)
	}
	return requests, true
}

func (q SendQueue) request(wqe []byte) (r Request) {
	op, known := operations[wqe[wqeOpcode]]
	if r.Opcode, r.Signalled = op.name, wqe[wqeFlags]&signalledBit != 0; !known {
		r.Opcode = words.Names{}.Of(uint32(wqe[wqeOpcode]))
	}
	rest := wqe[segmentSize:]
	if q.Addressed && op.data && len(rest) > 0 {
		r.Peer, r.PeerQPN, rest = destination(rest)
	}
	if op.remote && len(rest) > 0 {
		r.Remote, rest = be.Uint64(rest), rest[segmentSize:]
	}
	if op.atomic && len(rest) > 0 { // the operands' size varies, and the one buffer comes last
		rest = rest[len(rest)-segmentSize:]
	}
	for op.data && len(rest) > 0 {
		count, size := be.Uint32(rest), segmentSize
		if count&highBit != 0 { // the data follows inline
			count &^= highBit
			size = (4 + int(count) + segmentSize - 1) &^ (segmentSize - 1)
		} else if r.Local == 0 {
			r.LKey, r.Local = be.Uint32(rest[4:]), be.Uint64(rest[8:])
		}
		r.Bytes, rest = r.Bytes+uint64(count), rest[min(size, len(rest)):]
	}
	return r
}

// destination reads a struct mlx5_wqe_av, of which a compact one has only the first segment.
func destination(av []byte) (address string, qpn uint32, rest []byte) {
	qpn, rest = be.Uint32(av[addressQPN:]), av[segmentSize:]
	if lid := be.Uint16(av[addressLID:]); lid != 0 && lid < firstUDPLID {
		address = words.LID(uint64(lid))
	}
	if qpn&highBit != 0 && len(av) >= 3*segmentSize {
		if rest = av[3*segmentSize:]; address == "" || be.Uint32(av[addressGlobal:])&globalBit != 0 {
			address = words.GID([16]byte(av[addressGID:]))
		}
	}
	return address, qpn & indexMask, rest
}
