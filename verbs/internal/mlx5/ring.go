// Package mlx5 decodes the rings of an mlx5 adapter from the memory of a running process. The layouts
// are those of rdma-core's mlx5dv.h, and for compressed CQEs those of UCX's ib_mlx5.c.
package mlx5

import (
	"encoding/binary"
	"errors"
)

// Memory reads a process. It returns less than was asked for where the memory ends.
type Memory func(address uint64, size int) []byte

// Ring is where a queue lies.
type Ring struct {
	Buffer, Doorbell uint64
	Count, Stride    uint32
}

// Why a ring could not be decoded.
var (
	ErrUnreadable  = errors.New("its ring could not be read: it is in a device's memory, or the rank may not be traced")
	ErrMoving      = errors.New("its ring kept moving while it was read")
	ErrOverwritten = errors.New("its last completion has been overwritten by those of other QPs, so the rings do not tell what is complete")
	errNoBlock     = errors.New("its CQEs are compressed, and none of them is whole to start from")
	errNoConsumer  = errors.New("its CQEs are compressed, and its consumer index was not found")
)

const (
	// largestRing bounds what a scribbled record can make the reader copy.
	largestRing = 64 << 20
	attempts    = 4
)

var be = binary.BigEndian

func (r Ring) valid() bool {
	return r.Buffer != 0 && r.Count != 0 && r.Count&(r.Count-1) == 0 && uint64(r.Count)*uint64(r.Stride) <= largestRing
}

// doorbell returns the two words of a doorbell record.
func (m Memory) doorbell(r Ring) (first, second uint32, err error) {
	record := m(r.Doorbell, 8)
	if len(record) < 8 {
		return 0, 0, ErrUnreadable
	}
	return be.Uint32(record), be.Uint32(record[4:]), nil
}

// Posted returns how many receives and how many send blocks were ever posted, modulo 65,536. Take it
// before the CQ is read: what was posted by then, and has no CQE afterwards, was outstanding.
func (m Memory) Posted(r Ring) (receives, sends uint16, err error) {
	first, second, err := m.doorbell(r)
	return uint16(first), uint16(second), err
}

// entries copies a stretch of a ring, around its end if need be.
func (m Memory) entries(r Ring, first, count uint32) ([]byte, error) {
	first %= r.Count
	before := min(count, r.Count-first)
	data := m(r.Buffer+uint64(first*r.Stride), int(before*r.Stride))
	if before < count {
		data = append(data, m(r.Buffer, int((count-before)*r.Stride))...)
	}
	if len(data) != int(count*r.Stride) {
		return nil, ErrUnreadable
	}
	return data, nil
}
