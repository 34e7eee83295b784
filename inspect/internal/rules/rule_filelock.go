package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/system"
	"mpistuck/internal/words"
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
	byProcess := map[processID]*waits.Rank{}
	for r := range a.Seen() {
		byProcess[processID{r.Host, r.PID}] = r
	}
	var found []finding
	for _, q := range queues {
		holder := byProcess[q.holder]
		if holder == nil || len(holder.Waits) == 0 || a.Behind(inspect.NewRankSet(q.waiters...)).Contains(holder.Number) {
			found = append(found, a.fileLockWait(q, holder))
		}
	}
	a.report(found...)
}

func (a *analysis) lockQueues() (queues []*lockQueue) {
	byHolder := map[processID]*lockQueue{}
	for r := range a.Seen() {
		for w, lock := range waits.Of[system.Lock](r) {
			if t := w.Waiter.Thread; r.Stalled() && lock.Kind == inspect.FileLock && r.MayCallMPI(t) {
				holder := processID{r.Host, lock.Owner}
				if byHolder[holder] == nil {
					byHolder[holder] = &lockQueue{holder: holder, thread: t}
					queues = append(queues, byHolder[holder])
				}
				byHolder[holder].waiters = append(byHolder[holder].waiters, r.Number)
				break
			}
		}
	}
	return queues
}

// fileLockWait takes a nil holder for a process that is not a rank.
func (a *analysis) fileLockWait(q *lockQueue, holder *waits.Rank) finding {
	waiters := inspect.NewRankSet(q.waiters...)
	f := finding{
		Finding:  inspect.Finding{Kind: inspect.LockWait, Culprits: waiters},
		affected: waiters, doubt: "any thread of the holder may release a lock on a file",
	}
	who := fmt.Sprintf("process %d on %s, which is not a rank,", q.holder.pid, q.holder.host)
	f.Advice = "See what that process is. It may be left over from an earlier job."
	if holder != nil {
		f.Culprits, who = inspect.NewRankSet(holder.Number), fmt.Sprint("rank ", holder.Number)
		f.Advice = "Release the lock on every path, and hold none across a call that waits for other ranks."
	}
	f.describe = func(f *finding) {
		first, file := a.At(q.waiters[0]), "a file"
		if fds := q.thread.Syscall.Descriptors; len(fds) > 0 && fds[0].Target != "" {
			file = fds[0].Target
		}
		f.Summary = fmt.Sprintf("%s%s for a lock that %s holds on %s.",
			words.Capital(words.Subject(waiters, "waits", "wait")), words.At(first.Where(q.thread).Site), who, file)
		f.Cause = &inspect.Cause{What: "lock", Detail: "a lock on " + file}
		a.describeGroups(f, waiters.Union(f.Culprits))
		a.describeWaits(f, f.Culprits)
		f.Sites = append(a.sites(f.Culprits), a.sites(waiters.Without(f.Culprits))...)
	}
	return f
}
