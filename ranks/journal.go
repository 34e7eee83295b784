package ranks

import (
	"sync"
	"time"

	"mpistuck/inspect"
)

// journal is what goes into the next Snapshot's History.
type journal struct {
	mutex      sync.Mutex
	operations bool
	log        []inspect.LogEntry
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
	j.log = append(j.log, inspect.LogEntry{Time: time.Now(), Text: text})
}

func (j *journal) add(s *inspect.Snapshot) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	s.History.Log, j.log = j.log, nil
}
