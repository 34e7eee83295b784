package mlx5

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"mpistuck/inspect"
	"mpistuck/internal/seeded"
)

// These rings are made up. fixtures/mlx5 has real ones.
const doorbellAt, bufferAt = 64, 128

func memoryOf(data []byte) Memory {
	return func(address uint64, size int) []byte {
		from := min(address, uint64(len(data)))
		return append([]byte(nil), data[from:min(from+uint64(size), uint64(len(data)))]...)
	}
}

func TestACQGivesItsNewestCompletionsAfterAnyNumberOfLaps(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		cq := CQ{Ring: Ring{bufferAt, doorbellAt, 1 << rapid.IntRange(1, 5).Draw(t, "size"), 64 << rapid.IntRange(0, 1).Draw(t, "stride")}}
		written := rapid.Uint32Range(0, 5*cq.Count).Draw(t, "written")
		consumed := written - rapid.Uint32Range(0, min(written, cq.Count)).Draw(t, "waiting")
		if rapid.Bool().Draw(t, "the program keeps its index to itself") {
			consumed = 0
		}
		data := make([]byte, bufferAt+cq.Count*cq.Stride)
		ring := slots{&cq, data[bufferAt:]}
		for index := range max(written, cq.Count) {
			if ring.at(index)[cqeOwner] = cqeInvalid<<4 | 1; index < written {
				be.PutUint16(ring.at(index)[cqeCounter:], uint16(index))
				ring.at(index)[cqeOwner] = uint8(index / cq.Count & 1)
			}
		}
		be.PutUint32(data[doorbellAt:], consumed)
		got, err := memoryOf(data).ReadCQ(&cq)
		if err != nil || len(got.Entries) != int(min(written, cq.Count)) || got.Written%(2*cq.Count) != written%(2*cq.Count) ||
			got.HasConsumer != (consumed > 0 || written == 0) || got.Consumed != consumed || got.Whole && written > cq.Count {
			t.Fatalf("got %+v, %v", got, err)
		}
		for i, e := range got.Entries {
			if int(e.Counter) != int(written)-len(got.Entries)+i {
				t.Fatalf("entry %d is %+v", i, e)
			}
		}
	})
}

func TestArmsAreInferredFromWhatCameSince(t *testing.T) {
	const solicited, oneEvent = 1 << 24, 1 << 28
	c := Completions{Written: 7, HasConsumer: true, Entries: []CQE{{Solicited: true}, {}, {}}}
	for word, want := range map[uint32]bool{0: false, 7: true, oneEvent | 7: true, 6: false, solicited | 5: true, solicited | 4: false, solicited | 1: false} {
		if armed, _ := c.armedBy(word, 8); armed != want {
			t.Errorf("with the arm word %#x it is armed: %v", word, armed)
		}
	}
}

