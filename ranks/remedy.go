package ranks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/ranks/internal/node/order"
)

const (
	defaultWatch = 5 * time.Second
	// glimpse is the time between samples while no progress has been seen.
	glimpse = 200 * time.Millisecond
	// settling is how long progress is then followed, for its rates and for a relapse.
	settling = time.Second
)

// aftermath follows a job from just before a remedy. Its samples are a series of their own, so
// that they take no progress out of the trends that Job.Sample gives.
type aftermath struct {
	job    *Job
	action inspect.Action
	ranks  inspect.RankSet
	before *inspect.Snapshot
	now    *inspect.Snapshot
}

func (a actor) Apply(ctx context.Context, plan inspect.Plan) (inspect.Outcome, error) {
	a.job.actor.applying.Lock()
	defer a.job.actor.applying.Unlock()
	w := &aftermath{job: a.job, action: plan.Action, ranks: plan.Ranks()}
	if err := cmp.Or(w.sample(ctx, 0), w.sample(ctx, glimpse)); err != nil {
		return inspect.Outcome{}, err
	}
	w.before = w.now
	plans := append([]inspect.Plan{plan}, plan.Also...)
	plans[0].Also = nil
	results, err := a.orderLiving(ctx, order.Order{Ranks: w.ranks, Task: order.Apply, Plans: plans})
	_ = a.logged(string(plan.Action), err)
	did := byText(results, func(r order.Result) string { return r.Text })
	if did == "" {
		return inspect.Outcome{}, err
	}
	outcome := inspect.Outcome{Did: strings.ToUpper(did[:1]) + did[1:] + "."}
	a.log("%s, %s.", plan.Action, did)
	if err != nil {
		outcome.Did += " It failed for " + strings.ReplaceAll(err.Error(), "\n", "; ") + "."
	}
	w.ranks = ranksWhere(results, func(r order.Result) bool { return r.Text != "" })
	if limit := cmp.Or(plan.Watch, defaultWatch); plan.Action == inspect.Abort {
		outcome.Effect, err = w.seeEnd(ctx, limit)
	} else {
		outcome.Resumed, outcome.Effect, err = w.seeProgress(ctx, limit)
	}
	if err == nil {
		a.log("%s", outcome.Effect)
	}
	return outcome, err
}

func (w *aftermath) sample(ctx context.Context, after time.Duration) error {
	const mostDetailed = 8
	select {
	case <-time.After(after):
	case <-ctx.Done():
		return ctx.Err()
	}
	request := w.job.request(nil)
	if w.ranks.Len() <= mostDetailed {
		request.Detail = w.ranks
	}
	w.job.mutex.Lock()
	defer w.job.mutex.Unlock()
	s := w.job.reach.Sample(ctx, request)
	w.job.journal.keep(s.History)
	s.Follow(w.now)
	w.now = s
	return ctx.Err()
}

// until samples until a condition holds or the time is up, and reports which.
func (w *aftermath) until(ctx context.Context, limit time.Duration, holds func() bool) (bool, error) {
	for began := time.Now(); time.Since(began) < limit; {
		if err := w.sample(ctx, glimpse); err != nil || holds() {
			return err == nil, err
		}
	}
	return false, nil
}

func (w *aftermath) seeEnd(ctx context.Context, limit time.Duration) (string, error) {
	ended := func() bool { return w.now.Job.Ended || len(w.now.Ranks)+len(w.now.Unreachable) == 0 }
	over, err := w.until(ctx, min(limit, defaultWatch), ended)
	if over || err != nil {
		return "The job has ended.", err
	}
	left := living(w.now)
	if _, err := (actor{w.job}).order(ctx, order.Order{Ranks: left, Task: order.Kill}); err != nil {
		return "", err
	}
	if over, err = w.until(ctx, limit, ended); over {
		return fmt.Sprintf("The job has ended, after SIGKILL to %s.", left.Phrase()), nil
	}
	return fmt.Sprintf("The job has yet to end: a core file is being written, or the kernel keeps %s.", living(w.now).Phrase()), err
}

func living(s *inspect.Snapshot) inspect.RankSet {
	var ranks []int
	for i := range s.Ranks {
		if !s.Ranks[i].State.Dead() {
			ranks = append(ranks, s.Ranks[i].Rank)
		}
	}
	return inspect.NewRankSet(ranks...)
}

func (w *aftermath) seeProgress(ctx context.Context, limit time.Duration) (resumed bool, effect string, err error) {
	moved, err := w.until(ctx, limit, w.moved)
	if err != nil {
		return false, "", err
	}
	if !moved {
		return false, w.stillness(limit), nil
	}
	busiest := w.now
	if !w.now.Job.Ended {
		if err := w.sample(ctx, settling); err != nil {
			return false, "", err
		}
		if w.any(w.now, func(r *inspect.Rank) bool { return r.Trend.Progressed && !r.State.Dead() }) {
			busiest = w.now
		}
	}
	resumed, effect = w.judge()
	return resumed, effect + compareRates(w.before, busiest, w.ranks), nil
}

func (w *aftermath) any(s *inspect.Snapshot, holds func(*inspect.Rank) bool) bool {
	for rank := range w.ranks.All() {
		if r := s.Rank(rank); r != nil && holds(r) {
			return true
		}
	}
	return false
}

