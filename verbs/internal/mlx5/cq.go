package mlx5

import (
	"encoding/binary"
	"errors"
)

// Compression is a layout of compressed CQEs.
type Compression uint8

// The layouts.
const (
	Uncompressed Compression = iota
	// Titled has a CQE that counts a block, and then arrays of 8 mini CQEs.
	Titled
	// Enhanced has up to 7 mini CQEs in one slot, which take the rest from the last whole CQE.
	Enhanced
)

// CQ is a completion queue.
type CQ struct {
	Ring
	Compression
	// Interface is UCX's struct that holds its record of the CQ, or 0.
	Interface uint64
	record    uint64 // of the consumer index in there, once it has been found
}

// CQE is a completion.
type CQE struct {
	Index            uint32 // in the CQ
	QPN              uint32
	Counter          uint16 // the first block of a send, or the number of a receive
	Send, Solicited  bool
	Syndrome, Vendor uint8 // 0 without an error
}

// Completions is what a CQ held at one moment.
type Completions struct {
	Entries []CQE // oldest first, read or not
	Whole   bool  // they begin with the CQ's first
	// Written is how many there have been, and Consumed how many were read. Without HasConsumer the
	// first is right only modulo two laps, and the second is unknown.
	Written, Consumed uint32
	HasConsumer       bool
	// Armed is inferred: the CQ was once armed, and nothing that raises an event has come since.
	Armed, SolicitedOnly bool
}

// Offsets in struct mlx5_cqe64 and struct mlx5_err_cqe, which are the last 64 bytes of a slot.
const (
	cqeSize      = 64
	cqeBytes     = 44
	cqeVendor    = 54
	cqeSyndrome  = 55
	cqeQPN       = 56
	cqeCounter   = 60
	cqeSignature = 62
	cqeOwner     = 63 // the opcode, the format, "solicited", and the parity of the lap
	miniSize     = 8

	cqeSend         = 0
	cqeLastReceive  = 4
	cqeSendError    = 13
	cqeReceiveError = 14
	cqeInvalid      = 15
	formatZipped    = 3

	indexMask = 1<<24 - 1 // of the indexes in a doorbell record
)

// ReadCQ copies and decodes a CQ.
func (m Memory) ReadCQ(cq *CQ) (c Completions, err error) {
	if !cq.valid() || cq.Stride < cqeSize {
		return c, ErrUnreadable
	}
	for range attempts {
		if c, err = m.tryCQ(cq); !errors.Is(err, ErrMoving) {
			break
		}
	}
	return c, err
}

func (m Memory) tryCQ(cq *CQ) (Completions, error) {
	before, known := m.consumer(cq)
	data, err := m.entries(cq.Ring, 0, cq.Count)
	_, arm, doorbellErr := m.doorbell(cq.Ring)
	after, _ := m.consumer(cq)
	ring := slots{cq, data}
	switch {
	case err != nil || doorbellErr != nil:
		return Completions{}, ErrUnreadable
	case !known && cq.Compression != Uncompressed:
		return Completions{}, errNoConsumer
	case known && after-before > cq.Count/2:
		return Completions{}, ErrMoving
	case !known:
		before = ring.producer()
	}
	start, found := ring.blockEnd(before)
	if !found {
		return Completions{}, errNoBlock
	}
	c := ring.decode(start)
	if c.HasConsumer = known || c.Written == 0; known {
		c.Consumed = c.Written - uint32(max(0, int32(c.Written-after)))
	}
	c.Armed, c.SolicitedOnly = c.armedBy(arm, cq.Count)
	return c, nil
}

// consumer returns how many CQEs the program has read. A release build of UCX leaves the doorbell
// record at 0. Its uct_ib_mlx5_cq_t has the ring's address, then that count, and soon the record's address.
func (m Memory) consumer(cq *CQ) (index uint32, known bool) {
	if cq.Interface == 0 {
		index, _, err := m.doorbell(cq.Ring)
		return index & indexMask, err == nil && index != 0
	}
	const interfaceSize, reach = 128 << 10, 64
	word := func(data []byte, at int) uint64 { return binary.NativeEndian.Uint64(data[at:]) }
	if cq.record == 0 {
		data := m(cq.Interface, interfaceSize)
		for at := 0; at+reach <= len(data) && cq.record == 0; at += 8 {
			for near := at + 16; word(data, at) == cq.Buffer+uint64(cq.Stride)-cqeSize && near < at+reach; near += 8 {
				if word(data, near) == cq.Doorbell {
					cq.record = cq.Interface + uint64(at) + 8
				}
			}
		}
	}
	if data := m(cq.record, 4); len(data) == 4 {
		return binary.NativeEndian.Uint32(data), true
	}
	return 0, false
}

// armedBy reads an arm word, which is never cleared. It has the consumer index of the last arm.
func (c *Completions) armedBy(word, count uint32) (armed, solicitedOnly bool) {
	const solicitedBit = 1 << 24
	since := (c.Written - word) & indexMask
	if !c.HasConsumer {
		since %= 2 * count
	}
	if word == 0 || int(since) > len(c.Entries) {
		return false, false
	}
	for _, e := range c.Entries[len(c.Entries)-int(since):] {
		if word&solicitedBit == 0 || e.Solicited || e.Syndrome != 0 {
			return false, false
		}
	}
	return true, word&solicitedBit != 0
}

// slots is a copy of a CQ's ring.
type slots struct {
	*CQ
	data []byte
}

