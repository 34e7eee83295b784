package verbs

import (
	"context"
	"errors"
	"time"

	"mpistuck/internal/deadline"
)

const (
	// kernelPatience is how long one read of the kernel may take. It leaves time for the others.
	kernelPatience = 3 * time.Second
	// kernelGrace is what a read gets even when slow stacks have used up the caller's deadline.
	kernelGrace = time.Second
)

var errBlocked = errors.New("the kernel did not answer in time")

type processRead struct {
	what string
	pid  int
}

// bounded runs a read that can block in the kernel, on a wedged device or process. Those with one key
// share a guard.
func bounded[T any](ctx context.Context, r *Reader, key any, read func(context.Context) (T, error)) (T, error) {
	if limit, has := ctx.Deadline(); has && time.Until(limit) < kernelGrace && !errors.Is(ctx.Err(), context.Canceled) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), kernelGrace)
		defer cancel()
	}
	ctx, cancel := context.WithTimeout(ctx, kernelPatience)
	defer cancel()
	guard, _ := r.guards.LoadOrStore(key, new(deadline.Guard))
	value, err := deadline.Guarded(ctx, guard.(*deadline.Guard), func() (T, error) { return read(ctx) })
	if errors.Is(err, context.DeadlineExceeded) {
		err = errBlocked
	}
	return value, err
}
