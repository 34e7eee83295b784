package delta

import (
	"reflect"
	"slices"
	"time"

	"mpistuck/inspect"
)

var timeType = reflect.TypeFor[time.Time]()

// field is a field of a struct. Its code is the place of its name in the file's header.
type field struct {
	index int
	code  uint64
}

// FieldNames are the names of all fields that a Snapshot can reach, and structFields are those of
// each struct. Patches go by name, so that fields can be added and moved between releases.
var FieldNames, structFields = func() ([]string, map[reflect.Type][]field) {
	var names []string
	structs := map[reflect.Type][]field{}
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array:
			visit(t.Elem())
		case reflect.Map:
			visit(t.Key())
			visit(t.Elem())
		case reflect.Struct:
			if _, seen := structs[t]; seen {
				return
			}
			structs[t] = nil
			for f := range t.Fields() {
				if !f.IsExported() {
					continue
				}
				if !slices.Contains(names, f.Name) {
					names = append(names, f.Name)
				}
				structs[t] = append(structs[t], field{f.Index[0], uint64(slices.Index(names, f.Name))})
				visit(f.Type)
			}
		}
	}
	visit(reflect.TypeFor[inspect.Snapshot]())
	return names, structs
}()

// Fields gives, for each struct, the index of the field that a file means by a code.
type Fields map[reflect.Type]map[uint64]int

// Own is the table for patches that this build has made.
var Own = NewFields(FieldNames)

// NewFields returns the table for patches that were made with those FieldNames.
func NewFields(names []string) Fields {
	codes := make(map[string]uint64, len(names))
	for code, name := range names {
		codes[name] = uint64(code)
	}
	table := Fields{}
	for t, fields := range structFields {
		table[t] = map[uint64]int{}
		for _, f := range fields {
			if code, known := codes[FieldNames[f.code]]; known {
				table[t][code] = f.index
			}
		}
	}
	return table
}

// Nanoseconds is how a time is stored: as nanoseconds since 1970, and the zero time as 0.
func Nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// Moment is the time that was stored.
func Moment(nanoseconds int64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds)
}

func timeIn(v reflect.Value) int64 {
	t, _ := reflect.TypeAssert[time.Time](v)
	return Nanoseconds(t)
}

// elementBase is what element i of a list is a patch of: the one that was there, or else its
// neighbour, which it is likely to resemble.
func elementBase(old, list reflect.Value, i int) reflect.Value {
	switch {
	case i < old.Len():
		return old.Index(i)
	case i > 0:
		return list.Index(i - 1)
	}
	return reflect.Zero(list.Type().Elem())
}
