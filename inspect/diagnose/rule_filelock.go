package diagnose

import (
	"fmt"

	"mpistuck/inspect"
)

type processID struct {
	host string
	pid  int
}

// lockQueue is the ranks that wait for the file locks of one process.
type lockQueue struct {
	holder  processID
	waiters []int
	thread  *inspect.Thread // of the first waiter
}

// fileLockWaits finds ranks that wait for a lock on a file, and blames the rank that holds it. One
// that is merely the victim of another hang is not reported.
func fileLockWaits(a *analysis) {
	queues := a.lockQueues()
	if len(queues) == 0 {
		return
	}
	byProcess := map[processID]*rankState{}
	for rank := range a.ranks {
		if r := &a.ranks[rank]; r.Rank != nil {
			byProcess[processID{r.Host, r.PID}] = r
		}
	}
	var found []finding
	for _, q := range queues {
		holder := byProcess[q.holder]
		if holder == nil || len(holder.waits) == 0 || a.behind(inspect.NewRankSet(q.waiters...)).Contains(holder.Rank.Rank) {
			found = append(found, a.fileLockWait(q, holder))
		}
	}
	a.report(found...)
}

func (a *analysis) lockQueues() (queues []*lockQueue) {
	byHolder := map[processID]*lockQueue{}
	for rank := range a.ranks {
		r := &a.ranks[rank]
		if !r.stalled() {
			continue
		}
		for i := range r.Threads {
			t := &r.Threads[i]
			if lock := lastingLock(t); lock != nil && lock.Kind == inspect.FileLock && a.mayCallMPI(r, t) {
				holder := processID{r.Host, lock.Owner}
				if byHolder[holder] == nil {
					byHolder[holder] = &lockQueue{holder: holder, thread: t}
					queues = append(queues, byHolder[holder])
				}
				byHolder[holder].waiters = append(byHolder[holder].waiters, rank)
				break
			}
		}
	}
	return queues
}

// fileLockWait takes a nil holder for a process that is not a rank.
func (a *analysis) fileLockWait(q *lockQueue, holder *rankState) finding {
	waiters := inspect.NewRankSet(q.waiters...)
	f := finding{
		Finding:   inspect.Finding{Kind: inspect.LockWait, Culprits: waiters},
		witnesses: waiters, doubt: "any thread of the holder may release a lock on a file",
	}
	who := fmt.Sprintf("process %d on %s, which is not a rank,", q.holder.pid, q.holder.host)
	f.Advice = "See what that process is. It may be left over from an earlier job."
	if holder != nil {
		f.Culprits, who = inspect.NewRankSet(holder.Rank.Rank), fmt.Sprint("rank ", holder.Rank.Rank)
		f.Advice = "Release the lock on every path, and hold none across a call that waits for other ranks."
	}
	f.describe = func(f *finding) {
		first, file := a.at(q.waiters[0]), "a file"
		if fds := q.thread.Syscall.Descriptors; len(fds) > 0 && fds[0].Target != "" {
			file = fds[0].Target
		}
		f.Summary = fmt.Sprintf("%s%s for a lock that %s holds on %s.",
			capital(subject(waiters, "waits", "wait")), at(a.Where(first.Rank, q.thread).Site), who, file)
		a.describeGroups(f, waiters.Union(f.Culprits))
		a.describeWaits(f, f.Culprits)
		f.Sites = append(a.sites(f.Culprits), a.sites(waiters.Without(f.Culprits))...)
	}
	return f
}
