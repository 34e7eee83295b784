package verbs

import (
	"context"
	"errors"
	"time"

	"mpistuck/internal/deadline"
)

// kernelPatience is how long one read of the kernel may take. It leaves time for the others.
const kernelPatience = 3 * time.Second

var errBlocked = errors.New("the kernel did not answer in time")

type processRead struct {
	what string
	pid  int
}

// bounded runs a read that can block in the kernel, on a wedged device or process. While one is
// blocked, those with its key fail at once, so that threads do not pile up round after round.
func bounded[T any](ctx context.Context, r *Reader, key any, read func(context.Context) (T, error)) (T, error) {
	var nothing T
	if returned, found := r.blocked.Load(key); found {
		select {
		case <-returned.(chan struct{}):
			r.blocked.Delete(key)
		default:
			return nothing, errBlocked
		}
	}
	ctx, cancel := context.WithTimeout(ctx, kernelPatience)
	defer cancel()
	if ctx.Err() != nil {
		return nothing, errBlocked
	}
	returned := make(chan struct{})
	// deadline.Run starts nothing under a context that has ended, and `returned` must be closed.
	waiting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	value, err := deadline.Run(waiting, func() (T, error) {
		defer close(returned)
		defer context.AfterFunc(ctx, stop)()
		return read(ctx)
	})
	if errors.Is(err, context.Canceled) {
		r.blocked.Store(key, returned)
		return nothing, errBlocked
	}
	return value, err
}