func (s slots) at(index uint32) []byte {
	return s.data[(index%s.Count+1)*s.Stride-cqeSize:][:cqeSize]
}

func (s slots) zipped(index uint32) bool {
	return s.Compression != Uncompressed && s.at(index)[cqeOwner]>>2&3 == formatZipped
}

// written reports whether the adapter has filled a slot in the lap of that index.
func (s slots) written(index uint32) bool {
	cqe, lap := s.at(index), uint8(index/s.Count)
	if s.Compression == Enhanced {
		return cqe[cqeSignature] == lap && cqe[cqeOwner]>>4 != cqeInvalid
	}
	return cqe[cqeOwner]&1 == lap&1 && cqe[cqeOwner]>>4 != cqeInvalid
}

// producer finds the end of the newest lap of an uncompressed ring.
func (s slots) producer() uint32 {
	index := uint32(s.at(0)[cqeOwner]&1) * s.Count
	switch {
	case s.at(0)[cqeOwner]>>4 == cqeInvalid:
		return 0
	case index == 0 && s.at(s.Count - 1)[cqeOwner]>>4 != cqeInvalid:
		index = 2 * s.Count
	}
	for end := index + s.Count; index < end && s.written(index); {
		index++
	}
	return index
}

// span is how many completions a slot stands for. The slots of the others are left as they were.
func (s slots) span(index uint32) uint32 {
	switch cqe := s.at(index); {
	case !s.zipped(index):
		return 1
	case s.Compression == Enhanced:
		return min(uint32(cqe[cqeOwner]>>4)+1, 7)
	default:
		return max(1, min(be.Uint32(cqe[cqeBytes:]), s.Count))
	}
}

// blockEnd moves an index on to the end of the block that it lies within, as the program may rest there.
// The program marks each slot of a block as it gets to it, so the block is found from the last whole CQE.
func (s slots) blockEnd(index uint32) (end uint32, found bool) {
	if !s.written(index) || !s.zipped(index) {
		return index, true
	}
	for end = index; end > 0 && s.zipped(end-1); end-- {
		if !s.written(end-1) || index-end >= s.Count {
			return 0, false
		}
	}
	for int32(index-end) > 0 {
		end += s.span(end)
	}
	return end, true
}

// decode reads on from the consumer's index to the newest CQE, and back as far as the ring is intact.
// Behind the consumer it starts at a whole CQE, as a slot within a block looks like the start of one.
func (s slots) decode(consumed uint32) Completions {
	end := consumed
	for end-consumed < s.Count && s.written(end) {
		end += s.span(end)
	}
	index := end - min(end, s.Count)
	c := Completions{Entries: make([]CQE, 0, end-index), Whole: index == 0}
	var last CQE
	for inStep := c.Whole; int32(end-index) > 0; {
		if inStep = s.written(index) && (inStep || index == consumed || !s.zipped(index)); !inStep {
			if int32(index-consumed) >= 0 {
				break
			}
			c.Entries, c.Whole, index = c.Entries[:0], false, index+1
			continue
		}
		c.Entries = s.expand(c.Entries, index, last)
		index, last = index+s.span(index), c.Entries[len(c.Entries)-1]
	}
	c.Written = index
	return c
}

// expand appends the completions of one slot. last is the one before them.
func (s slots) expand(entries []CQE, index uint32, last CQE) []CQE {
	if !s.zipped(index) {
		return append(entries, parseCQE(s.at(index), index))
	}
	title, first := last, last.Counter+1
	if s.Compression == Titled {
		title = parseCQE(s.at(index), index)
		first = title.Counter
	}
	for n := range s.span(index) {
		array := index
		if s.Compression == Titled {
			array += max(1, n&^7)
		}
		e := title
		if e.Index, e.Counter = index+n, first+uint16(n); e.Send {
			e.Counter = be.Uint16(s.at(array)[n%8*miniSize:])
		}
		entries = append(entries, e)
	}
	return entries
}

// parseCQE gives a CQE that is neither a send's nor a receive's no QP.
func parseCQE(cqe []byte, index uint32) CQE {
	opcode := cqe[cqeOwner] >> 4
	e := CQE{Index: index, Counter: be.Uint16(cqe[cqeCounter:]), Send: opcode == cqeSend || opcode == cqeSendError, Solicited: cqe[cqeOwner]&2 != 0}
	failed := opcode == cqeSendError || opcode == cqeReceiveError
	if failed {
		e.Syndrome, e.Vendor = cqe[cqeSyndrome], cqe[cqeVendor]
	}
	if failed || opcode <= cqeLastReceive {
		e.QPN = be.Uint32(cqe[cqeQPN:]) & indexMask
	}
	return e
}

// Failed is false for a receive that the sender gave up on, which only uses up its buffer.
func (e CQE) Failed() bool {
	const remoteAbort = 0x22
	return e.Syndrome != 0 && (e.Send || e.Syndrome != remoteAbort)
}

// statuses has the ibv_wc_status for each MLX5_CQE_SYNDROME.
var statuses = map[uint8]uint32{0x01: 1, 0x02: 2, 0x04: 4, 0x05: 5, 0x06: 6, 0x10: 7, 0x11: 8, 0x12: 9, 0x13: 10, 0x14: 11, 0x15: 12, 0x16: 13, 0x22: 16}

// Status is the ibv_wc_status of a CQE with an error.
func (e CQE) Status() uint32 {
	const generalError = 21
	if status, known := statuses[e.Syndrome]; known {
		return status
	}
	return generalError
}
