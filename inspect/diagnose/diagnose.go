// Package diagnose names the cause of a hang, from a Snapshot alone.
//
// It works out what each thread waits for (waits.go), reduces those waits twice, once to what is
// likely and once to what is certain (reduction.go), and then asks each rule for its findings.
package diagnose

import (
	"slices"

	"mpistuck/inspect"
)

// rules are in the order of cause before effect. A rule keeps quiet about ranks that an earlier
// one has accounted for.
var rules = []func(*analysis){
	deadRanks,
	stoppedRanks,
	verbsFaults,
	sleepingEngines,
	lockWaits,
	fileLockWaits,
	divergentStacks,
	collectiveMismatches,
	messageMismatches,
	finishedPeers,
	deadlocks,
	unreachableRanks,
	stragglers,
	transportStalls,
	verbsNotes,
}

// analysis is the work on one Snapshot. Its slices are indexed by rank.
type analysis struct {
	*inspect.Snapshot
	ranks []rankState

	ledger      ledger
	collectives collectives
	verbs       verbsWaits
	sets        map[setKey]*target
	waiters     map[*target][]int // the ranks that wait on a target, in any way
	targetsOf   [][]*target       // the targets that a rank is in
	cycles      []inspect.RankSet

	findings []inspect.Finding
}

// rankState is what the analysis has worked out about one rank.
type rankState struct {
	*inspect.Rank // nil if it was not seen
	waits         []*wait
	worker        *inspect.Thread // another thread, which is at work while these wait
	alone         *target         // the target that is just this rank
	doomed        bool            // it is likely never to go on
	doubt         func() string   // why it is not certain that it never will; nil if it is
	cycle         int             // 1 + its index in cycles, or 0
	explained     certainty
}

type certainty uint8

const (
	unexplained certainty = iota
	suspected
	proven
)

func certaintyOf(f *inspect.Finding) certainty {
	if f.Proven {
		return proven
	}
	return suspected
}

// Diagnose says whether the job is stuck, and why. Nothing is proven from a first sample.
func Diagnose(s *inspect.Snapshot) inspect.Diagnosis {
	if d, is := launchMismatch(s); is {
		return d
	}
	a := newAnalysis(s)
	a.reduce()
	for _, rule := range rules {
		rule(a)
	}
	slices.SortStableFunc(a.findings, func(x, y inspect.Finding) int { return int(certaintyOf(&y)) - int(certaintyOf(&x)) })
	d := inspect.Diagnosis{Findings: a.findings, Waits: a.edges(), Waiting: a.where(func(r *rankState) bool { return a.waited(r) })}
	switch {
	case len(d.Findings) > 0 && d.Findings[0].Proven:
		d.Verdict = inspect.Stuck
	case len(d.Waiting) > 0 || !slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool { return r.Trend.Progressed }):
		d.Verdict = inspect.Waiting
	default:
		d.Verdict = inspect.Progressing
	}
	return d
}

// reduce works out who waits for whom, and who can never go on.
func (a *analysis) reduce() {
	a.readWaits()
	a.readVerbsWaits()
	a.readStackWaits()
	a.indexWaiters()
	a.reduceLikely()
	a.reduceCertain()
}

func newAnalysis(s *inspect.Snapshot) *analysis {
	size := max(s.Job.Size, 0)
	for i := range s.Ranks {
		size = max(size, s.Ranks[i].Rank+1)
	}
	a := &analysis{Snapshot: s, ranks: make([]rankState, size), sets: map[setKey]*target{}}
	a.ledger.forgetful = map[commTarget]string{}
	for i := range s.Ranks {
		if r := &s.Ranks[i]; r.Rank >= 0 {
			a.ranks[r.Rank].Rank = r
		}
	}
	return a
}

// at returns the state of a rank, which is empty for a number that is none.
func (a *analysis) at(rank int) *rankState {
	if rank < 0 || rank >= len(a.ranks) {
		return &rankState{}
	}
	return &a.ranks[rank]
}

// world keeps the ranks of a set that the job has.
func (a *analysis) world(set inspect.RankSet) inspect.RankSet {
	if n := len(set); n == 0 || set[0].First >= 0 && set[n-1].Last < len(a.ranks) {
		return set
	}
	return set.Without(set.Without(inspect.RankSet{{First: 0, Last: len(a.ranks) - 1}}))
}

// where returns the ranks that were seen, and for which a condition holds.
func (a *analysis) where(holds func(*rankState) bool) inspect.RankSet {
	var ranks []int
	for rank := range a.ranks {
		if r := &a.ranks[rank]; r.Rank != nil && holds(r) {
			ranks = append(ranks, rank)
		}
	}
	return inspect.NewRankSet(ranks...)
}

func (r *rankState) observed() bool { return r.Rank != nil && r.MPI != nil }
func (r *rankState) dead() bool     { return r.Rank != nil && r.State.Dead() }

func (r *rankState) stopped() bool {
	return r.Rank != nil && !r.Held && (r.State == inspect.Stopped || r.State == inspect.Traced)
}

// stalled reports whether the rank was free to run, and completed nothing.
func (r *rankState) stalled() bool {
	return r.Rank != nil && !r.dead() && !r.stopped() && !r.Held && !r.Trend.Progressed
}

// finished reports whether the rank is done with MPI, of its own accord.
func (r *rankState) finished() bool {
	return r.observed() && (r.MPI.Phase == inspect.Finalizing || r.MPI.Phase == inspect.Finalized || r.dead() && r.MPI.Exited)
}

// waited reports whether the rank spent the window waiting, and completed nothing.
func (a *analysis) waited(r *rankState) bool {
	if r.dead() || r.Trend.Progressed {
		return false
	}
	if len(r.waits) > 0 || r.stopped() {
		return true
	}
	return r.Trend.Known && !r.finished() && (a.Position(r.Rank).Call != "" || a.Lead(r.Rank).Trend.InState > 0)
}
