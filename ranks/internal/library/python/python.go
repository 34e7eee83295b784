// Package python reads CPython's frames, variables and GIL from outside a process that keeps running.
package python

import (
	"runtime"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/resources"
)

// These bound the work on a process whose lists change while they are read, or are corrupt.
const (
	mostThreads   = 1024
	mostFrames    = 256
	mostShown     = 8 // frames whose variables are read, of each thread
	mostVariables = 48
)

// Reading is what an interpreter was doing.
type Reading struct {
	Stacks    map[int]inspect.Stack // by thread: the native frames, with Python's among them
	GIL       int                   // the thread that holds it, or 0
	Variables []inspect.FrameVariables
	// Leaving has the threads that are leaving a with block because of an exception.
	Leaving []inspect.Runtime
}

// frame is one call of a Python function.
type frame struct {
	inspect.Frame
	address, code uint64
}

// run is the frames that one call of the interpreter's loop has made, innermost first.
type run struct {
	frames []frame
	anchor uint64 // an address in that call's native frame; 0 before 3.11
}

// Read returns nothing for a process without an interpreter. The variables are read only if asked for.
func Read(view space.View, stacks map[int]inspect.Stack, variables bool) (found Reading, err error) {
	r, err := open(view)
	if r == nil || err != nil {
		return found, err
	}
	found.Stacks = map[int]inspect.Stack{}
	steps := 0
	for interpreter := r.get(r.runtime, firstInterpreter); interpreter != 0 && steps < mostThreads; interpreter = r.get(interpreter, nextInterpreter) {
		gil := map[bool]uint64{true: interpreter, false: r.runtime}[r.minor >= 12]
		steps++
		for thread := r.get(interpreter, firstThread); thread != 0 && steps < mostThreads; thread = r.get(thread, nextThread) {
			steps++
			tid := r.tidOf(thread)
			if r.int(gil, gilLocked) == 1 && r.get(gil, gilHolder) == thread {
				found.GIL = tid
			}
			if runs := r.runs(thread); view.Trails[tid] != nil && len(runs) > 0 {
				found.Stacks[tid] = inspect.Stack{Frames: interleave(view.Space, view.Trails[tid].Frames, runs), Truncated: stacks[tid].Truncated}
				if leaving := r.leaving(runs); leaving.Exception != nil {
					leaving.TID = tid
					found.Leaving = append(found.Leaving, leaving)
				}
				if variables {
					found.Variables = append(found.Variables, r.variables(tid, runs)...)
				}
			}
		}
	}
	slices.SortStableFunc(found.Variables, func(a, b inspect.FrameVariables) int { return a.TID - b.TID })
	return found, nil
}

func (r *reader) tidOf(thread uint64) int {
	if r.minor >= 11 {
		return int(r.get(thread, threadTID))
	}
	inHandle := map[string]uint64{"amd64": 0x2d0, "arm64": 0xd0}[runtime.GOARCH] // glibc's struct pthread
	return int(r.number(r.get(thread, threadHandle)+inHandle, 4))
}

// runs ends at the first frame that is none, as where the thread has returned from it meanwhile.
func (r *reader) runs(thread uint64) (runs []run) {
	const ownedByC = 3 // or above: the frame that the loop keeps on the native stack, from 3.12
	var current run
	var cframe uint64
	address := r.get(thread, threadFrame)
	if r.minor == 11 || r.minor == 12 {
		cframe, address = address, r.get(address, cframeFrame)
	}
	for steps := 0; address != 0 && steps < mostFrames; address, steps = r.get(address, framePrevious), steps+1 {
		if r.minor >= 12 && r.number(address+r.offsets[frameOwner], 1) >= ownedByC {
			runs, current = append(runs, run{current.frames, address}), run{}
			continue
		}
		f := frame{address: address, code: r.reference(address + r.offsets[frameCode])}
		if r.get(f.code, objectType) != r.codeType {
			break
		}
		f.Frame = r.describe(f)
		if current.frames = append(current.frames, f); r.minor < 11 || r.minor == 11 && r.number(address+r.offsets[frameIsEntry], 1) != 0 {
			runs, current, cframe = append(runs, run{current.frames, cframe}), run{}, r.get(cframe, cframePrevious)
		}
	}
	if len(current.frames) > 0 {
		runs = append(runs, current)
	}
	return runs
}

