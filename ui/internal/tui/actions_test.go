package tui

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/simulated"
)

// actor notes what it is asked to change. A step by line never finishes.
type actor struct {
	mutex sync.Mutex
	calls []string
}

func (a *actor) note(words ...any) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.calls = append(a.calls, fmt.Sprintf("%v", words))
}

func (a *actor) wasAsked(t *testing.T, calls ...string) {
	t.Helper()
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if !slices.Equal(a.calls, calls) {
		t.Errorf("the job was asked %q, not %q", a.calls, calls)
	}
}

func (a *actor) Plan(_ *inspect.Snapshot, remedy inspect.Remedy) (inspect.Plan, error) {
	return inspect.Plan{Remedy: remedy, Does: "It pokes.", Risks: "It may bite."}, nil
}

func (a *actor) Apply(_ context.Context, plan inspect.Plan) (inspect.Outcome, error) {
	a.note(plan.Action, plan.Rank, plan.Object)
	return inspect.Outcome{Did: "Poked.", Effect: "All wait as before."}, nil
}

func (a *actor) Hold(_ context.Context, ranks inspect.RankSet) error {
	a.note("hold", ranks)
	return nil
}

func (a *actor) Resume(_ context.Context, ranks inspect.RankSet) error {
	a.note("resume", ranks)
	return nil
}

func (a *actor) Step(ctx context.Context, ranks inspect.RankSet, unit inspect.StepUnit, blocked func(string)) ([]inspect.Stop, error) {
	a.note("step", ranks, unit)
	if unit == inspect.ByLine {
		blocked("it waits in MPI_Recv")
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return []inspect.Stop{{Rank: ranks[0].First, Where: "before MPI_Send", Changes: []string{"CQ 2 is now armed"}}}, nil
}

func (a *actor) Debugger(context.Context, int) ([]string, func(), error) {
	return nil, nil, errors.New("gdb is not installed")
}

func withStoppedRank() *inspect.Snapshot {
	s := simulated.Ring(4)
	s.Ranks[2].State = inspect.Stopped
	return s
}

func TestARemedyNeedsAYes(t *testing.T) {
	a := &actor{}
	u := watch(t, sourceOf(withStoppedRank()), a).sees(`Press u to unblock: continue on rank 2`)
	u.keys("u").sees(`Apply continue on rank 2\?`, `It pokes`, `Risk: It may bite`).keys("enter u n").lacks(`It pokes`)
	u.keys("u y").sees(`Progress did not resume. All wait as before.`)
	a.wasAsked(t, "[continue 2 0]")
}

func TestRanksThatHangAlikeAreFreedTogether(t *testing.T) {
	s := withStoppedRank()
	s.Ranks[3].State = inspect.Stopped
	watch(t, sourceOf(s), &actor{}).keys("u").sees(`Apply continue on ranks 2-3\?`, `Do the same for rank 3`)
}

func TestWithNoRemedyItSaysSoAndOffersSignals(t *testing.T) {
	a := &actor{}
	u := watch(t, sourceOf(simulated.Ring(4)), a)
	u.keys("u").sees(`Nothing can safely free ranks 0-3`, `abort +end the job`).keys("enter j enter j enter").sees(`Apply signal on rank 0`).keys("y").sees(`Poked`)
	a.wasAsked(t, "[signal 0 10]")
}

func TestOnlyTheFirstStepAsks(t *testing.T) {
	a := &actor{}
	u := watch(t, sourceOf(simulated.Mismatch(4, 2)), a)
	u.keys("s").sees(`Step rank 2 by`, `Risk: If a hold lasts`).keys("j j enter").sees(`Rank 2: before MPI_Send; CQ 2 is now armed`)
	u.keys("s").sees(`now armed`).keys("j space s").sees(`Step ranks 0-1,3 by`).keys("esc p y").sees(`Holding ranks 0-1,3\. `)
	u.keys("r").sees(`Resumed ranks 0-1,3`).keys("r").sees(`Resumed rank 2`).keys("r").sees(`No rank is held`)
	a.wasAsked(t, "[step 2 verb]", "[step 2 verb]", "[hold 0-1,3]", "[resume 0-1,3]", "[resume 2]")
}

func TestABlockedStepSaysWhyAndCanBeCancelled(t *testing.T) {
	u := watch(t, sourceOf(simulated.Ring(4)), &actor{})
	u.keys("s j j j enter").sees(`has not finished: it waits in MPI_Recv`).keys("p").sees(`p is disabled: another action is under way`)
	u.keys("esc").sees(`Cancelled`).lacks(`has not finished`)
}

func TestAYesAfterTheJobEndedDoesNothing(t *testing.T) {
	a, job, ended := &actor{}, sourceOf(withStoppedRank()), withStoppedRank()
	u := watch(t, job, a).keys("u").sees(`Apply continue`)
	ended.Job.Ended = true
	job.Store(ended)
	u.sees(`ENDED`).keys("y").sees(`Nothing was done: the job has ended`)
	a.wasAsked(t)
}

func TestDisabledKeysSayWhy(t *testing.T) {
	u := watch(t, sourceOf(withStoppedRank()), nil).sees(`Remedy: continue`)
	for key, why := range map[string]string{"u": "nobody may", "s": "nobody may", "D": "nobody may", "R": "this job cannot be recorded", "T": "that key is for a recording"} {
		u.keys(key).sees(key + " is disabled: " + why)
	}
	watch(t, sourceOf(simulated.Ring(2)), &actor{}).keys("D y").sees(`gdb is not installed`)
}

func TestARecordingThatStopsByItselfSaysWhy(t *testing.T) {
	var on atomic.Bool
	u := sit(t, liveModel(t.Context(), sourceOf(simulated.Ring(2)), Options{Interval: time.Millisecond, Recording: on.Load, Record: func(want bool) (string, error) {
		on.Store(want)
		return "night.trace", either(want, nil, errors.New("the disk is full"))
	}}))
	u.keys("R").sees(`● REC`, `Recording to night.trace`)
	on.Store(false)
	u.sees(`the disk is full`, `LIVE`)
}
