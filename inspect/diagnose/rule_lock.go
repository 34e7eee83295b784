package diagnose

import (
	"fmt"

	"mpistuck/inspect"
)

// lockWaits finds a thread that waits for a mutex, where that is what keeps its rank from MPI. A
// mutex whose owner is merely the victim of another hang is not reported.
func lockWaits(a *analysis) {
	var found []finding
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if !r.stalled() {
			continue
		}
		for i := range r.Threads {
			t := &r.Threads[i]
			if lock := lockOf(t); lock == nil || lock.Kind != inspect.Mutex || !a.mayCallMPI(r, t) {
				continue
			}
			if a.Where(r.Rank, t).Call != "" || a.Position(r.Rank).Call == "" || r.cycle != 0 || a.awaitsFinished(r) != nil {
				found = append(found, a.lockWait(r, t))
				break
			}
		}
	}
	a.report(found...)
}

func (a *analysis) lockWait(r *rankState, t *inspect.Thread) finding {
	rank := r.Rank.Rank
	self := inspect.NewRankSet(rank)
	f := finding{Finding: inspect.Finding{Kind: inspect.LockWait, Culprits: self}, witnesses: self}
	if r.finished() {
		f.doubt = "the rank is done with MPI, so only its stacks tell"
	}
	f.describe = func(f *finding) {
		position := a.Where(r.Rank, t)
		f.Summary = fmt.Sprintf("Rank %d waits%s for a mutex that thread %d holds.", rank, at(position.Site), t.Syscall.Lock.Owner)
		f.Advice = "Take locks in one order on every thread, and hold none across a blocking call."
		seen := map[int]bool{}
		for t != nil && !seen[t.TID] {
			seen[t.TID] = true
			position, lock := a.Where(r.Rank, t), lockOf(t)
			f.Sites = append(f.Sites, inspect.Site{Ranks: self, Call: position.Call, Frame: position.Site})
			if lock == nil {
				f.show(rank, inspect.StackLayer, uint64(t.TID), "Thread %d %s.", t.TID, a.doing(r, t))
				return
			}
			what := fmt.Sprintf("the mutex at %#x, which thread %d holds", lock.Address, lock.Owner)
			if lock.Kind == inspect.Join {
				what = fmt.Sprintf("thread %d to end", lock.Owner)
			}
			f.show(rank, inspect.StackLayer, uint64(t.TID), "Thread %d waits%s for %s.", t.TID, at(position.Site), what)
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
