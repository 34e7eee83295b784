package waitgraph

import (
	"testing"

	"mpistuck/inspect"
)

// threads gives each rank one thread, through which alone it acts.
func threads(g *Graph, size int) (all []*Party) {
	for rank := range size {
		all = append(all, &Party{Thread: &inspect.Thread{}, Rank: rank})
		g.Add(&Wait{Waiter: g.One(rank), On: all[rank:], Any: true, Strength: Certain})
	}
	return all
}

// Rank 1 waits for rank 0 for certain, and rank 2 is free. Each case is the Waits of rank 0.
func TestWhatIsDoomedAndWhatIsProven(t *testing.T) {
	for name, c := range map[string]struct {
		waits         func(one, free *Party) []Wait
		doomed, stuck bool
	}{
		"none":            {func(_, _ *Party) []Wait { return nil }, false, false},
		"certain":         {func(one, _ *Party) []Wait { return []Wait{{On: []*Party{one}, Strength: Certain}} }, true, true},
		"likely":          {func(one, _ *Party) []Wait { return []Wait{{On: []*Party{one}, Strength: Likely}} }, true, false},
		"passing":         {func(one, _ *Party) []Wait { return []Wait{{On: []*Party{one}}} }, false, false},
		"local":           {func(one, _ *Party) []Wait { return []Wait{{On: []*Party{one}, Strength: Certain, Local: true}} }, false, true},
		"for all":         {func(one, free *Party) []Wait { return []Wait{{On: []*Party{one, free}, Strength: Certain}} }, true, true},
		"for any":         {func(one, free *Party) []Wait { return []Wait{{On: []*Party{one, free}, Any: true, Strength: Certain}} }, false, false},
		"for any of none": {func(_, _ *Party) []Wait { return []Wait{{Any: true, Strength: Certain}} }, true, true},
		"or a timer": {func(one, _ *Party) []Wait {
			return []Wait{{On: []*Party{one}, Else: []*Party{Outside("a timer")}, Strength: Certain}}
		}, true, false},
		"on top of another that may end": {func(one, free *Party) []Wait {
			return []Wait{{On: []*Party{free}, Strength: Certain}, {On: []*Party{one}, Strength: Certain}}
		}, true, false},
	} {
		g := New(3)
		all := threads(g, 3)
		g.Add(&Wait{Waiter: all[1], On: []*Party{g.One(0)}, Strength: Certain})
		for _, w := range c.waits(g.One(1), g.One(2)) {
			w.Waiter = all[0]
			g.Add(&w)
		}
		if g.Reduce(); g.One(1).Doomed() != c.doomed || g.One(1).Stuck() != c.stuck || g.One(2).Stuck() {
			t.Errorf("%s: doomed %v, stuck %v", name, g.One(1).Doomed(), g.One(1).Stuck())
		}
	}
}

func TestACycleThatWaitsForAnotherIsOnlyAVictim(t *testing.T) {
	g := New(5)
	for rank, on := range [][]int{{1}, {0}, {3}, {2, 0}, {3}} {
		thread := &Party{Thread: &inspect.Thread{}, Rank: rank}
		g.Add(&Wait{Waiter: g.One(rank), On: []*Party{thread}, Strength: Certain})
		g.Add(&Wait{Waiter: thread, On: []*Party{g.AllOf(inspect.NewRankSet(on...))}, Strength: Certain})
	}
	if g.Reduce(); len(g.Cycles) != 1 || g.Cycles[0].String() != "0-1" || g.Behind(g.Cycles[0]).String() != "2-4" || g.DirectWaiters(g.Cycles[0]).String() != "3" {
		t.Errorf("the cycles are %v", g.Cycles)
	}
}
