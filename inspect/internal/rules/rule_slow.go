package rules

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/internal/words"
)

const slowDoubt = "the job moves, and its ranks may be meant to differ"

// spot is one of a profile's places, with its call and line.
type spot struct {
	inspect.Place
	call string
	site inspect.Frame
}

// spotOf returns a rank's most frequent place in MPI, or outside it.
func spotOf(r *waits.Rank, inMPI bool) spot {
	for _, p := range r.Profile.Places {
		if call, site := r.Job.Stacks[p.Stack].MPICall(); (call != "") == inMPI {
			return spot{p, call, site}
		}
	}
	return spot{}
}

func hasProfile(r *waits.Rank) bool {
	const shortest = 900 * time.Millisecond
	return r.Profile != nil && r.Profile.Span >= shortest && r.Profile.Samples > 0 && !r.Dead() && !r.Held && !r.Stopped()
}

// isBusier reports whether a rank spends clearly less time in MPI than another, by more than chance would give.
// Counts come in whole samples, for which half of one is allowed on each side.
func isBusier(x, y *inspect.Profile) bool {
	const leastGap, leastRatio, deviations = 0.15, 1.25, 3.8
	gap, mean := y.InMPI-x.InMPI, (x.InMPI+y.InMPI)/2
	grain := 1/float64(x.Samples) + 1/float64(y.Samples)
	chance := math.Sqrt(mean * (1 - mean) * grain)
	return gap >= leastGap && 1-x.InMPI >= leastRatio*(1-y.InMPI) && gap-grain/2 >= deviations*chance
}

// slowRanks finds the ranks that the others wait for in step after step. However waits spread, as from
// neighbour to neighbour, they end at the ranks that hardly wait themselves.
func slowRanks(a *analysis) {
	var byShare []*waits.Rank
	for r := range a.Among(a.Select(hasProfile)) {
		byShare = append(byShare, r)
	}
	if len(a.findings) > 0 || a.longSteps() || len(byShare) < 2 {
		return
	}
	slices.SortStableFunc(byShare, func(x, y *waits.Rank) int { return cmp.Compare(x.Profile.InMPI, y.Profile.InMPI) })
	busiest, typical := byShare[0], byShare[len(byShare)/2]
	slow := a.Select(func(r *waits.Rank) bool {
		return hasProfile(r) && isBusier(r.Profile, typical.Profile) && r.Profile.InMPI <= (busiest.Profile.InMPI+typical.Profile.InMPI)/2
	})
	waiters := a.Select(func(r *waits.Rank) bool {
		return hasProfile(r) && !slow.Contains(r.Number) && r.Profile.InMPI >= (busiest.Profile.InMPI+typical.Profile.InMPI)/2 && waitsInSteps(r, busiest)
	})
	if len(slow) == 0 || !waiters.Contains(typical.Number) && 2*waiters.Len() < len(byShare)-slow.Len() {
		a.sharedCores(nil)
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.SlowRank, Culprits: slow}, affected: waiters, doubt: slowDoubt}
	f.describe = func(f *finding) {
		lost := 0.0
		for r := range a.Among(waiters) {
			lost += r.Profile.InMPI - busiest.Profile.InMPI
		}
		f.Summary = fmt.Sprintf("%s up %s in step after step, which costs the job %.0f%% of its ranks' time.",
			words.Capital(words.Subject(slow, "holds", "hold")), waiters.Phrase(), 100*lost/float64(len(byShare)))
		a.describeSlow(f, busiest)
		a.describeShares(f, waiters)
		if steps := stepsOf(typical); steps == 1 {
			f.Summary += fmt.Sprintf(" Steps outlast the window, so use --window %s.", windowFor(typical.Profile.Span))
		} else if steps < 4 && steps > 0 {
			f.say("Only about %d steps fell in the window. For surer figures use --window %s.", steps, windowFor(typical.Profile.Span/time.Duration(steps)))
		}
	}
	if !a.sharedCores(slow) {
		a.report(f)
	}
}

// stepsOf is how often samples saw a rank come to one place. It is 0 where they saw it at only one.
func stepsOf(r *waits.Rank) (steps int) {
	for i := 0; len(r.Profile.Places) > 1 && i < len(r.Profile.Places); i++ {
		steps = max(steps, r.Profile.Places[i].Visits)
	}
	return steps
}

