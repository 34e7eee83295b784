package delta

import (
	"math"
	"reflect"
)

// Apply returns what a patch makes of old, and how many bytes that took. The result shares all
// that did not change, and old stays as it was.
func Apply[T any](old *T, patch []byte, fields Fields) (*T, uint64, error) {
	next := *old
	p := patcher{items: items{data: patch}, fields: fields}
	p.value(reflect.ValueOf(&next).Elem())
	if len(p.data) > 0 {
		p.fail(ErrMalformed)
	}
	return &next, p.allocated, p.err
}

// patcher applies patches. Each method is given a shallow copy, and copies what it changes beneath.
type patcher struct {
	items
	fields    Fields
	allocated uint64
}

// afford reports whether the limits leave room for that many values of a type.
func (p *patcher) afford(count uint64, t reflect.Type) bool {
	if p.allocated += min(count, LargestSnapshot) * uint64(t.Size()); p.allocated > LargestSnapshot {
		p.fail(ErrHeavy)
	}
	return p.err == nil
}

func (p *patcher) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(p.integer(uint64(v.Int()))))
	case v.CanUint():
		v.SetUint(p.integer(v.Uint()))
	case v.CanFloat():
		v.SetFloat(p.float())
	case kind == reflect.Bool:
		if v.SetBool(p.accept(cborTrue)); !v.Bool() {
			p.expect(cborFalse)
		}
	case kind == reflect.String:
		v.SetString(p.text())
	case v.Type() == timeType:
		v.Set(reflect.ValueOf(Moment(int64(p.integer(uint64(timeIn(v)))))))
	case kind == reflect.Struct:
		p.structure(v)
	case kind == reflect.Array:
		if p.argument(cborArray) != uint64(v.Len()) {
			p.fail(ErrMalformed)
		}
		p.elements(v, v)
	case p.accept(cborNull):
		v.SetZero()
	case kind == reflect.Slice:
		p.slice(v)
	case kind == reflect.Map:
		p.entries(v)
	case p.afford(1, v.Type().Elem()):
		target := reflect.New(v.Type().Elem())
		if !v.IsNil() {
			target.Elem().Set(v.Elem())
		}
		p.value(target.Elem())
		v.Set(target)
	}
}

func (p *patcher) integer(old uint64) uint64 {
	switch major, argument := p.head(); {
	case major == cborUint:
		return old + argument
	case major == cborNegative:
		return old + ^argument
	case major == cborBytes && argument == 8:
		return p.bigEndian(8)
	}
	p.fail(ErrMalformed)
	return 0
}

func (p *patcher) float() float64 {
	p.expect(cborFloat)
	value := math.Float64frombits(p.bigEndian(8))
	if math.IsNaN(value) || math.IsInf(value, 0) {
		p.fail(ErrMalformed)
	}
	return value
}

func (p *patcher) text() string {
	length := p.argument(cborBytes)
	if length > longestString {
		p.fail(TooLarge("a string of %d bytes", length, longestString))
	}
	p.allocated += length
	return string(p.take(length))
}

func (p *patcher) structure(v reflect.Value) {
	indexes := p.fields[v.Type()]
	for p.expect(cborOpenMap); p.more(); {
		if index, known := indexes[p.argument(cborUint)]; known {
			p.value(v.Field(index))
		} else {
			p.skip(0) // a later release added it
		}
	}
}

func (p *patcher) slice(v reflect.Value) {
	count := p.argument(cborArray)
	if count > uint64(len(p.data)) {
		p.fail(ErrMalformed)
	}
	if p.afford(count, v.Type().Elem()) {
		list := reflect.MakeSlice(v.Type(), int(count), int(count))
		p.elements(v, list)
		v.Set(list)
	}
}

func (p *patcher) elements(old, list reflect.Value) {
	for i, kept := 0, reflect.Copy(list, old); i < list.Len() && p.err == nil; i++ {
		if i >= kept {
			list.Index(i).Set(elementBase(old, list, i))
		}
		if !p.accept(cborUndefined) {
			p.value(list.Index(i))
		}
	}
}

func (p *patcher) entries(v reflect.Value) {
	t := v.Type()
	// A map takes about twice the room of its entries.
	affordEntries := func(count int) bool { return p.afford(2*uint64(count), t.Key()) && p.afford(2*uint64(count), t.Elem()) }
	if !affordEntries(v.Len() + 8) {
		return
	}
	next := reflect.MakeMapWithSize(t, v.Len())
	for key, value := range v.Seq2() {
		next.SetMapIndex(key, value)
	}
	for p.expect(cborOpenMap); p.more() && affordEntries(1); {
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		if p.value(key); p.accept(cborUndefined) {
			next.SetMapIndex(key, reflect.Value{})
			continue
		}
		if before := next.MapIndex(key); before.IsValid() {
			value.Set(before)
		}
		p.value(value)
		next.SetMapIndex(key, value)
	}
	v.Set(next)
}

// Length is that of the list that a patch gives.
func Length(patch []byte) uint64 { return (&items{data: patch}).argument(cborArray) }
