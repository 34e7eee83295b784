package system

import (
	"cmp"
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// Cause is the Reason of a thread that waits for something other than MPI.
type Cause struct {
	What string // as in inspect.Cause
	Does string // follows the name of the rank, as "reads standard input"
	// Advice is set where the wait is unlikely to be mere slowness.
	Advice string
	Also   inspect.Frame // another line that has a part in it
	// Own marks a thread that waits for itself, or in a circle of its rank's threads.
	Own bool

	label string
}

// Label is the system call and its line.
func (c Cause) Label(int) string { return c.label }

// Causes adds a Wait for each thread of the program that has such a cause.
func Causes(j *waits.Job) {
	processes := &processes{job: j}
	for r := range j.Seen() {
		for i := 0; r.Stalled() && r.Trend.Known && i < len(r.Threads); i++ {
			t := &r.Threads[i]
			if t.InCall() && r.Phase == inspect.Initialized || i > 0 && (t.Library || t.Trend.InState == 0 || !r.IsProgramThread(t)) {
				continue
			}
			for _, find := range []func(*waits.Rank, *inspect.Thread) (Cause, *waitgraph.Party){processes.link, section, device, launcher, otherThread, file} {
				if cause, on := find(r, t); cause.What != "" {
					r.Add(t, cause.wait(r, t, on))
					break
				}
			}
		}
	}
}

// wait is never Certain, since not every party to it is seen. It is an edge only where it is for a rank.
func (c Cause) wait(r *waits.Rank, t *inspect.Thread, on *waitgraph.Party) *waitgraph.Wait {
	if on == nil {
		on = waitgraph.Outside("rank %d %s", r.Number, c.Does)
	}
	call := ""
	if t.Syscall != nil {
		call = t.Syscall.Name
	}
	c.label = cmp.Or(call, "a wait") + words.At(r.Where(t).Site)
	w := &waitgraph.Wait{Reason: c, Call: call, On: []*waitgraph.Party{on}, Strength: waitgraph.Likely, Age: t.Trend.InState, Local: len(on.Ranks) == 0 || r.Where(t).Call != ""}
	who := fmt.Sprint("rank ", r.Number)
	if t != &r.Threads[0] {
		who = fmt.Sprintf("thread %d of %s", t.TID, who)
	}
	w.Weaken(waitgraph.Likely, "%s %s, and may go on", who, r.Doing(t))
	return w
}

// CauseOf returns the cause of a thread, if it has one.
func CauseOf(r *waits.Rank, t *inspect.Thread) (Cause, bool) {
	for w, cause := range waits.Of[Cause](r) {
		if w.Waiter.Thread == t {
			return cause, true
		}
	}
	return Cause{}, false
}
