package profile

import (
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/variables"
	"mpistuck/ranks/internal/node/sampler"
)

// numbers is one look for what is not finite. It keeps no value.
type numbers struct {
	functions []string // whose variables were read
	reduction inspect.Frame
	inMPI     bool
	found     []inspect.NotFinite
	loop      inspect.Frame
}

func (r *Rank) lookAtNumbers(s Subject, seen sampler.OneThread, now stay) {
	const interval = 250 * time.Millisecond
	r.mutex.Lock()
	recent := since(r.numbers, time.Now().Add(-interval))
	r.mutex.Unlock()
	if slices.ContainsFunc(recent, func(t timed[numbers]) bool { return t.seen.inMPI == (now.call != "") }) {
		return
	}
	n := numbers{inMPI: now.call != ""}
	if now.call == "MPI_Allreduce" {
		if found, read := s.Shared.Reduction(seen.View, s.Thread.TID, seen.Stack); read {
			n.found, n.reduction = found, now.site
		}
	}
	for _, frame := range variables.Read(seen.View) {
		n.functions = append(n.functions, frame.Frame.Function)
		for _, v := range frame.Variables {
			if v.Value == "NaN" || strings.TrimLeft(v.Value, "+-") == "Inf" {
				n.found = append(n.found, inspect.NotFinite{Name: v.Name, NaN: v.Value == "NaN", Frame: frame.Frame})
			}
		}
	}
	if len(n.found) > 0 {
		n.loop = s.Shared.Loop(seen.View, s.Thread.TID, n.found[0].Frame.Function)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.numbers = append(r.numbers, timed[numbers]{time.Now(), n})
}

// notFinite keeps what was so in most of the looks that could have shown it, and lately. During a call MPI uses
// the result's buffer as it likes, so a finite value counts only outside it.
func (r *Rank) notFinite() (kept []inspect.NotFinite, loop inspect.Frame) {
	const fewest, most, lately = 2, 8, 3 * time.Second
	for _, t := range slices.Backward(r.numbers) {
		for _, v := range t.seen.found {
			same := func(other inspect.NotFinite) bool {
				return other.Name == v.Name && other.Frame.Function == v.Frame.Function
			}
			var hits, misses int
			var latest time.Time
			for _, look := range r.numbers {
				switch {
				case slices.ContainsFunc(look.seen.found, same):
					hits, latest = hits+1, look.at
				case v.Name == inspect.ReductionInput && look.seen.reduction == v.Frame,
					v.Name != inspect.ReductionInput && v.Name != inspect.ReductionResult && !look.seen.inMPI && slices.Contains(look.seen.functions, v.Frame.Function):
					misses++
				}
			}
			if hits >= fewest && hits >= 3*misses && time.Since(latest) < lately && !slices.ContainsFunc(kept, same) && len(kept) < most {
				if kept = append(kept, v); loop.Line == 0 {
					loop = t.seen.loop
				}
			}
		}
	}
	return kept, loop
}
