// Package sampler reads all that one process shows without the probe, and holds and steps it.
package sampler

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/proc/task"
	"mpistuck/ranks/internal/proc/tracer"
)

// ErrGone means that the process, or the thread, no longer exists.
var ErrGone = tracer.ErrGone

// Sampler is safe for concurrent use. What it learns of a file serves every process that maps it.
type Sampler struct {
	files   space.Files
	tracer  tracer.Tracer
	targets sync.Map // pid → *target
}

// target is what is remembered of a process from one sample to the next.
type target struct {
	// One guard for each thing that can block on its own.
	surveying, inspecting, locating, examining, profiling, moving deadline.Guard

	held       atomic.Bool
	stepping   atomic.Bool
	survey     atomic.Pointer[survey]
	layout     atomic.Pointer[layout]
	sleepers   sync.Map              // tid → *threadSample
	dataMovers atomic.Pointer[[]int] // the threads that have been seen asleep in a transfer
}

// New returns a Sampler. The program must have called tracer.ServeIfHelper.
func New() *Sampler { return &Sampler{} }

// Close releases every held process, and closes every file.
func (s *Sampler) Close() {
	s.tracer.Close()
	s.files.Close()
}

// Forget drops what is remembered of a process that has ended or is no longer watched.
func (s *Sampler) Forget(pid int) {
	if t, ok := s.targets.Load(pid); ok && !t.(*target).held.Load() {
		s.targets.Delete(pid)
	}
}

func (s *Sampler) target(pid int) *target {
	t, ok := s.targets.Load(pid)
	if !ok {
		t, _ = s.targets.LoadOrStore(pid, &target{})
	}
	return t.(*target)
}

// Sample observes a process. It returns when ctx ends at the latest, with what has answered by then.
// The only error is ErrGone; a zombie is still a process.
func (s *Sampler) Sample(ctx context.Context, pid int) (*Process, error) {
	t := s.target(pid)
	found, err := t.takeSurvey(ctx, pid)
	switch {
	case task.IsGone(err):
		s.targets.Delete(pid)
		return nil, fmt.Errorf("pid %d: %w", pid, ErrGone)
	case err != nil:
		return t.unanswered(err), nil
	}
	look := &look{sampler: s, target: t, survey: found, samples: make([]atomic.Pointer[threadSample], len(found.threads))}
	if !found.state().Dead() {
		err = look.run(ctx)
	}
	return look.process(err), nil
}
