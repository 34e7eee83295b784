package local

import (
	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/resources"
)

// readWakers adds what could free the rank, other than its threads and its peers.
func (m *member) readWakers(r *reading, holders *resources.Holders) {
	var latestCall inspect.Stamp
	for _, t := range r.Threads {
		if t.Call != nil {
			latestCall = max(latestCall, t.Call.Since)
		}
		if t.Engine != nil && t.Engine.Inside && t.Syscall.IsPoll() && t.Syscall.Forever {
			r.Process.Pipes = append(r.Process.Pipes, holders.Pipes(m.pid, t.Syscall.Descriptors)...)
		}
	}
	var idle []unix.Signal
	if m.segment != nil {
		idle = m.segment.IdleTimers(int64(latestCall))
	}
	r.Process.Signals = resources.ExpectedSignals(m.pid, r.Threads, idle)
}
