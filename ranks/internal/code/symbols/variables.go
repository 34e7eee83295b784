package symbols

import (
	"bytes"
	"debug/dwarf"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/resources"
)

// Variables returns the arguments and simple locals in scope at a frame: one list for each of the
// functions that Frames gives for its address.
func (f *File) Variables(at Activation) [][]inspect.Variable {
	var lists [][]inspect.Variable
	f.inFunction(at, func(s *scope, bodies []body) {
		for _, b := range slices.Backward(bodies) {
			if b.entry.Tag == dwarf.TagSubprogram || s.unit.name(b.entry) != "" {
				lists = append(lists, s.variablesOf(b.entry))
			}
		}
	})
	return lists
}

func (s *scope) variablesOf(function *dwarf.Entry) []inspect.Variable {
	var found []inspect.Variable
	s.unit.visit(function, func(entry *dwarf.Entry) bool {
		switch entry.Tag {
		case dwarf.TagLexDwarfBlock:
			spans := codeSpans(s.unit.data, entry)
			return slices.ContainsFunc(spans, func(r span) bool { return r.holds(s.Address) })
		case dwarf.TagFormalParameter, dwarf.TagVariable:
			if v, simple := s.variable(entry); simple {
				// One of an inner block hides an outer one of the same name.
				found = append(slices.DeleteFunc(found, func(outer inspect.Variable) bool { return outer.Name == v.Name }), v)
			}
		}
		return false
	})
	return found
}

func (s *scope) variable(entry *dwarf.Entry) (v inspect.Variable, simple bool) {
	in, declared := s.unit.source, entry
	if entry.Val(dwarf.AttrAbstractOrigin) != nil {
		if in, declared = in.follow(entry, dwarf.AttrAbstractOrigin); declared == nil {
			return v, false
		}
	}
	v.Name = in.text(declared, dwarf.AttrName)
	typed, offset := in.refer(declared, dwarf.AttrType)
	// Fortran's parameters, of which mpif.h has hundreds, are variables with a value and no place.
	constant := s.unit.fortran && entry.Val(dwarf.AttrConstValue) != nil && entry.Tag == dwarf.TagVariable && strings.HasPrefix(v.Name, "mpi")
	if v.Name == "" || typed == nil || constant || declared.Val(dwarf.AttrArtificial) == true || declared.Val(dwarf.AttrDeclaration) == true {
		return v, false
	}
	t := typed.typeAt(offset)
	if t == nil || !isSimple(t, 0) {
		return v, false
	}
	v.Type, v.Argument = typeName(t), entry.Tag == dwarf.TagFormalParameter
	_, v.Address = underlying(t).(*godwarf.PtrType)
	if data := s.valueOf(entry, int(t.Size())); data != nil {
		v.Value = format(t, data)
		if text := s.text(t, data); text != "" && !resources.IsSecret(v.Name) {
			v.Value, v.Address = text, false
		}
	}
	return v, true
}

// text returns the beginning of what a char * points at, quoted, if that reads as a string.
func (s *scope) text(t godwarf.Type, data []byte) string {
	const longest = 40
	pointer, is := underlying(t).(*godwarf.PtrType)
	if !is || len(data) != 8 || underlying(pointer.Type).Common().Name != "char" {
		return ""
	}
	var text []byte
	for next := []byte{0}; len(text) <= longest && s.Read(binary.LittleEndian.Uint64(data)+uint64(len(text)), next) && next[0] != 0; {
		text = append(text, next[0])
	}
	shown := strings.ToValidUTF8(string(text[:min(len(text), longest)]), "")
	switch {
	case shown == "" || len(shown) < len(text)-utf8.UTFMax || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsGraphic(r) && !unicode.IsSpace(r) }):
		return ""
	case len(text) > longest:
		return strconv.Quote(shown) + "..."
	}
	return strconv.Quote(shown)
}

func (s *scope) valueOf(entry *dwarf.Entry, size int) []byte {
	var data []byte
	switch constant := entry.Val(dwarf.AttrConstValue).(type) {
	case int64:
		data = binary.LittleEndian.AppendUint64(nil, uint64(constant))
	case []byte:
		data = constant
	default:
		return s.load(s.expression(entry, dwarf.AttrLocation), size)
	}
	if len(data) < size {
		return nil
	}
	return data[:size]
}

