package agent

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"mpistuck/inspect"
	"mpistuck/internal/seeded"
	"mpistuck/internal/simulated"
)

// Proofs rest on this, however the counters' values are estimated.
func TestACounterMovesAtTheFrontEndOnlyIfItMovedOnTheNode(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var node, front Mirror
		var truth, shown *inspect.Snapshot
		for range 12 {
			next := simulated.Ring(1)
			if truth != nil {
				next = Detach(truth)
			}
			elapsed := rapid.IntRange(900, 1100).Draw(t, "milliseconds")
			next.Time, next.Ranks[0].Now = next.Time.Add(time.Duration(elapsed)*time.Millisecond), next.Ranks[0].Now+inspect.Stamp(elapsed)
			thread := &next.Ranks[0].Threads[0]
			c := countersOf(thread)
			for k := range c {
				c[k] += rapid.SampledFrom([]uint64{0, 1, 1000, 1010, 1e9}).Draw(t, "move")
			}
			setCounters(thread, c)
			thread.Sequence += rapid.Uint64Range(0, 1).Draw(t, "calls")
			seen, err := front.Apply(node.Patch(next, nil))
			if err != nil {
				t.Fatal(err)
			}
			actual := Detach(next)
			actual.Follow(truth)
			seen.Follow(shown)
			if want, got := facts(actual), facts(seen); got != want {
				t.Fatalf("the front end sees %v where the node saw %v", got, want)
			}
			truth, shown = next, seen
		}
	})
}

func facts(s *inspect.Snapshot) [5]bool {
	trend := s.Ranks[0].Threads[0].Trend
	return [...]bool{trend.Unchanged, trend.Ran, trend.PollRate > 0, trend.TurnRate > 0, trend.UsefulRate > 0}
}
