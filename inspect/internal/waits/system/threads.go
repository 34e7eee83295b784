package system

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// section is for a thread that waits for an OpenMP lock or a Fortran unit.
func section(r *waits.Rank, t *inspect.Thread) (Cause, *waitgraph.Party) {
	s := r.RuntimeOf(t.TID).Section
	if s == nil || t.Trend.InState == 0 {
		return Cause{}, nil
	}
	c, owner := Cause{What: "lock", Does: "waits for " + s.Name, Also: s.Entered}, r.Thread(s.Owner)
	if s.OpenMP {
		c.What = "openmp"
	}
	if owner == nil {
		return c, nil
	}
	for steps, next := 0, owner; next != nil && steps < len(r.Threads) && !c.Own; steps++ {
		c.Own = next == t
		if held := r.RuntimeOf(next.TID).Section; held != nil && next.Trend.InState > 0 {
			next = r.Thread(held.Owner)
		} else {
			next = nil
		}
	}
	if c.Does += fmt.Sprintf(", which thread %d holds from %s; that thread %s", owner.TID, s.Entered.Place(), r.Doing(owner)); owner == t {
		c.Does = fmt.Sprintf("waits for %s, which the same thread holds from %s, so it waits for itself", s.Name, s.Entered.Place())
	}
	if c.Own && s.OpenMP {
		c.Advice = "A critical section or simple lock cannot be entered again by its holder. Give the inner one another name, and take several in one order."
	} else if c.Own {
		c.Advice = "Fortran forbids I/O on a unit from within an I/O statement on the same unit. Call the function first, and write its result afterwards."
	}
	return c, r.PartyOf(owner)
}

// pythonWaits names the wait in each function of the standard library that blocks.
var pythonWaits = map[string]string{
	"queue.py get": "an item in a Python queue", "queue.py put": "room in a Python queue", "queue.py join": "a Python queue to be worked off",
	"threading.py join": "a Python thread to end", "threading.py _shutdown": "its Python threads to end", "threading.py wait": "a Python event or condition",
	"threading.py acquire": "a Python semaphore", "_base.py result": "a Python future",
}

// awaitedFromThread names what a sleeping thread needs another to give it, from its stack.
func awaitedFromThread(r *waits.Rank, t *inspect.Thread) (what, object string) {
	stack, call := r.Stack(t), r.RuntimeOf(t.TID).Call
	for _, f := range stack.Frames {
		if f.IsScript() && f.IsOwn() {
			break
		}
		if named := pythonWaits[path.Base(f.File)+" "+f.Function]; named != "" {
			object = named
		}
	}
	switch lock := waits.LockOf(t); {
	case object != "":
	case strings.HasPrefix(call, "GOMP_") || strings.HasPrefix(call, "__kmpc_"):
		return "openmp", "the rest of its team at an OpenMP barrier"
	case lock != nil && lock.Kind == inspect.Join:
		object = fmt.Sprintf("thread %d to end", lock.Owner)
	case lock != nil:
		object = fmt.Sprintf("a mutex that thread %d holds", lock.Owner)
	case stack.Has("PyThread_acquire_lock_timed", "_PyMutex_LockTimed", "_PySemaphore_Wait"):
		object = "a Python lock"
	case stack.Has("pthread_cond_wait"):
		object = "a condition variable"
	case stack.Has("pthread_barrier_wait"):
		object = "its other threads at a barrier"
	case strings.HasPrefix(call, "sem_wait"):
		object = "a semaphore"
	case strings.HasPrefix(call, "pthread_rwlock"):
		object = "a read-write lock"
	}
	return "lock", object
}

// otherThread is for a thread that only another of its process can wake.
func otherThread(r *waits.Rank, t *inspect.Thread) (Cause, *waitgraph.Party) {
	if t.Syscall == nil || t.Syscall.Name != "futex" || t.Trend.InState == 0 || r.Where(t).Call != "" {
		return Cause{}, nil
	}
	what, object := awaitedFromThread(r, t)
	if object == "" {
		return Cause{}, nil
	}
	c := Cause{What: what, Does: "waits for " + object}
	var others []*inspect.Thread
	for i := range r.Threads {
		if other, lock := &r.Threads[i], waits.LockOf(t); other != t && r.IsProgramThread(other) && (lock == nil || lock.Owner == other.TID) {
			others = append(others, other)
		}
	}
	// One that is at work tells more than one that waits for the same.
	slices.SortStableFunc(others, func(x, y *inspect.Thread) int { return sleepsOnFutex(x) - sleepsOnFutex(y) })
	switch len(others) {
	case 0:
		c.Does += ", and has no other thread of the program"
		return c, nil
	case 1:
		c.Does += fmt.Sprintf("; its %s, %d, %s", map[bool]string{true: "only other thread", false: "thread"}[waits.LockOf(t) == nil], others[0].TID, r.Doing(others[0]))
	default:
		c.Does += fmt.Sprintf("; of its %s, %d %s", words.Plural(len(others), "other thread"), others[0].TID, r.Doing(others[0]))
	}
	c.Also = r.Where(others[0]).Site
	return c, nil
}

func sleepsOnFutex(t *inspect.Thread) int {
	if t.Syscall != nil && t.Syscall.Name == "futex" {
		return 1
	}
	return 0
}
