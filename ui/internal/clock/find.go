package clock

import (
	"errors"
	"fmt"
	"time"

	"mpistuck/inspect/trace"
)

// ErrOutside is a moment that a recording does not have.
var ErrOutside = errors.New("outside the recording")

// FindStall returns the first sample of the hang that a recording ends in.
func FindStall(r *trace.Reader) (int, error) {
	i, stalled := r.Stalled()
	if !stalled {
		return 0, errors.New("no rank is waiting at the end of the recording, so it has no stall; name a time instead")
	}
	// The sample after it is the first to show that nothing moved.
	return min(i+1, r.Len()-1), nil
}

// Find returns the sample of a moment that was written as text.
func Find(r *trace.Reader, text string, when func(first, last time.Time) Span) (int, error) {
	first, last := r.Time(0), r.Time(r.Len()-1)
	named := when(first, last)
	// "--at 10s" should suit a recording of 10 s, whose last sample may be a little earlier.
	slack := max(time.Second, last.Sub(r.Time(max(0, r.Len()-2))))
	if named.From.Before(first.Add(-slack)) || named.From.After(last.Add(slack)) {
		return 0, fmt.Errorf("--at %s is %w, which runs for %s from %s to %s", text, ErrOutside,
			last.Sub(first).Round(time.Second), first.Format(time.DateTime), last.Format(time.DateTime+" MST"))
	}
	if named.Length == 0 {
		return r.Nearest(named.From), nil
	}
	return r.Find(named.From.Add(named.Length)), nil
}
