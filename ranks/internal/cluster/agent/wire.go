// Package agent is the part of mpistuck that runs on each node, and the protocol that it speaks.
//
// srun merges the output of all nodes line by line, and a login may add any text of its own. So
// everything travels as short lines of this form, and all other text is ignored:
//
//	#mpistuck NODE hello VERSION MACHINE
//	#mpistuck NODE more BASE64           part of a frame
//	#mpistuck NODE last BASE64           its last part
//	#mpistuck NODE ended STATUS
//
// The first and the last must keep their form in every version. A frame is CBOR, compressed with
// zstd if that pays, and a checksum.
package agent

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"strings"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/zstd"
)

// Marker begins every line.
const Marker = "#mpistuck "

// Unnamed stands for the node where a connection serves only one.
const Unnamed = "-"

// The kinds of line.
const (
	Hello = "hello"
	Ended = "ended"
	More  = "more"
	Last  = "last"
)

const (
	// longestLine is below the 1,024 bytes that srun keeps together.
	longestLine  = 1000
	largestFrame = 64 << 20
)

// Line is one line of the protocol. For any other text, Kind is empty and Rest is that text.
type Line struct{ Node, Kind, Rest string }

// Lines yields the lines of a stream until it ends.
func Lines(stream io.Reader) iter.Seq[Line] {
	return func(yield func(Line) bool) {
		buffer := bufio.NewReaderSize(stream, 4*longestLine)
		var before []byte
		for {
			text, err := buffer.ReadSlice('\n')
			if errors.Is(err, bufio.ErrBufferFull) {
				before = append(before[:0], text[len(text)-longestLine:]...) // noise may run on into a line
				continue
			}
			if len(before) > 0 {
				text, before = append(before, text...), nil
			}
			if len(text) > 0 && !yield(parseLine(text)) || err != nil {
				return
			}
		}
	}
}

func parseLine(text []byte) Line {
	text = bytes.TrimRight(text, "\r\n")
	if at := bytes.LastIndex(text, []byte(Marker)); at >= 0 {
		if fields := strings.SplitN(string(text[at+len(Marker):]), " ", 3); len(fields) == 3 {
			return Line{fields[0], fields[1], fields[2]}
		}
	}
	return Line{Rest: string(text)}
}

func (l Line) String() string { return Marker + l.Node + " " + l.Kind + " " + l.Rest + "\n" }

// How a frame's CBOR is stored.
const (
	plain = iota
	compressed
)

// Strings from a job need not be UTF-8, so they travel as bytes.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeRFC3339Nano}.EncMode()
	decoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, MaxArrayElements: 1 << 20}.DecMode()

	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20))
		return encoder
	})
	expander = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(largestFrame))
		return decoder
	})
)

// Frame returns the lines that carry a message.
func Frame(node string, message any) ([]byte, error) {
	body, err := encoding.Marshal(message)
	if err != nil {
		return nil, err
	}
	if len(body) > largestFrame {
		return nil, fmt.Errorf("a message of %d MB is too large to send", len(body)>>20)
	}
	frame := append([]byte{plain}, body...)
	if len(body) > 100 {
		if smaller := compressor().EncodeAll(body, []byte{compressed}); len(smaller) < len(frame) {
			frame = smaller
		}
	}
	frame = binary.BigEndian.AppendUint32(frame, crc32.ChecksumIEEE(frame))
	var lines []byte
	for room := (longestLine - len(Line{node, More, ""}.String())) / 4 * 3; len(frame) > 0; {
		n, kind := room, More
		if len(frame) <= room {
			n, kind = len(frame), Last
		}
		lines, frame = append(lines, Line{node, kind, base64.RawStdEncoding.EncodeToString(frame[:n])}.String()...), frame[n:]
	}
	return lines, nil
}

// Assembler joins the lines of one sender into messages.
type Assembler struct{ frame []byte }

// Add takes a More or Last line, and fills in the message once that is whole.
func (a *Assembler) Add(line Line, message any) (whole bool, err error) {
	frame, err := base64.RawStdEncoding.AppendDecode(a.frame, []byte(line.Rest))
	a.frame = nil
	switch end := len(frame) - crc32.Size; {
	case err != nil:
		return false, errors.New("other text broke into a frame")
	case end > largestFrame+1:
		return false, errors.New("a frame is too large")
	case line.Kind == More:
		a.frame = frame
		return false, nil
	case end < 1 || crc32.ChecksumIEEE(frame[:end]) != binary.BigEndian.Uint32(frame[end:]):
		return false, errors.New("a frame has the wrong checksum")
	default:
		return true, decodeFrame(frame[:end], message)
	}
}

func decodeFrame(frame []byte, message any) (err error) {
	body := frame[1:]
	if frame[0] == compressed {
		if body, err = expander().DecodeAll(body, nil); err != nil {
			return err
		}
	}
	return decoding.Unmarshal(body, message)
}
