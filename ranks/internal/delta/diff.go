// Package delta writes the difference between two values of a plain data type, and applies it.
//
// A number travels as its difference from the old one, a struct as a mask of the fields that
// changed, and a new element of a slice as its difference from the element before. So ranks that
// look alike cost a few bytes each, and share their memory at the other end. Unexported fields are
// left out.
package delta

import (
	"encoding/binary"
	"math"
	"reflect"
	"time"
)

var timeType = reflect.TypeFor[time.Time]()

// Diff appends the patch that turns from into to. It appends nothing if they are equal.
func Diff[T any](patch []byte, from, to *T) []byte {
	return diff(patch, reflect.ValueOf(from).Elem(), reflect.ValueOf(to).Elem())
}

func diff(patch []byte, from, to reflect.Value) []byte {
	switch to.Kind() {
	case reflect.String:
		if text := to.String(); text != from.String() {
			return append(binary.AppendUvarint(patch, uint64(len(text))), text...)
		}
		return patch
	case reflect.Pointer:
		return diffPointer(patch, from, to)
	case reflect.Slice, reflect.Array:
		return diffList(patch, from, to)
	case reflect.Map:
		return diffMap(patch, from, to)
	case reflect.Struct:
		if to.Type() != timeType {
			return diffStruct(patch, from, to)
		}
	}
	if change := bits(to) - bits(from); change != 0 {
		return binary.AppendVarint(patch, int64(change))
	}
	return patch
}

// bits is a number, truth value or time as an integer.
func bits(v reflect.Value) uint64 {
	switch {
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	case v.CanFloat():
		return math.Float64bits(v.Float())
	case v.Kind() == reflect.Bool && v.Bool():
		return 1
	case v.Type() == timeType && !v.IsZero():
		return uint64(v.Interface().(time.Time).UnixNano())
	}
	return 0
}

// maybe writes a 0 for no change, or else a 1 and the change.
func maybe(patch []byte, from, to reflect.Value) []byte {
	at := len(patch)
	if patch = diff(append(patch, 1), from, to); len(patch) == at+1 {
		patch[at] = 0
	}
	return patch
}

// insert puts a number in front of what it describes, once that has been written.
func insert(patch []byte, at int, number uint64) []byte {
	var room [binary.MaxVarintLen64]byte
	head := binary.AppendUvarint(room[:0], number)
	patch = append(patch, head...)
	copy(patch[at+len(head):], patch[at:])
	copy(patch[at:], head)
	return patch
}

func diffStruct(patch []byte, from, to reflect.Value) []byte {
	start, mask := len(patch), uint64(0)
	for i := range to.NumField() {
		if field, before := to.Field(i), len(patch); field.CanInterface() {
			if patch = diff(patch, from.Field(i), field); len(patch) > before {
				mask |= 1 << i
			}
		}
	}
	if mask == 0 {
		return patch
	}
	return insert(patch, start, mask)
}

func diffPointer(patch []byte, from, to reflect.Value) []byte {
	switch start := len(patch); {
	case from.Pointer() == to.Pointer():
		return patch
	case to.IsNil():
		return append(patch, 0)
	case from.IsNil():
		return maybe(append(patch, 1), reflect.Zero(to.Type().Elem()), to.Elem())
	default:
		if patch = diff(append(patch, 1, 1), from.Elem(), to.Elem()); len(patch) == start+2 {
			return patch[:start]
		}
		return patch
	}
}

// size is a length that tells nil from empty.
func size(v reflect.Value) uint64 {
	if v.Kind() != reflect.Array && v.IsNil() {
		return 0
	}
	return uint64(v.Len()) + 1
}

// diffList writes the size, then each changed element after its distance from the one before, then
// a 0, and then the added elements.
func diffList(patch []byte, from, to reflect.Value) []byte {
	start := len(patch)
	patch = binary.AppendUvarint(patch, size(to))
	kept, last := min(from.Len(), to.Len()), -1
	for i := range kept {
		at := len(patch)
		if patch = diff(patch, from.Index(i), to.Index(i)); len(patch) > at {
			patch, last = insert(patch, at, uint64(i-last)), i
		}
	}
	if last < 0 && size(from) == size(to) {
		return patch[:start]
	}
	patch = append(patch, 0)
	for i := kept; i < to.Len(); i++ {
		if i == 0 {
			patch = maybe(patch, reflect.Zero(to.Type().Elem()), to.Index(0))
		} else {
			patch = maybe(patch, to.Index(i-1), to.Index(i))
		}
	}
	return patch
}

// What may befall an entry of a map.
const (
	endOfEntries = iota
	entryRemoved
	entrySet
)

func diffMap(patch []byte, from, to reflect.Value) []byte {
	start := len(patch)
	patch = append(patch, byte(min(size(to), 1)))
	noKey := reflect.Zero(to.Type().Key())
	for key := range from.Seq() {
		if !to.MapIndex(key).IsValid() {
			patch = maybe(append(patch, entryRemoved), noKey, key)
		}
	}
	for key, value := range to.Seq2() {
		old, at := from.MapIndex(key), len(patch)
		added := !old.IsValid()
		if added {
			old = reflect.Zero(value.Type())
		}
		patch = maybe(append(patch, entrySet), noKey, key)
		before := len(patch)
		if patch = maybe(patch, old, value); !added && patch[before] == 0 {
			patch = patch[:at]
		}
	}
	if len(patch) == start+1 && size(from) == size(to) {
		return patch[:start]
	}
	return append(patch, endOfEntries)
}
