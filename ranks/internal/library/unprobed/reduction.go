package unprobed

import (
	"math"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/symbols"
)

// Blocks reports whether an MPI call waits until communication is complete.
func Blocks(call string) bool { return signatureOf(call).blocks() }

// The sizes of the floating-point datatypes of C and Fortran, by MPICH's handle and by Open MPI's variable.
var (
	floatHandles   = map[uint64]int{0x4c00080b: 8, 0x4c00040a: 4, 0x4c00081f: 8, 0x4c00041c: 4, 0x4c000829: 8}
	floatVariables = map[string]int{"ompi_mpi_double": 8, "ompi_mpi_float": 4, "ompi_mpi_dblprec": 8, "ompi_mpi_real": 4, "ompi_mpi_real8": 8}
)

// Reduction says which buffers of the MPI_Allreduce that a thread is in hold what is not finite. The result
// is still that of the call before. seen is false unless the call is on a few floating-point numbers.
func (shared *Shared) Reduction(view space.View, tid int, stack inspect.Stack) (found []inspect.NotFinite, seen bool) {
	const input, result, count, datatype, most = 1, 2, 3, 4, 8
	l := &look{View: view, shared: shared, stacks: map[inspect.StackID]inspect.Stack{0: stack}}
	s := l.readThread(&inspect.Thread{TID: tid}, view.Trails[tid])
	byValue := func(position int) (uint64, bool) {
		for value, fortran := range s.argument(position) {
			if !fortran {
				return value, true
			}
		}
		return 0, false
	}
	length, known := s.integer(count)
	handle, _ := byValue(datatype)
	size := floatHandles[handle&math.MaxUint32]
	if s.call != "MPI_Allreduce" || !known || length > most {
		return nil, false
	}
	// The program may have its own copy of Open MPI's object.
	for _, library := range []space.Library{view.Space.MPI(), view.Space.LibraryAt(s.trail.Frames[len(s.trail.Frames)-1].Lookup)} {
		for name, its := range floatVariables {
			if size == 0 && handle != 0 && library.Variable(name) == handle {
				size = its
			}
		}
	}
	for _, position := range []int{input, result} {
		buffer, known := byValue(position)
		seen = seen || known && size > 0 && position == result
		for i := 0; known && size > 0 && i < length; i++ {
			if nan, infinite := symbols.NotFinite(s.memory.Number(buffer+uint64(i*size), size), size); nan || infinite {
				found = append(found, inspect.NotFinite{Name: map[int]string{input: inspect.ReductionInput, result: inspect.ReductionResult}[position], NaN: nan, Frame: s.site})
				break
			}
		}
	}
	return found, seen
}

// Loop returns the first line of the innermost loop that a thread is in, in a function or in its callers.
func (shared *Shared) Loop(view space.View, tid int, function string) (head inspect.Frame) {
	l, trail, reached := &look{View: view, shared: shared}, view.Trails[tid], false
	s := &thread{trail: trail, memory: view.Memory(trail)}
	for i := 0; i < len(trail.Frames) && head.Line == 0; i++ {
		frames := view.Space.Frames(trail.Frames[i].Lookup)
		at := slices.IndexFunc(frames, func(f inspect.Frame) bool { return f.IsOwn() && (reached || f.Function == function) })
		if reached = reached || at >= 0; at < 0 || i == 0 {
			continue
		}
		for _, address := range l.caller(s, i).Cycle() {
			for _, f := range view.Space.Frames(address) {
				if f.Function == frames[at].Function && f.File == frames[at].File && f.Line > 0 && (head.Line == 0 || f.Line < head.Line) {
					head = f
				}
			}
		}
	}
	return head
}
