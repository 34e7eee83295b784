// Package variables reads the arguments and simple locals of the program's own frames.
package variables

import (
	"maps"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
	"mpistuck/ranks/internal/code/space"
)

// These bounds keep a rank's variables to a few kilobytes.
const (
	mostThreads   = 4
	mostFrames    = 8 // of each, from the innermost
	mostVariables = 48
)

// Read returns those of the program's own frames that have debug information.
func Read(view space.View) []inspect.FrameVariables {
	all := []inspect.FrameVariables{}
	tids := slices.Sorted(maps.Keys(view.Trails))
	for _, tid := range tids[:min(len(tids), mostThreads)] {
		frames := variablesOf(view, tid)
		all = append(all, frames[:min(len(frames), mostFrames)]...)
	}
	return all
}

func variablesOf(view space.View, tid int) []inspect.FrameVariables {
	var found []inspect.FrameVariables
	trail := view.Trails[tid]
	memory := view.Memory(trail)
	for i := 0; i < len(trail.Frames) && len(found) < mostFrames; i++ {
		f := &trail.Frames[i]
		frames := view.Space.Frames(f.Lookup)
		if f.Signal || f.Vague || f.CFA == 0 || !slices.ContainsFunc(frames, isOwn) {
			continue
		}
		library, at := callsite.Activation(view.Space, memory, f)
		lists := library.Variables(at)
		for j := range min(len(lists), len(frames)) {
			if list := lists[j]; len(list) > 0 && isOwn(frames[j]) {
				found = append(found, inspect.FrameVariables{TID: tid, Frame: frames[j], Variables: list[:min(len(list), mostVariables)]})
			}
		}
	}
	return found
}

func isOwn(f inspect.Frame) bool {
	return f.Origin() == inspect.ProgramCode && f.Line > 0 && !f.IsInterpreter() && !strings.HasPrefix(f.File, "/usr/include/")
}
