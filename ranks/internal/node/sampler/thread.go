package sampler

import (
	"context"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
)

// OneThread is a light sample, which relies on the last whole one for the rest of the process.
type OneThread struct {
	space.View
	State inspect.State
	Stack inspect.Stack
}

// SampleThread passes one to read, unless it cannot be had. A thread that has been seen to move data in
// calls that a stop would cut short is left alone.
//
// It shows the thread at a moment a little ahead. Getting ready takes a core from some rank, for which the others then
// wait in MPI, and a sample taken at once would make that rank seem slow.
func (s *Sampler) SampleThread(ctx context.Context, p *Process, tid int, moment time.Time, read func(OneThread)) {
	t, last := p.target, p.target.survey.Load()
	if p.layout == nil || p.locked || last == nil || t.held.Load() {
		return
	}
	_, _ = deadline.Guarded(ctx, &t.profiling, func() (none struct{}, err error) {
		at := slices.IndexFunc(last.threads, func(known surveyed) bool { return known.TID == tid })
		if at < 0 {
			return none, nil
		}
		stat, err := last.threads[at].id.Stat()
		if err == nil && stat.State == inspect.Sleeping {
			time.Sleep(time.Until(moment))
			stat, err = last.threads[at].id.Stat()
		}
		if err != nil || stat.State != inspect.Sleeping && (stat.State != inspect.Running || t.movesData(tid)) || tid == last.threads[0].TID && stat.Started != last.started {
			return none, nil
		}
		thread := surveyThread(last.threads[at].id, stat)
		seen := (&look{sampler: s, target: t, survey: last, from: moment}).readThread(ctx, p.layout, thread, nil)
		if known := t.dataMovers.Load(); seen.transfers() && known != nil && !t.movesData(tid) {
			t.dataMovers.Store(new(append(slices.Clone(*known), tid)))
		}
		if seen.err == nil && seen.trail != nil && ctx.Err() == nil {
			state := map[bool]inspect.State{true: inspect.Sleeping, false: inspect.Running}[seen.thread.restErr == nil]
			read(OneThread{space.View{Space: p.layout.Space, Thread: thread.id, Trails: map[int]*space.Trail{tid: seen.trail}}, state, seen.stack})
		}
		return none, nil
	})
}
