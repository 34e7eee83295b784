package delta

import (
	"encoding/binary"
	"errors"
	"math"
	mathbits "math/bits"
	"reflect"
	"time"
)

// allowance bounds the memory that one patch may claim, since a byte of it can ask for a whole element.
const allowance = 256 << 20

var errDamaged = errors.New("the patch is damaged")

// Apply patches a value. It copies whatever it changes behind a pointer, slice or map, so other
// values that share those stay as they were. After an error the value is of no use.
func Apply[T any](value *T, patch []byte) error {
	if len(patch) == 0 {
		return nil
	}
	r := reader{rest: patch, room: allowance}
	if r.apply(reflect.ValueOf(value).Elem()); r.damaged || len(r.rest) > 0 {
		return errDamaged
	}
	return nil
}

// reader gives zeros once it is damaged, which end every loop.
type reader struct {
	rest    []byte
	room    uint64
	damaged bool
}

func (r *reader) fail() { r.rest, r.damaged = nil, true }

func (r *reader) number() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

func (r *reader) claim(count int, of reflect.Type) bool {
	bytes := uint64(count) * uint64(max(of.Size(), 1))
	if bytes > r.room {
		r.fail()
		return false
	}
	r.room -= bytes
	return true
}

func (r *reader) maybe(v reflect.Value) {
	if r.number() != 0 {
		r.apply(v)
	}
}

func (r *reader) apply(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		r.text(v)
	case kind == reflect.Pointer:
		r.pointer(v)
	case kind == reflect.Slice || kind == reflect.Array:
		r.list(v)
	case kind == reflect.Map:
		r.entries(v)
	case kind == reflect.Struct && v.Type() != timeType:
		r.fields(v)
	default:
		zigzag := r.number()
		r.set(v, bits(v)+(zigzag>>1^-(zigzag&1)))
	}
}

func (r *reader) set(v reflect.Value, n uint64) {
	switch {
	case v.CanInt():
		v.SetInt(int64(n))
	case v.CanUint():
		v.SetUint(n)
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(n))
	case v.Kind() == reflect.Bool:
		v.SetBool(n != 0)
	case v.Type() != timeType:
		r.fail()
	case n == 0:
		v.SetZero()
	default:
		v.Set(reflect.ValueOf(time.Unix(0, int64(n))))
	}
}

func (r *reader) text(v reflect.Value) {
	if n := r.number(); n <= uint64(len(r.rest)) {
		v.SetString(string(r.rest[:n]))
		r.rest = r.rest[n:]
	} else {
		r.fail()
	}
}

func (r *reader) fields(v reflect.Value) {
	for mask := r.number(); mask != 0; mask &= mask - 1 {
		i := mathbits.TrailingZeros64(mask)
		if i >= v.NumField() || !v.Field(i).CanSet() {
			r.fail()
			return
		}
		r.apply(v.Field(i))
	}
}

func (r *reader) pointer(v reflect.Value) {
	if r.number() == 0 || !r.claim(1, v.Type().Elem()) {
		v.SetZero()
		return
	}
	own := reflect.New(v.Type().Elem())
	if !v.IsNil() {
		own.Elem().Set(v.Elem())
	}
	r.maybe(own.Elem())
	v.Set(own)
}

func (r *reader) list(v reflect.Value) {
	size, old := r.number(), v.Len()
	length := int(max(size, 1) - 1)
	if size > uint64(old+len(r.rest)+1) || v.Kind() == reflect.Array && length != old || !r.claim(length, v.Type().Elem()) {
		r.fail()
		return
	}
	if v.Kind() == reflect.Slice {
		own := reflect.Zero(v.Type())
		if size > 0 {
			own = reflect.MakeSlice(v.Type(), length, length)
		}
		reflect.Copy(own, v)
		v.Set(own)
	}
	kept := min(old, length)
	for i, step := -1, r.number(); step != 0; step = r.number() {
		if step >= uint64(kept-i) {
			r.fail()
			return
		}
		i += int(step)
		r.apply(v.Index(i))
	}
	for i := kept; i < length && !r.damaged; i++ {
		if i > 0 {
			v.Index(i).Set(v.Index(i - 1))
		}
		r.maybe(v.Index(i))
	}
}

func (r *reader) entries(v reflect.Value) {
	present := r.number() != 0
	own := reflect.MakeMap(v.Type())
	if !r.claim(2*v.Len()+1, v.Type().Elem()) {
		return
	}
	for key, value := range v.Seq2() {
		own.SetMapIndex(key, value)
	}
	for fate := r.number(); fate != endOfEntries && r.claim(2, v.Type().Elem()); fate = r.number() {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.Value{}
		if r.maybe(key); fate == entrySet {
			value = reflect.New(v.Type().Elem()).Elem()
			if old := own.MapIndex(key); old.IsValid() {
				value.Set(old)
			}
			r.maybe(value)
		}
		own.SetMapIndex(key, value)
	}
	if v.SetZero(); present {
		v.Set(own)
	}
}
