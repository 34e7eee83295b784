package diagnose

import (
	"fmt"
	"regexp"
	"slices"

	"mpistuck/inspect"
)

// handlerDoubt says so if a signal handler may run on the rank, or is running on top of a wait.
func (a *analysis) handlerDoubt(r *rankState) string {
	if r.Process != nil && len(r.Process.Signals) > 0 {
		signal := r.Process.Signals[0]
		return fmt.Sprintf("rank %d has a handler for %s and %s, and the handler may free it", r.Rank.Rank, signal.Name, signal.Source)
	}
	for i := range r.Threads {
		t := &r.Threads[i]
		frames := a.Stacks[t.Stack].Frames
		handler := slices.IndexFunc(frames, func(f inspect.Frame) bool { return f.Function == "<signal handler called>" })
		if handler < 0 || lockOf(t) != nil {
			continue
		}
		if call, site := (inspect.Stack{Frames: frames[:handler]}).MPICall(); call == "" {
			return fmt.Sprintf("thread %d of rank %d is in a signal handler%s, which may free it", t.TID, r.Rank.Rank, at(site))
		}
	}
	return ""
}

// findWorker returns a thread that is likely to go on and call MPI, while others of its rank wait
// there. Beside a main thread that waits for another rank, one that has never called MPI is more
// likely a timer or a monitor.
func (a *analysis) findWorker(r *rankState) *inspect.Thread {
	if len(r.waits) == 0 || len(r.Threads) < 2 || r.finished() || !r.observed() || r.MPI.Funneled {
		return nil
	}
	anyThread := slices.ContainsFunc(r.waits, func(w *wait) bool { return w.thread.TID != r.Threads[0].TID || w.awaitsOwnRank() })
	for i := range r.Threads {
		t := &r.Threads[i]
		waits := slices.ContainsFunc(r.waits, func(w *wait) bool { return w.thread.TID == t.TID })
		if !waits && (anyThread || t.Sequence != 0) && a.mayCallMPI(r, t) && !a.rests(t) {
			return t
		}
	}
	return nil
}

func (w *wait) awaitsOwnRank() bool {
	return slices.ContainsFunc(w.blockers, func(n need) bool { return n.on == w.rank.alone })
}

// rests reports whether only another thread can make this one go on.
func (a *analysis) rests(t *inspect.Thread) bool {
	if t.Syscall != nil {
		return t.Syscall.Forever && slices.Contains([]string{"futex", "pause", "rt_sigsuspend", "rt_sigtimedwait"}, t.Syscall.Name)
	}
	frames := a.Stacks[t.Stack].Frames
	return t.State.Dead() || len(frames) > 0 && threadPool.MatchString(frames[0].Library) // it spins at a barrier
}

// lead returns the thread that stands for a rank in a finding.
func (a *analysis) lead(r *rankState) *inspect.Thread {
	if r.worker != nil {
		return r.worker
	}
	return a.Lead(r.Rank)
}

var threadPool = regexp.MustCompile(`/lib(g?omp|iomp5|tbb)[^/]*$`)