func TestSendsAroundTheEndOfTheRingAndOfTheCounter(t *testing.T) {
	q := SendQueue{Ring{bufferAt, doorbellAt, 8, blockSize}, 17, true}
	data, index := make([]byte, bufferAt+8*blockSize), uint16(65533)
	post := func(opcode, flags uint8, words ...uint32) {
		wqe := be.AppendUint32(be.AppendUint32(nil, uint32(index)<<8|uint32(opcode)), 17<<8|uint32(1+len(words)/4))
		for _, word := range append([]uint32{uint32(flags), 0}, words...) {
			wqe = be.AppendUint32(wqe, word)
		}
		for ; len(wqe) > 0; index++ {
			wqe = wqe[copy(data[bufferAt+index%8*blockSize:][:blockSize], wqe):]
		}
	}
	post(0x0a, signalledBit, 0, 0, 40, 7, highBit|5, 0, 0, 0)
	post(0x10, signalledBit, 0, 0, 41, 7 /* remote */, 0, 0x5000, 9, 0 /* buffers */, 100, 3, 0, 0x1000, 28, 4, 0, 0x2000)
	post(0x0a, 0, 0, 0, highBit|42, 0xc001, 0, 0, 0, 0, 0, 0, 0xffff, 0x0a000002 /* inline */, highBit|20, 0, 0, 0, 0, 0, 0, 0)
	post(0x15, 0, 0, 0, 43, 7, 0, 0x6000, 9, 0 /* operands */, highBit, 1, 2, 3, 4, 5, 0, 0x3000)
	want := []Request{
		{inspect.WorkRequest{WRID: 65534, Opcode: "RDMA read", Bytes: 128, Local: 0x1000, Remote: 0x5000, Signalled: true, Peer: "lid 7", PeerQPN: 41}, 3},
		{inspect.WorkRequest{WRID: 0, Opcode: "send", Bytes: 20, Peer: "10.0.0.2", PeerQPN: 42}, 0},
		{inspect.WorkRequest{WRID: 2, Opcode: "masked fetch and add", Bytes: 4, Local: 0x3000, Remote: 0x6000, Peer: "lid 7", PeerQPN: 43}, 5},
	}
	for _, completed := range []string{"intact", "overwritten"} {
		got, err := memoryOf(data).Sends(q, 65533, index, true)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("with the completed request %s: %v\n%s", completed, err, diff)
		}
		clear(data[bufferAt+65533%8*blockSize:][:blockSize])
	}
	if got, err := memoryOf(data).Sends(q, 65534, index+1, false); err == nil {
		t.Errorf("a block that holds no request gives %+v", got)
	}
}

func FuzzScribbledRings(f *testing.F) {
	for _, pattern := range []string{"\x00", "\xff", "\x0c", "\x00\x00\x00\x0a\x00\x00\x11\x3f", "\x00\x00\x00\x01"} {
		for compression := range uint8(3) {
			f.Add([]byte(pattern), compression, uint16(0), uint16(16))
		}
	}
	f.Fuzz(func(t *testing.T, pattern []byte, compression uint8, first, posted uint16) {
		data := make([]byte, bufferAt+32*blockSize)
		for done := copy(data, pattern); done > 0 && done < len(data); {
			done += copy(data[done:], data[:done])
		}
		ring := Ring{bufferAt, doorbellAt, 32, blockSize}
		c, _ := memoryOf(data).ReadCQ(&CQ{Ring: ring, Compression: Compression(compression % 3)})
		requests, _ := memoryOf(data).Sends(SendQueue{ring, 17, compression&4 != 0}, first, posted, compression&8 != 0)
		if len(c.Entries) > 3*32 || len(requests) > 32 {
			t.Errorf("32 slots gave %d CQEs and %d requests", len(c.Entries), len(requests))
		}
	})
}

func TestAProgramMayRestWithinACompressedBlock(t *testing.T) {
	const receive, zipped = 2 << 4, formatZipped << 2
	for compression, block := range map[Compression]uint8{Titled: receive | zipped, Enhanced: 4<<4 | zipped} {
		cq := CQ{Ring: Ring{bufferAt, doorbellAt, 16, 64}, Compression: compression}
		data := make([]byte, bufferAt+16*64)
		ring := slots{&cq, data[bufferAt:]}
		for index := range uint32(16) {
			ring.at(index)[cqeOwner] = cqeInvalid << 4
			be.PutUint32(ring.at(index)[cqeBytes:], 8000)
		}
		// One whole CQE, a block of five of which two have been read, and another whole one.
		for index, owner := range map[uint32]uint8{0: receive, 1: block, 2: block&^(4<<4) | zipped, 3: block&^(4<<4) | zipped, 6: receive} {
			ring.at(index)[cqeOwner] = owner
		}
		be.PutUint32(ring.at(1)[cqeBytes:], 5)
		be.PutUint32(data[doorbellAt:], 3)
		if got, err := memoryOf(data).ReadCQ(&cq); err != nil || got.Written != 7 || got.Consumed != 3 || len(got.Entries) != 7 {
			t.Errorf("layout %d gives %+v, %v", compression, got, err)
		}
	}
}
