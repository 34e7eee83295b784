package sampler

import (
	"bytes"
	"context"

	"mpistuck/ranks/internal/space"
	"mpistuck/ranks/internal/task"
	"mpistuck/ranks/internal/unwind"
)

// Trail is how a thread's stack was unwound. It must not be changed.
type Trail struct {
	Frames []unwind.Frame // innermost first; inlined calls have none
	stack  []byte         // as it was then, from the innermost frame on
}

func newTrail(frames []unwind.Frame, stack []byte) *Trail {
	// Above the outermost frame lie the environment's strings, which are not ours to keep.
	if used := frames[len(frames)-1].SP - frames[0].SP; used < uint64(len(stack)) {
		stack = bytes.Clone(stack[:used])
	}
	return &Trail{frames, stack}
}

// View is the inside of a process, for reading more of it than a sample does.
type View struct {
	Space  *space.Space
	Thread task.ID        // a living one
	Trails map[int]*Trail // by thread, for those that run the program's code
}

// Memory reads the process, with the stack of a trail as it was when it was unwound. trail may be nil.
func (v View) Memory(trail *Trail) *space.Memory {
	if trail == nil {
		return space.NewMemory(v.Thread, 0, nil)
	}
	return space.NewMemory(v.Thread, trail.Frames[0].SP, trail.stack)
}

// Examine runs a reader on the inside of a sampled process, and returns when ctx ends at the latest.
// A reader that is stuck goes on in the background. No two run at once on one process.
func Examine[T any](ctx context.Context, p *Process, read func(View) T) (T, error) {
	if p.layout == nil || p.locked || p.trails == nil {
		var zero T
		return zero, errLocked
	}
	return through(ctx, p.target.examining, func() (T, error) { return read(View{p.layout.Space, p.thread, p.trails}), nil })
}
