package trace

import (
	"encoding/binary"
	"fmt"

	"github.com/fxamacker/cbor/v2"

	"mpistuck/inspect"
	"mpistuck/internal/delta"
)

// A group ends after this many snapshots, or once its deltas have this many bytes. That bounds the
// work of a seek.
const (
	groupLength = 120
	groupBytes  = 8 << 20
)

// encoder turns snapshots into frames.
type encoder struct {
	groupBytes int64

	thinner  thinner
	previous *inspect.Snapshot // as it was stored
	group    index
	deltas   int64 // the bytes of the group after its key frame
	time     int64
}

// newEncoder keeps groups small enough for the oldest to be dropped from a trace of that size.
func newEncoder(maxSize int64) encoder {
	if maxSize <= 0 {
		return encoder{groupBytes: groupBytes}
	}
	return encoder{groupBytes: min(groupBytes, maxSize/8)}
}

// opening is what a file begins with.
func opening() []byte {
	payload, _ := cbor.Marshal(header{delta.FieldNames})
	return appendFrame(binary.LittleEndian.AppendUint16([]byte(signature), version), frame{kind: headerFrame, payload: payload})
}

// encode returns the frames of a snapshot. If it begins a group, the index of the group before
// comes with them.
func (e *encoder) encode(s *inspect.Snapshot) (closing, frames []byte, err error) {
	state := *s
	operations := s.History.Operations
	if excess := len(operations) - mostOperations; excess > 0 {
		operations = operations[excess:]
		state.History.Lost += uint64(excess)
	}
	state.History.Operations = nil
	if err := delta.Check(&state); err != nil {
		return nil, nil, fmt.Errorf("a trace cannot hold this job's state: %w", err)
	}
	base, kind := e.previous, byte(deltaFrame)
	if base == nil || len(e.group.Snapshots) >= groupLength || e.deltas >= e.groupBytes {
		base, kind = &inspect.Snapshot{}, keyFrame
	}
	stored := e.thinner.thin(base, &state)
	patch := delta.Diff(base, stored)
	if len(patch) > largestFrame {
		return nil, nil, fmt.Errorf("a trace cannot hold this job's state: %w", delta.ErrHeavy)
	}
	if kind == keyFrame && e.previous != nil {
		closing = e.closing(false)
		e.group, e.deltas, e.time = index{Before: uint32(len(closing))}, 0, 0
	}
	now := delta.Nanoseconds(s.Time)
	if len(operations) > 0 {
		frames = appendFrame(nil, frame{operationsFrame, now, compressor().EncodeAll(delta.Diff(new([]inspect.Operation), &operations), nil)})
	}
	listed := listing{Elapsed: now - e.time, Operations: uint32(len(frames))}
	frames = appendFrame(frames, frame{kind, now, compressor().EncodeAll(patch, nil)})
	listed.State = uint32(len(frames)) - listed.Operations
	e.group.Snapshots, e.time, e.previous = append(e.group.Snapshots, listed), now, stored
	if e.deltas += int64(listed.Operations); kind == deltaFrame {
		e.deltas += int64(listed.State)
	}
	return closing, frames, nil
}

// closing returns the index of the present group, if that has begun.
func (e *encoder) closing(last bool) []byte {
	if len(e.group.Snapshots) == 0 {
		return nil
	}
	list := e.group
	list.Last = last
	payload, _ := cbor.Marshal(list)
	return appendFrame(nil, frame{indexFrame, e.time, payload})
}
