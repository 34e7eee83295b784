package waits

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/internal/words"
)

var (
	threadPool = regexp.MustCompile(`/lib(g?omp|iomp5|tbb)[^/]*$`)
	// helperPool has the libraries whose threads run none of the program's code.
	helperPool = regexp.MustCompile(`/lib((scipy_)?openblas|[at]san)[^/]*$`)
)

// MayCallMPI rules out the threads of libraries, and those that the thread level forbids to call.
func (r *Rank) MayCallMPI(t *inspect.Thread) bool {
	if t.Sequence != 0 || t == &r.Threads[0] {
		return true
	}
	for i := 0; r.MPI != nil && r.MPI.Funneled && i < len(r.Threads); i++ {
		if call, _ := r.CallOf(&r.Threads[i]); call != nil && call.Waits != inspect.Polls {
			return false
		}
	}
	return r.IsProgramThread(t) || r.MPI != nil && r.MPI.Multiple && r.MayRunCallbacks(t)
}

// IsProgramThread reports whether a thread runs the program's code, and not a library's alone.
func (r *Rank) IsProgramThread(t *inspect.Thread) bool {
	if t.Library { // unless the program started it during MPI_Init
		return slices.ContainsFunc(r.Stack(t).Frames, func(f inspect.Frame) bool {
			return strings.HasPrefix(f.Library, "/") && !strings.Contains(f.Library, ".so")
		})
	}
	return !r.Stack(t).IsRuntime()
}

// MayRunCallbacks reports whether a thread without any of the program's code may get some to run,
// as that of a timer or of a GPU's driver does. A pool's workers get theirs from another thread.
func (r *Rank) MayRunCallbacks(t *inspect.Thread) bool {
	return !t.Library && !slices.ContainsFunc(r.Stack(t).Frames, func(f inspect.Frame) bool {
		return f.Origin() != inspect.SystemCode || threadPool.MatchString(f.Library) || helperPool.MatchString(f.Library)
	})
}

// LockOf returns what a thread has waited for through the window, if that is another thread.
func LockOf(t *inspect.Thread) *inspect.Lock {
	if t.Syscall == nil || t.Trend.InState == 0 || t.Syscall.Lock == nil || t.Syscall.Lock.Kind == inspect.FileLock {
		return nil
	}
	return t.Syscall.Lock
}

// HandlerDoubt says so if a signal handler may run on the rank, or is running on top of a wait.
func (r *Rank) HandlerDoubt() string {
	if r.Process != nil && len(r.Process.Signals) > 0 {
		signal := r.Process.Signals[0]
		return fmt.Sprintf("rank %d has a handler for %s and %s, and the handler may free it", r.Number, signal.Name, signal.Source)
	}
	for i := range r.Threads {
		t := &r.Threads[i]
		frames := r.Stack(t).Frames
		handler := slices.IndexFunc(frames, func(f inspect.Frame) bool { return f.Function == "<signal handler called>" })
		if handler < 0 || LockOf(t) != nil && t.Syscall.Forever && r.Thread(t.Syscall.Lock.Owner) != nil {
			continue
		}
		if call, site := (inspect.Stack{Frames: frames[:handler]}).MPICall(); call == "" {
			return fmt.Sprintf("thread %d of rank %d is in a signal handler%s, which may free it", t.TID, r.Number, words.At(site))
		}
	}
	return ""
}

// findWorker returns a thread that is likely to go on and call MPI, while others of its rank wait
// there. Beside a main thread that waits for another rank, one that has never called MPI is more
// likely a timer or a monitor.
func (r *Rank) findWorker() *inspect.Thread {
	if len(r.Waits) == 0 || len(r.Threads) < 2 || r.Finished() || !r.Observed() || r.MPI != nil && r.MPI.Funneled {
		return nil
	}
	anyThread := slices.ContainsFunc(r.Waits, func(w *waitgraph.Wait) bool {
		return w.Waiter.Thread != &r.Threads[0] || slices.Contains(w.Blockers(), r.Party)
	})
	for i := range r.Threads {
		t := &r.Threads[i]
		waits := slices.ContainsFunc(r.Waits, func(w *waitgraph.Wait) bool { return w.Waiter.Thread == t })
		if !waits && (anyThread || t.Sequence != 0) && r.MayCallMPI(t) && !r.rests(t) {
			return t
		}
	}
	return nil
}

// rests reports whether only another thread can make this one go on.
func (r *Rank) rests(t *inspect.Thread) bool {
	if t.Syscall != nil {
		return t.Syscall.Forever && slices.Contains([]string{"futex", "pause", "rt_sigsuspend", "rt_sigtimedwait"}, t.Syscall.Name)
	}
	frames := r.Stack(t).Frames
	return t.State.Dead() || len(frames) > 0 && threadPool.MatchString(frames[0].Library) // it spins at a barrier
}
