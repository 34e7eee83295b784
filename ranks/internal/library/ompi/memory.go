package ompi

import (
	"encoding/binary"
	"iter"
)

// Memory is the memory of a rank.
type Memory interface {
	Read(address uint64, buf []byte) bool
	Text(address uint64, most int) string
}

const pointerSize = 8

// mostSteps bounds the work on one rank, whose lists change while they are read and may be corrupt.
const mostSteps = 1 << 20

// reader reads Open MPI's objects. What cannot be read is 0.
type reader struct {
	*layout
	memory  Memory
	classes map[uint64]class
	steps   int
}

// class is what Open MPI's own object system says of an object. It lets objects whose types are
// private to ob1 be recognised.
type class struct {
	name string
	size uint64
}

func (r *reader) step() bool {
	r.steps++
	return r.steps <= mostSteps
}

func (r *reader) number(address, size uint64) uint64 {
	var word [8]byte
	if !r.memory.Read(address, word[:min(size, 8)]) {
		return 0
	}
	return binary.LittleEndian.Uint64(word[:])
}

func (r *reader) word(address uint64) uint64 { return r.number(address, pointerSize) }

func (r *reader) at(object uint64, member string) uint64 { return object + r.Members[member].Offset }

func (r *reader) get(object uint64, member string) uint64 {
	return r.number(r.at(object, member), r.Members[member].Size)
}

func (r *reader) int(object uint64, member string) int { return int(int32(r.get(object, member))) }

func (r *reader) is(object uint64, member, constant string) bool {
	return int64(r.int(object, member)) == r.Constants[constant]
}

func (r *reader) classOf(object uint64) class {
	return r.class(r.get(object, "opal_object_t.obj_class"))
}

func (r *reader) class(address uint64) class {
	const lowestPointer, longestName, largestObject = 4096, 64, 4096
	if address < lowestPointer {
		return class{}
	}
	found, known := r.classes[address]
	if !known {
		found = class{r.memory.Text(r.get(address, "opal_class_t.cls_name"), longestName), min(r.get(address, "opal_class_t.cls_sizeof"), largestObject)}
		r.classes[address] = found
	}
	return found
}

// items yields the members of an opal_list_t.
func (r *reader) items(list uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		end, seen := r.at(list, "opal_list_t.opal_list_sentinel"), map[uint64]bool{}
		next := func(item uint64) uint64 { return r.get(item, "opal_list_item_t.opal_list_next") }
		// An item that moved to another list while we were on it leads round that one.
		for item := next(end); item != end && item != 0 && !seen[item] && r.step() && yield(item); item = next(item) {
			seen[item] = true
		}
	}
}

// elements yields every element that an opal_free_list_t has made, whether it is in use or not.
func (r *reader) elements(list uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		kind, alignment := r.get(list, "opal_free_list_t.fl_frag_class"), max(r.get(list, "opal_free_list_t.fl_frag_alignment"), 1)
		align := func(n uint64) uint64 { return (n + alignment - 1) / alignment * alignment }
		stride, seen := align(r.get(list, "opal_free_list_t.fl_frag_size")), map[uint64]bool{}
		for block := range r.items(r.at(list, "opal_free_list_t.fl_allocations")) {
			// A block does not say how many it holds.
			element := align(block + r.Members["opal_free_list_item_t"].Size)
			for ; r.get(element, "opal_object_t.obj_class") == kind && !seen[element] && r.step(); element += stride {
				if seen[element] = true; !yield(element) {
					return
				}
			}
		}
	}
}