// waitsInSteps tells a rank that does the same as a slow one, only sooner, from a worker whose master has nothing for
// it, and from a rank that has come to a stop.
func waitsInSteps(r, slow *waits.Rank) bool {
	const manyCalls = 4
	steps, wait := stepsOf(r), spotOf(r, true)
	together := mpi.IsCollective(wait.call) || sharesLine(r, spotOf(slow, false)) || sharesLine(slow, wait)
	switch {
	case steps > 1:
		return together && r.Trend.Quiet < 3*r.Profile.Span/time.Duration(2*steps)
	case steps == 1:
		return r.Trend.Progressed && sharesLine(r, spotOf(slow, false)) && spotOf(slow, false).Share > 0.9
	}
	return together && r.Trend.Progressed && (r.Trend.CallRate > manyCalls || !r.Probed)
}

// sharesLine reports whether a rank was seen at a spot of another's.
func sharesLine(r *waits.Rank, at spot) bool {
	const stretch = 256 // of code without lines
	return at.Share > 0 && slices.ContainsFunc(r.Profile.Places, func(p inspect.Place) bool {
		_, site := r.Job.Stacks[p.Stack].MPICall()
		return site.File == at.site.File && site.Line == at.site.Line && site.Offset/stretch == at.site.Offset/stretch
	})
}

// describeSlow says what a rank does while the others wait.
func (a *analysis) describeSlow(f *finding, r *waits.Rank) {
	const much, manyFaults = 0.2, 20
	p, work := r.Profile, spotOf(r, false)
	f.Origin = originOn(f.Culprits, a.Stacks[work.Stack], work.site, "")
	f.Sites = []inspect.Site{{Ranks: f.Culprits, Frame: work.site}}
	f.Advice = "Give the ranks equal work, or find what makes that line slower there."
	doing := map[bool]string{true: "asleep", false: "computing"}[work.Asleep] + words.At(work.site)
	queued := func(other *waits.Rank) bool { return hasProfile(other) && other.Profile.Queued < p.Queued-much }
	switch share := work.Share; {
	case p.Throttled >= much:
		doing, f.Advice = fmt.Sprintf("%.0f%% of its time throttled by its cgroup", 100*p.Throttled), "Raise the CPU quota of its cgroup or container."
	case p.Faults >= manyFaults && p.Disk >= much:
		doing, f.Advice = fmt.Sprintf("%.0f%% of its time paging, with %.0f major faults a second", 100*p.Disk, p.Faults), "Its node is short of memory. Run fewer ranks there."
	case p.Disk >= much:
		doing, f.Advice = fmt.Sprintf("%.0f%% of its time waiting for a disk", 100*p.Disk), "Write less in each step, or check that filesystem."
	case p.Queued >= much && 2*a.Select(queued).Len() >= len(a.Ranks)-f.Culprits.Len():
		doing, f.Advice = fmt.Sprintf("%.0f%% of its time descheduled, and is otherwise %s", 100*p.Queued, doing), "Something else runs on its CPU. Find that, or bind each rank to a core of its own."
	default:
		doing = fmt.Sprintf("%.0f%% of its time %s", 100*share, doing)
	}
	f.Summary += fmt.Sprintf(" Rank %d spends %s.", r.Number, doing)
	f.show(r.Number, inspect.ProgressLayer, 0, "Rank %d was in MPI in %.0f%% of %d samples over %s.", r.Number, 100*p.InMPI, p.Samples, words.Span(p.Span))
	if host := a.sharedHost(f.Culprits); host != "" && a.Select(func(r *waits.Rank) bool { return r.Host == host }).Len() == f.Culprits.Len() {
		f.Summary += fmt.Sprintf(" The slow ranks are all those of %s, so suspect that node.", host)
	}
}

// describeShares adds a line for each call that the ranks mostly wait in.
func (a *analysis) describeShares(f *finding, waiters inspect.RankSet) {
	var order []string
	ranks, shares := map[string][]int{}, map[string]float64{}
	for r := range a.Among(waiters) {
		wait := spotOf(r, true)
		in := wait.call + words.At(wait.site)
		if ranks[in] == nil {
			order = append(order, in)
		}
		ranks[in], shares[in] = append(ranks[in], r.Number), shares[in]+r.Profile.InMPI
	}
	for _, in := range order[:min(len(order), mostLines)] {
		who := words.Capital(words.Subject(inspect.NewRankSet(ranks[in]...), "waits", "wait"))
		f.show(ranks[in][0], inspect.ProgressLayer, 0, "%s %.0f%% of the time, mostly in %s.", who, 100*shares[in]/float64(len(ranks[in])), in)
	}
}

