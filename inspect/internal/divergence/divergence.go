// Package divergence finds the call at which two ranks' collectives first parted, from how often each
// made one from each calling context. Calls that pair up wrongly go unnoticed, so the hang may be far later.
package divergence

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"mpistuck/inspect"
)

// Place is what makes two calls the same call: the user's frames and the MPI call. The frames of a
// library are left out, since it may rightly take other paths on other ranks.
type Place struct {
	Frames inspect.StackID
	Call   string
}

// History is one rank's collectives on one communicator.
type History struct {
	Callers map[Place]inspect.Caller
	Recent  []Place // oldest first, and never empty
	Entered uint64
}

// Parting is a call that one rank made more often, or less often, than another.
type Parting struct {
	Place
	Extra int64  // below 0 for calls that it left out
	When  uint64 // by this collective it had happened
}

// Add counts a calling context's collectives under a place.
func (h *History) Add(at Place, c inspect.Caller) {
	if known, has := h.Callers[at]; has {
		if known.First < c.First {
			c.First, c.Stack = known.First, known.Stack
		}
		c.Count, c.Last = c.Count+known.Count, max(c.Last, known.Last)
	}
	h.Callers[at] = c
}

// Rotating returns the MPI calls that ranks take turns to make from one line, as where the root moves
// on in each round. Some reach such a line first when others do not, though nothing has gone wrong.
func Rotating(all []*History) map[string]bool {
	rotating, firsts := map[string]bool{}, map[Place][]uint64{}
	for _, h := range all {
		for at, c := range h.Callers {
			if seen := firsts[at]; len(seen) < 3 && !slices.Contains(seen, c.First) {
				firsts[at] = append(seen, c.First)
			}
			rotating[at.Call] = rotating[at.Call] || len(firsts[at]) == 3
		}
	}
	// Two ranks that take turns have swapped their first calls, where a fault moves them all one way.
	for _, h := range all[1:] {
		earlier, later := map[string]bool{}, map[string]bool{}
		for at, c := range h.Callers {
			if other, shared := all[0].Callers[at]; shared {
				earlier[at.Call], later[at.Call] = earlier[at.Call] || c.First < other.First, later[at.Call] || c.First > other.First
				rotating[at.Call] = rotating[at.Call] || earlier[at.Call] && later[at.Call]
			}
		}
	}
	return rotating
}

// Without returns the history in which the lines of some MPI calls are not told apart.
func (h *History) Without(calls map[string]bool) *History {
	blur := func(at Place) Place {
		if calls[at.Call] {
			at.Frames = 0
		}
		return at
	}
	blurred := &History{Callers: make(map[Place]inspect.Caller, len(h.Callers)), Entered: h.Entered}
	for at, c := range h.Callers {
		blurred.Add(blur(at), c)
	}
	for _, at := range h.Recent {
		blurred.Recent = append(blurred.Recent, blur(at))
	}
	return blurred
}

// Find returns where a rank parted from another, if that was before the calls that they are in now.
func Find(own, other *History) (Parting, bool) {
	shifted := firstShift(own, other)
	if shifted == 0 {
		return Parting{}, false
	}
	var best []Parting
	var anchor Place
	least := int64(-1)
	// One of the two is behind in the program. What the other has done since it passed that point is no fault.
	for _, behind := range []*History{own, other} {
		at := behind.Recent[len(behind.Recent)-1]
		if own.Callers[at].Count == 0 || other.Callers[at].Count == 0 {
			continue
		}
		extra, size := withoutRoles(differences(own, other, at)), int64(0)
		for _, p := range extra {
			size += max(p.Extra, -p.Extra)
		}
		if least < 0 || size < least {
			best, anchor, least = extra, at, size
		}
	}
	if least < 0 { // neither has been where the other is
		best = withoutRoles(differences(own, other, Place{}))
	}
	best = slices.DeleteFunc(best, func(p Parting) bool {
		return p.Frames == 0 || p.Place == anchor && len(best) > 1 || earliest(own, other, p.Place) > shifted
	})
	if len(best) == 0 {
		return Parting{}, false
	}
	return best[0], true
}

// firstShift returns the number of the first collective that is known to have paired with the wrong one,
// or 0. Where ranks only lag, a call that both make has the same number on both.
func firstShift(own, other *History) (first uint64) {
	note := func(a, b uint64) {
		if a != b && (first == 0 || max(a, b) < first) {
			first = max(a, b)
		}
	}
	for at, a := range own.Callers {
		if b, shared := other.Callers[at]; shared {
			if note(a.First, b.First); a.Count == b.Count {
				note(a.Last, b.Last)
			}
		}
	}
	return first
}

func earliest(own, other *History, at Place) uint64 {
	a, b := own.Callers[at].First, other.Callers[at].First
	return cmp.Or(min(a, b), a, b)
}

// countUntil is how many calls came from a place until the latest from another.
func (h *History) countUntil(at, anchor Place) int64 {
	c, until := h.Callers[at], h.Callers[anchor].Last
	if anchor == (Place{}) || c.Last <= until {
		return int64(c.Count)
	}
	if c.First > until {
		return 0
	}
	var since int64
	for _, recent := range h.Recent[len(h.Recent)-int(min(h.Entered-min(until, h.Entered), uint64(len(h.Recent)))):] {
		if recent == at {
			since++
		}
	}
	return int64(c.Count) - max(since, 1)
}

// differences are in the order in which they are known to have arisen.
func differences(own, other *History, anchor Place) (found []Parting) {
	places := maps.Clone(own.Callers)
	maps.Copy(places, other.Callers)
	for at := range places {
		a, b := own.Callers[at], other.Callers[at]
		if extra := own.countUntil(at, anchor) - other.countUntil(at, anchor); extra != 0 {
			found = append(found, Parting{at, extra, cmp.Or(min(a.Last, b.Last), a.First, b.First)})
		}
	}
	slices.SortFunc(found, func(a, b Parting) int {
		return cmp.Or(cmp.Compare(a.When, b.When), cmp.Compare(b.Extra, a.Extra), cmp.Compare(a.Frames, b.Frames), cmp.Compare(a.Call, b.Call))
	})
	return found
}

// withoutRoles drops the differences that cancel: a root and its workers rightly make one call from two lines.
func withoutRoles(all []Parting) []Parting {
	sums := map[string]int64{}
	for _, p := range all {
		sums[p.Call] += p.Extra
	}
	for i := range all {
		p := &all[i]
		// Only a difference against the sum's sign needs a partner. The nearest in time is taken.
		for p.Extra*sums[p.Call] < 0 {
			var partner *Parting
			for j := range all {
				if q := &all[j]; q.Call == p.Call && q.Extra*p.Extra < 0 && (partner == nil || fit(p, q) < fit(p, partner)) {
					partner = q
				}
			}
			shared := min(max(p.Extra, -p.Extra), max(partner.Extra, -partner.Extra)) * int64(cmp.Compare(p.Extra, 0))
			p.Extra, partner.Extra = p.Extra-shared, partner.Extra+shared
		}
	}
	return slices.DeleteFunc(all, func(p Parting) bool { return p.Extra == 0 || sums[p.Call] == 0 })
}

// fit is least for two differences that are as large as each other, and then for those that are close in time.
func fit(p, q *Parting) float64 {
	return 1e12*math.Abs(float64(p.Extra+q.Extra)) + math.Abs(float64(p.When)-float64(q.When))
}
