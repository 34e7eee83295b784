package diagnose

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
)

func trials() uint64 {
	if os.Getenv("LAB_SOAK") == "1" {
		return 100_000
	}
	return 3000
}

// randomJob mostly pairs its sends with receives, so that runs get some way before they stick.
func randomJob(random *rand.Rand) machine {
	size := 2 + random.IntN(3)
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	oneOf := func(calls ...string) string { return calls[random.IntN(len(calls))] }
	m := newMachine(make([][]instruction, size)...)
	m.algorithm = algorithm(random.IntN(3))
	for rank := range size {
		if m.forgets[rank] = oneIn(2); oneIn(4) {
			m.addThread(rank, nil)
		}
	}
	insert := func(rank int, in instruction) {
		threads := m.threadsOf(rank)
		if !in.isCollective() {
			rank = threads[random.IntN(len(threads))]
		}
		m.programs[rank] = slices.Insert(m.programs[rank], max(0, len(m.programs[rank])-random.IntN(3)), in)
	}
	tags := []int{0, 1, 13, 34}[:1+random.IntN(4)] // all but 1 share a bucket of the ledger
	for range 1 + random.IntN(4) {
		comm := random.IntN(3) / 2
		if oneIn(4) {
			in := instruction{call: oneOf("Barrier", "Bcast", "Reduce"), comm: comm}
			if in.call != "Barrier" {
				in.to = []address{{peer: random.IntN(size)}}
			}
			for rank := range size - random.IntN(5)/4 {
				insert(rank, in)
			}
			continue
		}
		to, wait := random.IntN(size), instruction{call: oneOf("Recv", "Waitall", "Waitany"), comm: comm}
		for len(wait.to) == 0 || len(wait.to) == 1 && wait.call != "Recv" && oneIn(2) {
			from := address{random.IntN(size), tags[random.IntN(len(tags))]}
			if !oneIn(8) {
				insert(from.peer, instruction{oneOf("Bsend", "Send", "Ssend"), []address{{to, from.tag}}, comm})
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
	return m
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
	return waits.Read(m.snapshot(), sources...).Select(func(r *waits.Rank) bool { return r.Party.Stuck() && !r.Finished() })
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
		if m.canMove(stuck) {
			t.Fatalf("seed %d: ranks %v are proven stuck, but one can go on in %+v of %+v", seed, stuck, m, *m.job)
		}
	})
	t.Logf("%d proofs, %d of them while something could still happen", proofs, whileOthersMove)
	if whileOthersMove < int(trials())/10 {
		t.Errorf("only %d proofs were put to the test", whileOthersMove)
	}
}

// The probe cannot see which of several messages a pending wildcard took, nor tell more than two
// tags in a bucket apart, nor order two threads' messages, nor recall a communicator that it has
// forgotten. Without those, every hang must be proven.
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
			t.Fatalf("seed %d: ranks %v hang in %+v of %+v, but the verdict is %s, with %v proven", seed, waiting, m, *m.job, d.Verdict, provenStuck(m))
		}
	})
	t.Logf("%d of %d hangs were proven", hangs-missed, hangs)
	if hangs == 0 || missed > hangs/5 {
		t.Errorf("%d of %d hangs were not proven", missed, hangs)
	}
}

func hasUnknownMatch(m machine) bool {
	matcher := mpi.NewMatcher(waits.Read(m.snapshot()))
	for rank, p := range m.processes {
		threaded, backlogs := len(m.threadsOf(rank)) > 1, matcher.Inbox(rank).Backlogs
		if m.hasForgotten(rank) && slices.ContainsFunc(slices.Concat(m.programs...), func(in instruction) bool { return in.comm == 1 }) ||
			slices.ContainsFunc(p.posted, func(r receive) bool {
				return r.matched && (threaded || r.peer == inspect.AnyRank || r.tag == inspect.AnyTag)
			}) ||
			slices.ContainsFunc(backlogs, func(b mpi.Backlog) bool {
				return b.Tag == mpi.UnreadTag || len(m.threadsOf(b.From)) > 1 &&
					slices.ContainsFunc(backlogs, func(o mpi.Backlog) bool {
						return o.From == b.From && inspect.TagBucket(o.Tag) == inspect.TagBucket(b.Tag) && o.Tag != b.Tag
					})
			}) {
			return true
		}
	}
	return false
}
