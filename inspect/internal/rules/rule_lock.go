package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/system"
	"mpistuck/internal/words"
)

// lockWaits finds a thread that waits for a mutex, where that is what keeps its rank from MPI. A
// mutex whose owner is merely the victim of another hang is not reported.
func lockWaits(a *analysis) {
	var found []finding
	for r := range a.Seen() {
		for w, lock := range waits.Of[system.Lock](r) {
			t := w.Waiter.Thread
			if !r.Stalled() || lock.Kind != inspect.Mutex || !r.MayCallMPI(t) {
				continue
			}
			if r.Where(t).Call != "" || r.Position().Call == "" || r.Cycle != 0 || a.awaitsFinished(r) != nil {
				found = append(found, a.lockWait(r, t))
				break
			}
		}
	}
	a.report(found...)
}

func (a *analysis) lockWait(r *waits.Rank, t *inspect.Thread) finding {
	rank := r.Number
	self := inspect.NewRankSet(rank)
	f := finding{Finding: inspect.Finding{Kind: inspect.LockWait, Culprits: self}, affected: self}
	if r.Finished() {
		f.doubt = "the rank is done with MPI, so only its stacks tell"
	}
	f.describe = func(f *finding) {
		position := r.Where(t)
		f.Summary = fmt.Sprintf("Rank %d waits%s for a mutex that thread %d holds.", rank, words.At(position.Site), t.Syscall.Lock.Owner)
		f.Advice = "Take locks in one order on every thread, and hold none across a blocking call."
		f.Cause = &inspect.Cause{What: "lock", Detail: fmt.Sprintf("a mutex that thread %d holds", t.Syscall.Lock.Owner)}
		seen := map[int]bool{}
		for t != nil && !seen[t.TID] {
			seen[t.TID] = true
			position, lock := r.Where(t), waits.LockOf(t)
			f.Sites = append(f.Sites, inspect.Site{Ranks: self, Call: position.Call, Frame: position.Site})
			if lock == nil {
				f.show(rank, inspect.StackLayer, uint64(t.TID), "Thread %d %s.", t.TID, r.Doing(t))
				return
			}
			what := fmt.Sprintf("the mutex at %#x, which thread %d holds", lock.Address, lock.Owner)
			if lock.Kind == inspect.Join {
				what = fmt.Sprintf("thread %d to end", lock.Owner)
			}
			f.show(rank, inspect.StackLayer, uint64(t.TID), "Thread %d waits%s for %s.", t.TID, words.At(position.Site), what)
			t = r.Thread(lock.Owner)
		}
		if t == nil {
			f.say("That thread has ended.")
		} else {
			f.say("So thread %d waits for itself.", t.TID)
		}
	}
	return f
}
