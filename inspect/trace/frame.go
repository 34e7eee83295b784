// Package trace writes and reads recordings of a job. docs/trace-format.md describes the file.
package trace

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"mpistuck/internal/delta"
)

// A file begins with the signature and the version. Raise the version when a release can no longer
// make sense of its successor's files; adding a field to the Snapshot does not need that.
const (
	signature    = "\x89mpistuck\r\n\x1a\n\x00"
	version      = 1
	preambleSize = int64(len(signature) + 2)
)

// A frame begins with the marker, its kind, the payload's length, a time, and a checksum of the rest.
const (
	marker        = "\xf5MS"
	kindAt        = 3
	lengthAt      = 4
	timeAt        = 8
	checksumAt    = 16
	frameHeadSize = 20
)

// The kinds of frame.
const (
	headerFrame     = 'H'
	keyFrame        = 'K'
	deltaFrame      = 'D'
	operationsFrame = 'O'
	indexFrame      = 'I'
)

var (
	errCutShort = errors.New("it is cut short")
	errChecksum = errors.New("a checksum does not match")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Neither can fail with these options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(largestFrame))
		return decoder
	})
)

type frame struct {
	kind    byte
	time    int64
	payload []byte
}

func (f frame) size() int64 { return frameHeadSize + int64(len(f.payload)) }

func checksum(head, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(head[:checksumAt], castagnoli), castagnoli, payload)
}

func appendFrame(out []byte, f frame) []byte {
	head := binary.LittleEndian.AppendUint32(append([]byte(marker), f.kind), uint32(len(f.payload)))
	head = binary.LittleEndian.AppendUint64(head, uint64(f.time))
	head = binary.LittleEndian.AppendUint32(head, checksum(head, f.payload))
	return append(append(out, head...), f.payload...)
}

func readFrame(file *io.SectionReader, offset int64) (frame, error) {
	head := make([]byte, frameHeadSize)
	if err := readFully(file, head, offset); err != nil {
		return frame{}, err
	}
	f := frame{kind: head[kindAt], time: int64(binary.LittleEndian.Uint64(head[timeAt:]))}
	length, limit := uint64(binary.LittleEndian.Uint32(head[lengthAt:])), uint64(largestFrame)
	if f.kind == headerFrame || f.kind == indexFrame {
		limit = largestListing
	}
	switch {
	case string(head[:kindAt]) != marker:
		return frame{}, delta.ErrMalformed
	case length > limit:
		return frame{}, delta.TooLarge("a frame of %d bytes", length, limit)
	case offset+frameHeadSize+int64(length) > file.Size():
		return frame{}, errCutShort
	}
	f.payload = make([]byte, length)
	if err := readFully(file, f.payload, offset+frameHeadSize); err != nil {
		return frame{}, err
	}
	if checksum(head, f.payload) != binary.LittleEndian.Uint32(head[checksumAt:]) {
		return frame{}, errChecksum
	}
	return f, nil
}

func readFully(file io.ReaderAt, into []byte, offset int64) error {
	n, err := file.ReadAt(into, offset)
	switch {
	case n == len(into):
		return nil
	case errors.Is(err, io.EOF):
		return errCutShort
	}
	return err
}

// patch decompresses a frame that holds one.
func (f frame) patch() ([]byte, error) {
	patch, err := decompressor().DecodeAll(f.payload, nil)
	switch {
	case errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded):
		return nil, delta.ErrHeavy
	case err != nil:
		return nil, delta.ErrMalformed
	}
	return patch, nil
}

// The limits on what a trace may claim. docs/trace-format.md states them.
const (
	largestFrame   = 256 << 20 // as stored, and decompressed
	largestListing = 64 << 10  // a header or index frame
	mostOperations = 1 << 20   // between two snapshots
	mostSnapshots  = 1 << 24
	longestGroup   = 256 // snapshots from one key frame to the next
)
