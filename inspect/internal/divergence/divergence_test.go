package divergence

import (
	"math/rand/v2"
	"slices"
	"testing"

	"mpistuck/inspect"
)

func historyOf(calls []Place) *History {
	h := &History{Callers: map[Place]inspect.Caller{}, Recent: calls[max(0, len(calls)-8):], Entered: uint64(len(calls))}
	for i, at := range calls {
		h.Add(at, inspect.Caller{Call: at.Call, Count: 1, First: uint64(i + 1), Last: uint64(i + 1)})
	}
	return h
}

// program returns the calls of a root and a worker in some loops. A few lines differ between the two.
func program(random *rand.Rand) (root, worker []Place) {
	line := inspect.StackID(0)
	for range 1 + random.IntN(4) {
		var roots, workers []Place
		for range 1 + random.IntN(3) {
			line += 2
			call := []string{"MPI_Allreduce", "MPI_Allreduce", "MPI_Bcast"}[random.IntN(3)]
			roots, workers = append(roots, Place{line, call}), append(workers, Place{line + inspect.StackID(random.IntN(4)/3), call})
		}
		rounds := 1 + random.IntN(40)
		root, worker = append(root, slices.Repeat(roots, rounds)...), append(worker, slices.Repeat(workers, rounds)...)
	}
	last := Place{line + 2, "MPI_Barrier"}
	return append(root, last), append(worker, last)
}

func TestARankThatOnlyLagsHasNotParted(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		root, worker := program(random)
		if p, is := Find(historyOf(root[:1+random.IntN(len(root))]), historyOf(worker[:1+random.IntN(len(worker))])); is {
			t.Fatalf("seed %d: %+v", seed, p)
		}
	}
}

// The job hangs at the first two calls that differ in kind.
func TestAnExtraCallIsFound(t *testing.T) {
	extra, found, wrong := Place{1, "MPI_Allreduce"}, 0, 0
	const trials = 3000
	for seed := range uint64(trials) {
		random := rand.New(rand.NewPCG(seed, 0))
		root, worker := program(random)
		at := random.IntN(len(root))
		root = slices.Insert(root, at, extra)
		hang := at
		for root[hang].Call == worker[hang].Call {
			hang++
		}
		switch p, is := Find(historyOf(root[:hang+1]), historyOf(worker[:hang+1])); {
		case is && p.Place == extra && p.Extra == 1, !is && hang == at: // at the hang itself it needs no search
			found++
		case is:
			wrong++
		}
	}
	if t.Logf("of %d, %d are found and %d are put at another line", trials, found, wrong); found < trials*8/10 || wrong > trials/20 {
		t.Fail()
	}
}

func TestRootsThatTakeTurnsAreNotToldApart(t *testing.T) {
	for size := 2; size < 6; size++ {
		var all []*History
		for rank := range size {
			var calls []Place
			for round := range 11 {
				calls = append(calls, Place{map[bool]inspect.StackID{true: 1, false: 2}[round%size == rank], "MPI_Bcast"}, Place{3, "MPI_Allreduce"})
			}
			all = append(all, historyOf(calls))
		}
		rotating := Rotating(all)
		for _, h := range all {
			if p, is := Find(h.Without(rotating), all[0].Without(rotating)); is || rotating["MPI_Allreduce"] {
				t.Errorf("%d ranks: %+v, with %v rotating", size, p, rotating)
			}
		}
	}
}
