// Package runtimes reads what glibc, libstdc++, OpenMP and gfortran show of a thread that stands still:
// the signal that it handles, the exception that it unwinds, and the lock that it waits for.
package runtimes

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/unwind"
)

// thread is one that runs the program's code.
type thread struct {
	space.View
	tid    int
	frames []unwind.Frame
	memory *space.Memory
	code   *callsite.Cache
}

func threadOf(view space.View, code *callsite.Cache, tid int) thread {
	return thread{view, tid, view.Trails[tid].Frames, view.Memory(view.Trails[tid]), code}
}

// Read returns what there is to say of some threads.
func Read(view space.View, code *callsite.Cache, tids []int) (found []inspect.Runtime) {
	hasCPP := view.Space.Library(isCPPRuntime).Path != ""
	for _, tid := range tids {
		if view.Trails[tid] == nil {
			continue
		}
		t, r := threadOf(view, code, tid), inspect.Runtime{TID: tid}
		if r.Signal = t.fatalSignal(); hasCPP {
			t.findException(&r)
		}
		own := slices.IndexFunc(t.frames, func(f unwind.Frame) bool { return t.place(f.Lookup).Origin() == inspect.ProgramCode })
		if own > 0 && t.place(t.frames[own-1].Lookup).Origin() == inspect.SystemCode {
			r.Call = t.name(unwind.Native().Callee(t.memory, t.frames[own].PC))
			r.Section = t.section(r.Call, own)
		}
		if r != (inspect.Runtime{TID: tid}) {
			found = append(found, r)
		}
	}
	return found
}

func (t thread) place(address uint64) inspect.Frame { return t.Space.Frames(address)[0] }

func (t thread) name(function uint64) string {
	frames := t.Space.Frames(function)
	return frames[len(frames)-1].Function
}

func (t thread) caller(frame int) callsite.Caller {
	return callsite.Caller{Cache: t.code, Space: t.Space, Memory: t.memory, Frame: &t.frames[frame]}
}
