package ranks

import (
	"slices"
	"sync"
	"time"

	"mpistuck/inspect"
)

// journal is what goes into the next Snapshot's History.
type journal struct {
	mutex      sync.Mutex
	operations bool
	pending    inspect.History
}

// GatherOperations turns on or off the gathering of every MPI call and work request, which slows the
// ranks somewhat.
func (j *Job) GatherOperations(on bool) {
	j.journal.mutex.Lock()
	defer j.journal.mutex.Unlock()
	j.journal.operations = on
}

func (j *journal) recording() bool {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.operations
}

// note logs an action of the user's.
func (j *journal) note(text string) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.pending.Log = append(j.pending.Log, inspect.LogEntry{Time: time.Now(), Text: text})
}

// keep saves the History of a sample that no recording will see, for the next one that it does.
func (j *journal) keep(history inspect.History) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.pending.Operations = append(j.pending.Operations, history.Operations...)
	j.pending.Log = append(j.pending.Log, history.Log...)
	j.pending.Lost += history.Lost
}

func (j *journal) add(s *inspect.Snapshot) {
	j.keep(s.History)
	j.mutex.Lock()
	defer j.mutex.Unlock()
	s.History, j.pending = j.pending, inspect.History{}
	// A round reads one rank after another, so two rounds' operations overlap in time.
	slices.SortStableFunc(s.History.Operations, func(a, b inspect.Operation) int { return a.Time.Compare(b.Time) })
}
