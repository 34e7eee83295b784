// Package deadline bounds calls that cannot be cancelled. A read of /proc/PID/maps, for one, blocks
// for as long as the process holds its address-space lock.
package deadline

import "context"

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
