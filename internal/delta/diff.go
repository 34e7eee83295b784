// Package delta writes the difference between two Snapshots, or parts of them, and applies it. Traces
// store these patches, and node agents send them. docs/trace-format.md describes them.
package delta

import (
	"bytes"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
)

// Diff returns the patch that turns old into next.
func Diff[T any](old, next *T) []byte {
	var d differ
	d.value(reflect.ValueOf(old).Elem(), reflect.ValueOf(next).Elem())
	return d.out
}

// differ writes patches. Each method writes one item, and reports whether the values differ. If
// they do not, the caller takes the item back.
type differ struct{ out []byte }

func (d *differ) value(old, next reflect.Value) bool {
	switch kind := next.Kind(); {
	case next.CanInt():
		return d.integer(uint64(old.Int()), uint64(next.Int()))
	case next.CanUint():
		return d.integer(old.Uint(), next.Uint())
	case next.CanFloat():
		d.out = binary.BigEndian.AppendUint64(append(d.out, cborFloat), math.Float64bits(next.Float()))
		return old.Float() != next.Float()
	case kind == reflect.Bool:
		if d.out = append(d.out, cborFalse); next.Bool() {
			d.out[len(d.out)-1] = cborTrue
		}
		return old.Bool() != next.Bool()
	case kind == reflect.String:
		text := next.String()[:min(next.Len(), longestString)]
		d.out = append(appendHead(d.out, cborBytes, uint64(len(text))), text...)
		return old.String() != next.String()
	case next.Type() == timeType:
		return d.integer(uint64(timeIn(old)), uint64(timeIn(next)))
	case kind == reflect.Struct:
		return d.fields(old, next)
	case kind == reflect.Array:
		return d.elements(old, next)
	case next.IsNil():
		d.out = append(d.out, cborNull)
		return !old.IsNil()
	case kind != reflect.Map && old.UnsafePointer() == next.UnsafePointer() && (kind == reflect.Pointer || old.Len() == next.Len()):
		return false
	case kind == reflect.Slice:
		return d.elements(old, next) || old.IsNil()
	case kind == reflect.Map:
		return d.entries(old, next) || old.IsNil()
	case old.IsNil():
		d.value(reflect.Zero(next.Type().Elem()), next.Elem())
		return true
	}
	return d.value(old.Elem(), next.Elem())
}

// integer writes the difference, since clocks and counters move alike on all ranks. Hashes are
// written whole, since they repeat and their differences do not.
func (d *differ) integer(old, next uint64) bool {
	const farthest = 1 << 48
	switch step := int64(next - old); {
	case step > farthest || step < -farthest:
		d.out = binary.BigEndian.AppendUint64(appendHead(d.out, cborBytes, 8), next)
	case step < 0:
		d.out = appendHead(d.out, cborNegative, uint64(^step))
	default:
		d.out = appendHead(d.out, cborUint, uint64(step))
	}
	return old != next
}

func (d *differ) fields(old, next reflect.Value) (changed bool) {
	d.out = append(d.out, cborOpenMap)
	for _, f := range structFields[next.Type()] {
		mark := len(d.out)
		d.out = appendHead(d.out, cborUint, f.code)
		if d.value(old.Field(f.index), next.Field(f.index)) {
			changed = true
		} else {
			d.out = d.out[:mark]
		}
	}
	d.out = append(d.out, cborBreak)
	return changed
}

func (d *differ) elements(old, next reflect.Value) bool {
	changed := old.Len() != next.Len()
	d.out = appendHead(d.out, cborArray, uint64(next.Len()))
	for i := range next.Len() {
		if mark := len(d.out); d.value(elementBase(old, next, i), next.Index(i)) {
			changed = true
		} else {
			d.out = append(d.out[:mark], cborUndefined)
		}
	}
	return changed
}

func (d *differ) entries(old, next reflect.Value) bool {
	noKey, noValue := reflect.Zero(next.Type().Key()), reflect.Zero(next.Type().Elem())
	var entries [][]byte
	for key, value := range next.Seq2() {
		var entry differ
		entry.value(noKey, key)
		if before := old.MapIndex(key); !before.IsValid() {
			entry.value(noValue, value)
		} else if !entry.value(before, value) {
			continue
		}
		entries = append(entries, entry.out)
	}
	for key := range old.Seq() {
		if !next.MapIndex(key).IsValid() {
			var entry differ
			entry.value(noKey, key)
			entries = append(entries, append(entry.out, cborUndefined))
		}
	}
	slices.SortFunc(entries, bytes.Compare)
	d.out = append(append(append(d.out, cborOpenMap), bytes.Join(entries, nil)...), cborBreak)
	return len(entries) > 0
}
