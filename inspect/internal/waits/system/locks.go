// Package system turns what the kernel and libc show of a thread into Waits.
package system

import (
	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

// Lock is the Reason of a wait for a mutex, a thread's end or a lock on a file.
type Lock struct {
	waitgraph.Text
	*inspect.Lock
}

// Locks adds a Wait for each thread that slept on a lock through the window.
func Locks(j *waits.Job) {
	for r := range j.Seen() {
		for i := range r.Threads {
			t := &r.Threads[i]
			if t.Syscall == nil || t.Syscall.Lock == nil || t.Trend.InState == 0 {
				continue
			}
			w := &waitgraph.Wait{Local: true, Reason: Lock{"a lock", t.Syscall.Lock}}
			if owner := r.Thread(t.Syscall.Lock.Owner); owner != nil && waits.LockOf(t) != nil && t.Syscall.Forever {
				w.On, w.Strength = []*waitgraph.Party{r.PartyOf(owner)}, waitgraph.Certain
			}
			r.Add(t, w)
		}
	}
}