// sharedCores finds ranks that are bound to one CPU, and take it from each other. It reports whether the slow ranks are such.
func (a *analysis) sharedCores(slow inspect.RankSet) bool {
	const much = 0.15
	type core struct {
		host string
		cpu  int
	}
	on, moves := map[core][]int{}, false
	for r := range a.Among(a.Select(hasProfile)) {
		if at := (core{r.Host, r.Profile.OnlyCPU}); at.cpu > 0 {
			on[at] = append(on[at], r.Number)
		}
		moves = moves || r.Trend.Progressed
	}
	sharers := func(r *waits.Rank) inspect.RankSet { return inspect.NewRankSet(on[core{r.Host, r.Profile.OnlyCPU}]...) }
	crowded := a.Select(func(r *waits.Rank) bool {
		return hasProfile(r) && r.Profile.Queued >= much && len(on[core{r.Host, r.Profile.OnlyCPU}]) > 1
	})
	if !moves || len(crowded) == 0 || len(slow.Without(crowded)) > 0 {
		return false
	}
	first := a.At(crowded[0].First)
	f := finding{Finding: inspect.Finding{Kind: inspect.SlowRank, Culprits: crowded.Union(sharers(first))}, affected: a.Select(hasProfile), doubt: slowDoubt}
	f.describe = func(f *finding) {
		f.Summary = fmt.Sprintf("%s are bound to one core, CPU %d of %s, and rank %d spends %.0f%% of its time waiting for it.",
			words.Capital(sharers(first).Phrase()), first.Profile.OnlyCPU-1, first.Host, first.Number, 100*first.Profile.Queued)
		work := spotOf(first, false)
		f.Origin, f.Sites = originOn(f.Culprits, a.Stacks[work.Stack], work.site, ""), []inspect.Site{}
		f.Advice = `Bind each rank to a core of its own, as "mpirun --bind-to core --map-by core" and "srun --cpu-bind=cores" do, and look for a taskset in a wrapper.`
	}
	a.report(f)
	return true
}

// longSteps finds ranks that wait in a collective which has so far come round about as slowly. Only the probe knows that.
func (a *analysis) longSteps() bool {
	for _, c := range a.collectives() {
		waiter := a.At(c.Waiters[0])
		late, state := a.lateAmong(a.AllOf(c.Absent)), waiter.CommState(c.Comm)
		if state == nil || len(late) == 0 || late.Len() < c.Absent.Len() || late.Len() > len(c.Waiters) || len(waiter.Waits) == 0 {
			continue
		}
		step, first := stepOf(state.Recent), a.At(late[0].First)
		if waiter.Waits[0].Age > step || step < time.Second || !hasProfile(first) {
			continue
		}
		f := finding{Finding: inspect.Finding{Kind: inspect.SlowRank, Culprits: late}, affected: inspect.NewRankSet(c.Waiters...), doubt: slowDoubt}
		f.describe = func(f *finding) {
			f.Summary = fmt.Sprintf("%s for %s, in a step of about %s. Steps outlast the window, so use --window %s.",
				words.Capital(words.Subject(f.affected, "waits", "wait")), late.Phrase(), words.Span(step), windowFor(step))
			a.describeSlow(f, first)
			a.describeWaits(f, f.affected)
		}
		a.report(f)
		return true
	}
	return false
}

// stepOf is the longest of the recent times between two makings of the latest collective, or 0.
func stepOf(recent []inspect.CollectiveCall) (step time.Duration) {
	var elapsed time.Duration
	for i := len(recent) - 1; i > 0; i-- {
		if elapsed += recent[i].After; recent[i-1].Stack == recent[len(recent)-1].Stack && recent[i-1].Site == recent[len(recent)-1].Site {
			step, elapsed = max(step, elapsed), 0
		}
	}
	return step
}

func windowFor(step time.Duration) string {
	const steps = 5
	return strings.Replace((steps*step + time.Second).Truncate(time.Second).String(), "m0s", "m", 1)
}
