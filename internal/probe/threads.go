package probe

import (
	"sync"

	"github.com/prometheus/procfs"
)

// threadIDs translates for a process in a container with a PID namespace, which knows its threads by
// other ids than this side does. It is nil for any other.
type threadIDs struct {
	pid   int
	outer sync.Map // by the process's own id; it outlasts the thread
}

func threadIDsOf(pid int) *threadIDs {
	if process, err := procfs.NewProc(pid); err == nil && len(namespaceIDs(process)) > 1 {
		return &threadIDs{pid: pid}
	}
	return nil
}

// namespaceIDs are a thread's, from this side inwards.
func namespaceIDs(thread procfs.Proc) []uint64 {
	status, _ := thread.NewStatus()
	return status.NSpids
}

func (t *threadIDs) translate(own int32) int {
	if t == nil || own <= 0 {
		return int(own)
	}
	if _, known := t.outer.Load(int(own)); !known {
		threads, _ := procfs.AllThreads(t.pid)
		for _, thread := range threads {
			if ids := namespaceIDs(thread); len(ids) > 0 {
				t.outer.Store(int(ids[len(ids)-1]), thread.PID)
			}
		}
	}
	// One that has ended unseen gets an id that no thread has.
	outer, _ := t.outer.LoadOrStore(int(own), -int(own))
	return outer.(int)
}

// Thread returns this side's id for a thread that the tables name.
func (s *Section) Thread(own int32) int { return s.threads.translate(own) }
