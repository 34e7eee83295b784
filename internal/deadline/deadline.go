// Package deadline bounds calls that cannot be cancelled. A read of /proc/PID/maps, for one, blocks
// for as long as the process holds its address-space lock.
package deadline

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Run returns what call returns, or the context's error if that comes first. In that case call
// goes on in the background, so it must not write to anything that the caller still uses.
func Run[T any](ctx context.Context, call func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	done := make(chan result, 1)
	go func() {
		value, err := call()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// Guard admits one call at a time. A call that is stuck in the kernel keeps its turn, so a frozen
// rank costs one blocked thread however often it is sampled. The zero value is ready.
type Guard struct {
	once    sync.Once
	turn    chan struct{}
	overdue atomic.Pointer[time.Time] // since when the call that has the turn is past its deadline
}

// hopeless is how long a call may be overdue before others stop waiting for their turn.
const hopeless = 5 * time.Second

// Guarded is Run for a call that takes its turn at a Guard.
func Guarded[T any](ctx context.Context, g *Guard, call func() (T, error)) (T, error) {
	var zero T
	g.once.Do(func() { g.turn = make(chan struct{}, 1) })
	if since := g.overdue.Load(); since != nil && time.Since(*since) > hopeless && len(g.turn) > 0 {
		return zero, context.DeadlineExceeded
	}
	return Run(ctx, func() (T, error) {
		select {
		case g.turn <- struct{}{}:
			g.overdue.Store(nil)
			defer func() { <-g.turn }()
			defer context.AfterFunc(ctx, func() { g.overdue.Store(new(time.Now())) })()
			return call()
		case <-ctx.Done():
			return zero, ctx.Err()
		}
	})
}