func (r *reader) describe(f frame) inspect.Frame {
	const longestPath, longestName = 1024, 200
	offset := r.int(f.address, frameInstruction)
	if r.minor >= 11 {
		offset = int(r.get(f.address, frameInstruction) - f.code - r.offsets[codeInstructions])
	} else if r.minor == 10 {
		offset *= 2
	}
	line, known := lineAt(r.minor, r.bytes(r.get(f.code, codeLines)), max(offset, 0))
	described := inspect.Frame{Function: r.text(r.get(f.code, codeName), longestName), File: r.text(r.get(f.code, codeFile), longestPath)}
	if known {
		described.Line = r.int(f.code, codeFirstLine) + line
	}
	return described
}

// interleave puts each run just inside the native frame that runs it. Those that fit none, as where
// the native stack is cut short, come last.
func interleave(code *space.Space, native []unwind.Frame, runs []run) (frames []inspect.Frame) {
	take := func() {
		for _, f := range runs[0].frames {
			frames = append(frames, f.Frame)
		}
		runs = runs[1:]
	}
	for i, f := range native {
		named := code.Stack(native[i:i+1], nil).Frames
		for len(runs) > 0 && runs[0].anchor != 0 && runs[0].anchor < f.CFA {
			take()
		}
		if len(runs) > 0 && runs[0].anchor == 0 && named[len(named)-1].Function == "_PyEval_EvalFrameDefault" {
			take()
		}
		frames = append(frames, named...)
	}
	for len(runs) > 0 {
		take()
	}
	return frames
}

// leaving looks for the exception among the arguments of an __exit__ method, whose last is a traceback.
func (r *reader) leaving(runs []run) (found inspect.Runtime) {
	for _, run := range runs {
		for _, f := range run.frames {
			if found.Exception != nil && f.IsOwn() {
				found.Passing = f.Frame
				return found
			}
			if f.Function != "__exit__" {
				continue
			}
			argument := func(i uint64) uint64 { return r.reference(f.address + r.offsets[frameLocals] + 8*(i+1)) }
			if rest := argument(0); r.typeOf(rest) == "tuple" && r.get(rest, objectSize) == 3 {
				argument = func(i uint64) uint64 { return r.word(rest + r.offsets[tupleItems] + 8*i) }
			}
			if r.typeOf(argument(2)) == "traceback" {
				const toArguments = 24 // in every version's PyBaseExceptionObject
				found.Exception = &inspect.Exception{Type: r.typeOf(argument(1))}
				if all := r.word(argument(1) + toArguments); r.get(all, objectSize) > 0 && r.typeOf(r.word(all+r.offsets[tupleItems])) == "str" {
					found.Exception.Message = r.text(r.word(all+r.offsets[tupleItems]), 200)
				}
			}
		}
	}
	return found
}

// variables gives the simple ones of the user's frames. A module's are its globals.
func (r *reader) variables(tid int, runs []run) (all []inspect.FrameVariables) {
	for _, run := range runs {
		for _, f := range run.frames {
			if !f.IsOwn() || len(all) == mostShown {
				continue
			}
			own := inspect.FrameVariables{TID: tid, Frame: f.Frame}
			add := func(key, object uint64, argument bool) {
				name := r.text(key, 100)
				if kind, value := r.simple(object); value != "" && len(own.Variables) < mostVariables && !strings.HasPrefix(name, "__") && (kind != "str" || !resources.IsSecret(name)) {
					own.Variables = append(own.Variables, inspect.Variable{Name: name, Type: kind, Value: value, Argument: argument})
				}
			}
			names := r.get(f.code, codeNames)
			for i := range min(r.get(names, objectSize), mostFrames) {
				add(r.word(names+r.offsets[tupleItems]+8*i), r.reference(f.address+r.offsets[frameLocals]+8*i), int(i) < r.int(f.code, codeArguments))
			}
			if f.Function == "<module>" {
				for key, value := range r.items(r.get(f.address, frameGlobals)) {
					add(key, value, false)
				}
			}
			if len(own.Variables) > 0 {
				all = append(all, own)
			}
		}
	}
	return all
}
