package python

import (
	"iter"
	"math"
	"strconv"

	"mpistuck/ranks/internal/code/space"
)

// reader reads CPython's objects, which may change meanwhile. What cannot be read is 0.
type reader struct {
	memory            *space.Memory
	minor             int
	offsets           [fields]uint64
	runtime, codeType uint64
}

func (r *reader) number(address uint64, size int) uint64 { return r.memory.Number(address, size) }

func (r *reader) word(address uint64) uint64 { return r.number(address, 8) }

func (r *reader) get(object uint64, f field) uint64 { return r.word(object + r.offsets[f]) }

func (r *reader) int(object uint64, f field) int { return int(int32(r.number(object+r.offsets[f], 4))) }

// reference follows what a frame holds. From 3.14 its low bits are tags, and both are set in a small int.
func (r *reader) reference(address uint64) uint64 {
	if tagged := r.word(address); tagged&3 != 3 {
		return tagged &^ 3
	}
	return 0
}

func (r *reader) typeOf(object uint64) string {
	return r.memory.Text(r.get(r.get(object, objectType), typeName), 40)
}

func (r *reader) bytes(object uint64) []byte {
	const most = 1 << 20
	data := make([]byte, min(r.get(object, objectSize), most))
	if !r.memory.Read(object+r.offsets[bytesData], data) {
		return nil
	}
	return data
}

// text returns up to that many characters of a str.
func (r *reader) text(object, most uint64) string {
	const compact, ascii = 1 << 5, 1 << 6
	state := r.int(object, textState)
	width, data := state>>2&7, object+r.offsets[textWide]
	if state&ascii != 0 {
		data = object + r.offsets[textASCII]
	}
	if state&compact == 0 || width == 0 || width > 4 {
		return ""
	}
	runes := make([]rune, min(r.get(object, textLength), most))
	for i := range runes {
		runes[i] = rune(r.number(data+uint64(i*width), width))
	}
	return string(runes)
}

// items yields the entries of a dict whose values are its own, as a module's are.
func (r *reader) items(dict uint64) iter.Seq2[uint64, uint64] {
	const most = 4096
	keys := r.get(dict, dictKeys)
	var first, size, count uint64 = 0, 24, 0 // an entry ends with its key and value
	if r.minor >= 11 {
		first, count = keys+r.offsets[keysIndexes]+1<<r.number(keys+r.offsets[keysIndexBytes], 1), r.get(keys, keysUsed)
		if r.number(keys+r.offsets[keysKind], 1) != 0 {
			size = 16
		}
	} else { // no installed header has this structure
		slots := r.word(keys + 8)
		if first, count = keys+40+slots, r.word(keys+32); slots > math.MaxUint8 {
			first += slots
		}
	}
	return func(yield func(key, value uint64) bool) {
		for i := range min(count, most) {
			end := first + (i+1)*size
			if key, value := r.word(end-16), r.word(end-8); key != 0 && value != 0 && !yield(key, value) {
				return
			}
		}
	}
}

// simple writes a number, truth value, None or string as Python would. It is empty for anything else.
func (r *reader) simple(object uint64) (kind, value string) {
	const longest = 40
	if r.typeOf(object) == "cell" {
		object = r.get(object, cellValue)
	}
	switch kind = r.typeOf(object); kind {
	case "NoneType":
		value = "None"
	case "bool":
		value = map[bool]string{true: "False", false: "True"}[r.integer(object) == "0"]
	case "int":
		value = r.integer(object)
	case "float", "numpy.float64":
		value = strconv.FormatFloat(math.Float64frombits(r.get(object, floatValue)), 'g', -1, 64)
	case "str":
		if value = strconv.Quote(r.text(object, longest)); r.get(object, textLength) > longest {
			value += "..."
		}
	}
	return kind, value
}

func (r *reader) integer(object uint64) string {
	digits := int64(r.get(object, objectSize)) // negative for a negative number
	if r.minor >= 12 {
		digits = digits >> 3 * (1 - digits&3)
	}
	if max(digits, -digits) > 2 {
		return ""
	}
	var value int64
	for i := range max(digits, -digits) {
		value |= int64(r.number(object+r.offsets[intDigits]+4*uint64(i), 4)) << (30 * i)
	}
	if digits < 0 {
		value = -value
	}
	return strconv.FormatInt(value, 10)
}
