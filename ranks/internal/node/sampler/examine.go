package sampler

import (
	"context"

	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
)

// Examine runs a reader on the inside of a sampled process, and returns when ctx ends at the latest.
// A reader that is stuck goes on in the background. No two run at once on one process.
func Examine[T any](ctx context.Context, p *Process, read func(space.View) T) (T, error) {
	if p.layout == nil || p.locked || p.trails == nil {
		var zero T
		return zero, errLocked
	}
	return deadline.Guarded(ctx, &p.target.examining, func() (T, error) {
		return read(space.View{Space: p.layout.Space, Thread: p.thread, Trails: p.trails}), nil
	})
}
