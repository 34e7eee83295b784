package delta

import (
	"encoding/binary"
)

// Patches are read and written one CBOR item at a time. A decoder that builds the whole tree first
// would need gigabytes for a large job, and could not be held to the limits while it reads.

// The first byte of an item, less its argument.
const (
	cborUint     = 0x00
	cborNegative = 0x20
	cborBytes    = 0x40
	cborText     = 0x60
	cborArray    = 0x80
	cborMap      = 0xa0
)

// First bytes that stand alone.
const (
	cborOpenMap   = 0xbf
	cborFalse     = 0xf4
	cborTrue      = 0xf5
	cborNull      = 0xf6
	cborUndefined = 0xf7
	cborFloat     = 0xfb
	cborBreak     = 0xff
)

func appendHead(out []byte, major byte, argument uint64) []byte {
	switch {
	case argument < 24:
		return append(out, major|byte(argument))
	case argument < 1<<8:
		return append(out, major|24, byte(argument))
	case argument < 1<<16:
		return binary.BigEndian.AppendUint16(append(out, major|25), uint16(argument))
	case argument < 1<<32:
		return binary.BigEndian.AppendUint32(append(out, major|26), uint32(argument))
	}
	return binary.BigEndian.AppendUint64(append(out, major|27), argument)
}

// items reads CBOR. After a failure it gives zeros, and err says why.
type items struct {
	data []byte
	err  error
}

func (in *items) fail(err error) {
	if in.err == nil {
		in.err = err
	}
	in.data = nil
}

func (in *items) take(n uint64) []byte {
	if n > uint64(len(in.data)) {
		in.fail(ErrMalformed)
		return nil
	}
	taken := in.data[:n]
	in.data = in.data[n:]
	return taken
}

// accept consumes the next byte if it is the given one.
func (in *items) accept(first byte) bool {
	if len(in.data) == 0 || in.data[0] != first {
		return false
	}
	in.data = in.data[1:]
	return true
}

func (in *items) expect(first byte) {
	if !in.accept(first) {
		in.fail(ErrMalformed)
	}
}

// more reports whether an open map has another entry.
func (in *items) more() bool { return in.err == nil && !in.accept(cborBreak) }

func (in *items) bigEndian(size uint64) (value uint64) {
	for _, b := range in.take(size) {
		value = value<<8 | uint64(b)
	}
	return value
}

func (in *items) head() (major byte, argument uint64) {
	first := byte(in.bigEndian(1))
	major, argument = first&0xe0, uint64(first&0x1f)
	switch {
	case argument > 27:
		in.fail(ErrMalformed)
		return 0, 0
	case argument >= 24:
		argument = in.bigEndian(1 << (argument - 24))
	}
	return major, argument
}

func (in *items) argument(want byte) uint64 {
	major, argument := in.head()
	if major != want {
		in.fail(ErrMalformed)
		return 0
	}
	return argument
}

// skip passes over one item.
func (in *items) skip(depth int) {
	const deepest = 32
	if depth > deepest {
		in.fail(ErrMalformed)
	}
	if in.accept(cborOpenMap) {
		for in.more() {
			in.skip(depth + 1)
		}
		return
	}
	switch major, argument := in.head(); major {
	case cborBytes, cborText:
		in.take(argument)
	case cborArray:
		for ; argument > 0 && in.err == nil; argument-- {
			in.skip(depth + 1)
		}
	case cborMap:
		in.fail(ErrMalformed)
	}
}
