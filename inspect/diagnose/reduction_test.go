package diagnose

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"mpistuck/inspect"
)

func trials() uint64 {
	if os.Getenv("LAB_SOAK") == "1" {
		return 100_000
	}
	return 1500
}

// randomJob mostly pairs its sends with receives, so that runs get some way before they stick.
func randomJob(random *rand.Rand) machine {
	size := 2 + random.IntN(3)
	programs := make([][]instruction, size)
	insert := func(rank int, in instruction) {
		programs[rank] = slices.Insert(programs[rank], max(0, len(programs[rank])-random.IntN(3)), in)
	}
	tags := []int{0, 1, 13, 34} // all but 1 share a bucket of the ledger
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	for range 1 + random.IntN(4) {
		if oneIn(6) {
			for rank := range size - random.IntN(5)/4 {
				insert(rank, instruction{call: "Barrier"})
			}
			continue
		}
		to, wait := random.IntN(size), instruction{call: []string{"Waitall", "Waitany"}[random.IntN(2)]}
		for range 1 + random.IntN(2) {
			from := address{random.IntN(size), tags[random.IntN(len(tags))]}
			if !oneIn(8) {
				insert(from.peer, instruction{[]string{"Send", "Ssend"}[random.IntN(2)], []address{{to, from.tag}}})
			}
			if oneIn(3) {
				from.peer = inspect.AnyRank
			}
			if oneIn(4) {
				from.tag = []int{inspect.AnyTag, inspect.AnyTag, tags[0]}[random.IntN(3)]
			}
			wait.to = append(wait.to, from)
		}
		insert(to, wait)
	}
	return newMachine(programs...)
}

// eachState calls check with every state of one random run of each of many random jobs.
func eachState(check func(seed uint64, m machine, last bool)) {
	for seed := range trials() {
		random := rand.New(rand.NewPCG(seed, 1))
		for m := randomJob(random); ; {
			next := m.successors()
			if check(seed, m, len(next) == 0); len(next) == 0 {
				break
			}
			m = next[random.IntN(len(next))]
		}
	}
}

func provenStuck(m machine) inspect.RankSet {
	a := newAnalysis(m.snapshot())
	a.reduce()
	return a.where(func(r *rankState) bool { return r.doubt == nil && !r.finished() })
}

func TestNoFutureFreesARankThatIsProvenStuck(t *testing.T) {
	proofs, whileOthersMove := 0, 0
	eachState(func(seed uint64, m machine, last bool) {
		stuck := provenStuck(m)
		if len(stuck) == 0 {
			if d := Diagnose(m.snapshot()); d.Verdict == inspect.Stuck {
				t.Fatalf("seed %d: no rank is certainly stuck in %+v, yet: %s", seed, m, d.Findings[0].Summary)
			}
			return
		}
		proofs++
		if !last {
			whileOthersMove++
		}
		moves := m.canMove()
		for rank := range stuck.All() {
			if moves[rank] {
				t.Fatalf("seed %d: rank %d is proven stuck, but can go on in %+v", seed, rank, m)
			}
		}
	})
	t.Logf("%d proofs, %d of them while something could still happen", proofs, whileOthersMove)
	if whileOthersMove < int(trials())/10 {
		t.Errorf("only %d proofs were put to the test", whileOthersMove)
	}
}

// The probe cannot see which of several messages a pending wildcard took, nor tell more than two
// tags in a bucket apart. Without those, every hang must be proven.
func TestEveryHangWithKnownMatchesIsProven(t *testing.T) {
	hangs, missed := 0, 0
	eachState(func(seed uint64, m machine, last bool) {
		var waiting []int
		for rank := range m.processes {
			if last && !m.finished(rank) {
				waiting = append(waiting, rank)
			}
		}
		if len(waiting) == 0 {
			return
		}
		hangs++
		d := Diagnose(m.snapshot())
		if d.Verdict != inspect.Stuck {
			missed++
		}
		if !hasUnknownMatch(m) && (d.Verdict != inspect.Stuck || !slices.Equal(provenStuck(m), inspect.NewRankSet(waiting...))) {
			t.Fatalf("seed %d: ranks %v hang in %+v, but the verdict is %s, with %v proven", seed, waiting, m, d.Verdict, provenStuck(m))
		}
	})
	t.Logf("%d of %d hangs were proven", hangs-missed, hangs)
	if hangs == 0 || missed > hangs/20 {
		t.Errorf("%d of %d hangs were not proven", missed, hangs)
	}
}

func hasUnknownMatch(m machine) bool {
	a := newAnalysis(m.snapshot())
	for rank, p := range m.processes {
		if slices.ContainsFunc(p.posted, func(r receive) bool { return r.matched && (r.peer == inspect.AnyRank || r.tag == inspect.AnyTag) }) ||
			slices.ContainsFunc(a.backlogs(rank), func(b backlog) bool { return b.tag == unreadTag }) {
			return true
		}
	}
	return false
}

func TestTalliesGiveBackTheUnreceivedTags(t *testing.T) {
	for seed := range trials() {
		random := rand.New(rand.NewPCG(seed, 2))
		draw := func() int {
			for {
				if tag := random.IntN(1 << random.IntN(32)); inspect.TagBucket(tag) == int(seed%16) {
					return tag
				}
			}
		}
		var sent []inspect.Tally
		for range 1 + random.IntN(20) {
			addTag(&sent, draw())
		}
		received := sent[0]
		tags := []int{draw(), draw()}
		slices.Sort(tags)
		want := []tagCount{{tags[0], 1}, {tags[1], 1}}
		if seed%3 == 0 || tags[0] == tags[1] {
			want = []tagCount{{tags[0], 1 + random.IntN(50)}}
		}
		for _, group := range want {
			for range group.count {
				addTag(&sent, group.tag)
			}
		}
		if got := unreceived(sent[0], received); !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}