func (s *sourceInfo) typeAt(offset dwarf.Offset) (t godwarf.Type) {
	if s.types == nil {
		s.types = map[dwarf.Offset]godwarf.Type{}
	}
	survive(func() { t, _ = godwarf.ReadType(s.data, 0, offset, s.types) })
	return t
}

func underlying(t godwarf.Type) godwarf.Type {
	const deepest = 16 // corrupt types can form a circle
	for range deepest {
		switch outer := t.(type) {
		case *godwarf.TypedefType:
			t = outer.Type
		case *godwarf.QualType:
			t = outer.Type
		}
	}
	return t
}

// longestArray admits coordinates and lists of neighbours, and keeps out the program's data.
const longestArray = 6

// isSimple holds for numbers, pointers and short arrays of integers.
func isSimple(t godwarf.Type, depth int) bool {
	switch t := underlying(t).(type) {
	case *godwarf.IntType, *godwarf.UintType, *godwarf.EnumType, *godwarf.BoolType:
		return t.Size() > 0 && t.Size() <= 8
	case *godwarf.CharType, *godwarf.UcharType, *godwarf.FloatType, *godwarf.PtrType:
		return depth == 0 && t.Size() > 0 && t.Size() <= 8
	case *godwarf.ArrayType:
		return depth == 0 && t.Count > 0 && t.Count <= longestArray && isSimple(t.Type, 1) && t.Size() == t.Count*t.Type.Size()
	}
	return false
}

func typeName(t godwarf.Type) string {
	const deepest = 8
	suffix := ""
	for range deepest {
		switch outer := t.(type) {
		case *godwarf.PtrType:
			t, suffix = outer.Type, "*"+suffix
		case *godwarf.QualType:
			t = outer.Type
		case *godwarf.ArrayType:
			t, suffix = outer.Type, fmt.Sprintf("[%d]", outer.Count)+suffix
		case *godwarf.StructType:
			return outer.StructName + suffix
		case *godwarf.EnumType:
			return outer.EnumName + suffix
		case *godwarf.VoidType:
			return "void" + suffix
		case *godwarf.FuncType:
			return "function" + suffix
		}
	}
	return t.Common().Name + suffix
}

func format(t godwarf.Type, data []byte) string {
	var word [8]byte
	copy(word[:], data)
	unsigned, unused := binary.LittleEndian.Uint64(word[:]), 64-8*min(len(data), 8)
	signed := int64(unsigned) << unused >> unused
	switch t := underlying(t).(type) {
	case *godwarf.IntType, *godwarf.CharType:
		return strconv.FormatInt(signed, 10)
	case *godwarf.BoolType:
		return strconv.FormatBool(unsigned != 0)
	case *godwarf.PtrType:
		return fmt.Sprintf("%#x", unsigned)
	case *godwarf.FloatType:
		if nan, _ := NotFinite(unsigned, len(data)); !nan && (len(data) == 4 && math.IsNaN(float64(math.Float32frombits(uint32(unsigned)))) || math.IsNaN(math.Float64frombits(unsigned))) {
			return fmt.Sprintf("NaN(%#x)", unsigned)
		}
		if len(data) == 4 {
			return strconv.FormatFloat(float64(math.Float32frombits(uint32(unsigned))), 'g', -1, 32)
		}
		return strconv.FormatFloat(math.Float64frombits(unsigned), 'g', -1, 64)
	case *godwarf.EnumType:
		if at := slices.IndexFunc(t.Val, func(v *godwarf.EnumValue) bool { return v.Val == signed }); at >= 0 {
			return t.Val[at].Name
		}
		return strconv.FormatInt(signed, 10)
	case *godwarf.ArrayType:
		var elements [][]byte
		for element := range slices.Chunk(data, int(t.Type.Size())) {
			elements = append(elements, []byte(format(t.Type, element)))
		}
		return "{" + string(bytes.Join(elements, []byte(", "))) + "}"
	}
	return strconv.FormatUint(unsigned, 10)
}

// NotFinite takes the bits of a number of 4 or 8 bytes. Only the NaN that arithmetic gives counts, since
// memory that was never set often reads as another.
func NotFinite(bits uint64, size int) (nan, infinite bool) {
	if size == 4 {
		return bits&^(1<<31) == 0x7fc00000, bits&^(1<<31) == 0x7f800000
	}
	return bits&^(1<<63) == 0x7ff8<<48, bits&^(1<<63) == 0x7ff0<<48
}