// moved reports whether one of the ranks has completed communication or ended. Without the probe,
// a rank that has gone from one MPI call to another must do.
func (w *aftermath) moved() bool {
	if w.any(w.now, func(r *inspect.Rank) bool { return r.Trend.Progressed || r.State.Dead() }) {
		return true
	}
	for i := range w.now.Ranks {
		r := &w.now.Ranks[i]
		then := w.before.Rank(r.Rank)
		if r.MPI != nil || then == nil || then.Trend.Progressed && !w.ranks.Contains(r.Rank) {
			continue
		}
		from, to := w.before.Position(then), w.now.Position(r)
		waited := from.Call != "" || from.Activity == inspect.Asleep && w.ranks.Contains(r.Rank)
		if waited && to.Site != (inspect.Frame{}) && (to.Call != from.Call || to.Site != from.Site) {
			return true
		}
	}
	return false
}

// judge says what the movement that was seen came to.
func (w *aftermath) judge() (resumed bool, effect string) {
	if effect := w.loss(); effect != "" {
		return false, effect
	}
	if w.now.Job.Ended {
		return true, "Progress resumed, and the job has ended."
	}
	for _, f := range diagnose.Diagnose(w.now).Findings {
		if f.Proven && !slices.Equal(w.ranks.Without(f.Culprits.Union(f.Blocked)), w.ranks) {
			return false, "The job moved, but is stuck again: " + f.Summary
		}
	}
	if w.any(w.now, func(r *inspect.Rank) bool { return !r.Probed }) {
		return true, "Progress resumed, as far as the stacks tell."
	}
	return true, "Progress resumed."
}

// ending is what became of a process since the remedy. The worse is the greater.
type ending int

const (
	lives     ending = iota // or had ended before
	finalized               // it went through MPI_Finalize
	unknown                 // it has ended, and nothing tells how
	failed
)

func (w *aftermath) ending(then *inspect.Rank) ending {
	now := w.now.Rank(then.Rank)
	switch {
	case then.State.Dead() || now == nil:
		return lives
	case now.PID != then.PID: // its wrapper stands in for it, or it was the wrapper
		if w.ranks.Contains(then.Rank) && !now.Trend.Progressed {
			return unknown
		}
		return lives
	case !now.State.Dead():
		return lives
	case now.MPI == nil || now.MPI.Phase == inspect.NotStarted:
		return unknown
	case !now.FromOutside() && now.MPI.Phase != inspect.Finalized:
		return failed
	case now.MPI.Phase != inspect.Finalized:
		return unknown
	}
	// Having got so far before the remedy says nothing of what the remedy did.
	if w.ranks.Contains(then.Rank) && (then.MPI != nil && then.MPI.Phase == inspect.Finalized || now.FromOutside() && w.before.Position(then).Call == "MPI_Finalize") {
		return unknown
	}
	return finalized
}

// loss says what speaks against progress, whatever moved. A process that ends has moved too. It
// prefers a rank that was acted on, since the launcher kills the others in its wake.
func (w *aftermath) loss() string {
	worst, rank, allFinalized := lives, 0, true
	for i := range w.before.Ranks {
		then := &w.before.Ranks[i]
		end, acted := w.ending(then), w.ranks.Contains(then.Rank)
		if end > worst || end == worst && acted && !w.ranks.Contains(rank) {
			worst, rank = end, then.Rank
		}
		allFinalized = allFinalized && (!acted || end == finalized)
	}
	switch {
	case worst == failed:
		return fmt.Sprintf("Progress did not resume: rank %d ended without MPI_Finalize.", rank)
	case worst == unknown && !allFinalized:
		return fmt.Sprintf("Rank %d has ended. Only the job's output can tell whether it finished its work.", rank)
	}
	for rank := range w.ranks.All() {
		switch r := w.now.Rank(rank); {
		case r == nil:
			return fmt.Sprintf("Rank %d no longer answers, so what became of it is not known.", rank)
		case r.State == inspect.Stopped:
			return fmt.Sprintf("The job moved, but rank %d is stopped.", rank)
		}
	}
	return ""
}

func (w *aftermath) stillness(watched time.Duration) string {
	text := fmt.Sprintf("Progress did not resume within %s.", watched)
	if w.any(w.now, func(r *inspect.Rank) bool { return !r.Probed }) {
		text = fmt.Sprintf("No progress was seen within %s, though without the probe only stacks can show it.", watched)
	}
	if findings := diagnose.Diagnose(w.now).Findings; len(findings) > 0 {
		text += " " + findings[0].Summary
	}
	return text + compareRates(w.before, w.now, w.ranks)
}

// compareRates is a sentence on the counters that moved in either Snapshot, or "".
func compareRates(before, after *inspect.Snapshot, ranks inspect.RankSet) string {
	var parts []string
	for _, rate := range []struct {
		name string
		of   func(*inspect.Rank) float64
	}{
		{"MPI calls", func(r *inspect.Rank) float64 { return r.Trend.CallRate }},
		{"RDMA completions", func(r *inspect.Rank) float64 { return r.Trend.CompletionRate }},
		{"engine turns", turnRate},
	} {
		if from, to := sumRate(before, ranks, rate.of), sumRate(after, ranks, rate.of); from > 0 || to > 0 {
			parts = append(parts, fmt.Sprintf("%s %.0f before and %.0f after", rate.name, from, to))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return fmt.Sprintf(" Per second on %s: %s.", ranks.Phrase(), strings.Join(parts, ", "))
}

func turnRate(r *inspect.Rank) (sum float64) {
	for i := range r.Threads {
		sum += r.Threads[i].Trend.TurnRate
	}
	return sum
}

func sumRate(s *inspect.Snapshot, ranks inspect.RankSet, of func(*inspect.Rank) float64) (sum float64) {
	for rank := range ranks.All() {
		if r := s.Rank(rank); r != nil {
			sum += of(r)
		}
	}
	return sum
}
