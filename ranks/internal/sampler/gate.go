package sampler

import (
	"context"

	"mpistuck/internal/deadline"
)

// gate admits one call at a time. A call that is stuck in the kernel keeps its gate, so a frozen
// rank costs one blocked thread however often it is sampled.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

// through returns what call returns, or the context's error if that comes first.
func through[T any](ctx context.Context, g gate, call func() (T, error)) (T, error) {
	return deadline.Run(ctx, func() (T, error) {
		select {
		case g <- struct{}{}:
			defer func() { <-g }()
			return call()
		case <-ctx.Done():
			var zero T
			return zero, ctx.Err()
		}
	})
}
