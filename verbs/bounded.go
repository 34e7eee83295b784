package verbs

import (
	"context"
	"errors"
	"time"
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

// bounded runs a read that can block in the kernel, on a wedged device or process. While one is
// blocked, those with its key fail at once, so that threads do not pile up round after round.
func bounded[T any](ctx context.Context, r *Reader, key any, read func(context.Context) (T, error)) (T, error) {
	var nothing, value T
	if _, blocked := r.blocked.Load(key); blocked || errors.Is(ctx.Err(), context.Canceled) {
		return nothing, errBlocked
	}
	patience := kernelPatience
	if limit, has := ctx.Deadline(); has {
		patience = max(kernelGrace, min(patience, time.Until(limit)))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	returned := make(chan error, 1)
	go func() {
		var err error
		value, err = read(ctx)
		returned <- err
	}()
	select {
	case err := <-returned:
		return value, err
	case <-ctx.Done():
		r.blocked.Store(key, true)
		go func() {
			<-returned
			r.blocked.Delete(key)
		}()
		return nothing, errBlocked
	}
}
