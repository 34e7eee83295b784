package space

import (
	"bytes"

	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/task"
)

// Trail is how a thread's stack was unwound. It must not be changed.
type Trail struct {
	Frames []unwind.Frame // innermost first; inlined calls have none
	stack  []byte         // as it was then, from the innermost frame on
}

// NewTrail keeps the part of a copied stack that the frames use.
func NewTrail(frames []unwind.Frame, stack []byte) *Trail {
	// Above the outermost frame lie the environment's strings, which are not ours to keep.
	if used := frames[len(frames)-1].SP - frames[0].SP; used < uint64(len(stack)) {
		stack = bytes.Clone(stack[:used])
	}
	return &Trail{frames, stack}
}

// View is the inside of a process, for reading more of it than a sample does.
type View struct {
	Space  *Space
	Thread task.ID        // a living one
	Trails map[int]*Trail // by thread, for those that run the program's code
}

// Memory reads the process, with the stack of a trail as it was when it was unwound. trail may be nil.
func (v View) Memory(trail *Trail) *Memory {
	if trail == nil {
		return NewMemory(v.Thread, 0, nil)
	}
	return NewMemory(v.Thread, trail.Frames[0].SP, trail.stack)
}
