// Package profile takes many light samples of a rank between two rounds, and sums up where its time goes.
package profile

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/library/unprobed"
	"mpistuck/ranks/internal/proc/task"
)

// Rank is the recent samples of one thread. The zero value is ready, and safe for concurrent use.
type Rank struct {
	mutex   sync.Mutex
	tid     int
	peeks   []timed[bool] // whether the probe had it in a call
	stacks  []timed[stay]
	numbers []timed[numbers]
	delays  []timed[task.Delays]
	unsure  time.Time // when the probe last could not tell
	returns uint64
}

type timed[T any] struct {
	at   time.Time
	seen T
}

// since drops what is older than a moment.
func since[T any](list []timed[T], from time.Time) []timed[T] {
	at, _ := slices.BinarySearchFunc(list, from, func(t timed[T], from time.Time) int { return t.at.Compare(from) })
	return list[at:]
}

// stay is what one stack shows.
type stay struct {
	place
	stack inspect.Stack
	state inspect.State
}

type place struct {
	call string
	site inspect.Frame
}

func placeOf(stack inspect.Stack) place {
	call, site := stack.MPICall()
	if call == "" { // code without lines has a new address in each sample
		const stretch = 256
		site.Offset -= site.Offset % stretch
	}
	return place{call, site}
}

func (r *Rank) addStay(s stay) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if n := len(r.stacks); n > 0 && len(s.stack.Frames) > 0 && s.stack.Truncated == "" && !s.stack.InCallback() && !s.stack.Has("<signal handler called>") {
		if before := r.stacks[n-1].seen; before.place != s.place && unprobed.Blocks(before.call) && before.stack.Truncated == "" {
			r.returns++
		}
	}
	r.stacks = append(r.stacks, timed[stay]{time.Now(), s})
}

// Returns counts the samples which found that the thread had left a call that waits.
func (r *Rank) Returns() uint64 {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.returns
}

func percent(part, whole float64) float64 { return math.Round(100*min(1, max(0, part/whole))) / 100 }

// Sum returns the profile of the latest span, or nil, and adds its stacks. It must be called in each round.
func (r *Rank) Sum(thread task.ID, span time.Duration, stacks map[inspect.StackID]inspect.Stack) *inspect.Profile {
	const shortest, mostPlaces = 500 * time.Millisecond, 4
	now, delays := time.Now(), thread.Delays()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.tid != thread.TID {
		r.tid, r.peeks, r.stacks, r.numbers, r.delays = thread.TID, nil, nil, nil, nil
	}
	from := now.Add(-span - span/4) // the round that began the span came a little before it
	r.peeks, r.stacks, r.numbers = since(r.peeks, from), since(r.stacks, from), since(r.numbers, from)
	r.delays = append(since(r.delays, from), timed[task.Delays]{now, delays})
	first, places := r.delays[0], r.places()
	took := now.Sub(first.at)
	if took < shortest || len(places) == 0 {
		return nil
	}
	p := &inspect.Profile{
		Span: took.Round(100 * time.Millisecond), OnlyCPU: thread.OnlyCPU(),
		Queued: percent(float64(delays.Queued-first.seen.Queued), float64(took)), Throttled: percent(float64(delays.Throttled-first.seen.Throttled), float64(took)),
		Faults: math.Round(float64(delays.MajorFaults-first.seen.MajorFaults) / took.Seconds()),
	}
	for _, at := range places[:min(len(places), mostPlaces)] {
		p.Places, stacks[at.Stack] = append(p.Places, at.Place), at.stack
	}
	p.Samples, p.InMPI = share(r.stacks, func(s stay) bool { return s.call != "" })
	if _, p.Disk = share(r.stacks, func(s stay) bool { return s.state == inspect.Uninterruptible }); len(r.peeks) > 0 && r.unsure.Before(from) {
		p.Samples, p.InMPI = share(r.peeks, func(inCall bool) bool { return inCall })
	}
	p.NotFinite, p.Loop = r.notFinite()
	return p
}

func share[T any](list []timed[T], holds func(T) bool) (int, float64) {
	count := 0.0
	for _, t := range list {
		if holds(t.seen) {
			count++
		}
	}
	return len(list), percent(count, float64(len(list)))
}

type summed struct {
	inspect.Place
	stack inspect.Stack
}

func (r *Rank) places() (list []summed) {
	const mostVisits = 9
	index, asleep := map[place]int{}, map[place]float64{}
	for i, t := range r.stacks {
		s := t.seen
		if len(s.stack.Frames) == 0 {
			continue
		}
		if _, known := index[s.place]; !known {
			index[s.place], list = len(list), append(list, summed{inspect.Place{Stack: s.stack.ID()}, s.stack})
		}
		at := &list[index[s.place]]
		if at.Share++; s.state != inspect.Running {
			asleep[s.place]++
		}
		if at.Asleep = 2*asleep[s.place] > at.Share; i == 0 || r.stacks[i-1].seen.place != s.place {
			at.Visits = min(at.Visits+1, mostVisits)
		}
	}
	slices.SortStableFunc(list, func(a, b summed) int { return cmp.Compare(b.Share, a.Share) })
	for i := range list {
		list[i].Share = percent(list[i].Share, float64(len(r.stacks)))
	}
	return list
}
