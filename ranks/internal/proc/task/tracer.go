package task

import (
	"mpistuck/inspect"
)

// Tracer returns the process that traces a thread, or nil.
func (id ID) Tracer() *inspect.Tracer {
	status, _ := id.Status()
	tid := status.Number("TracerPid")
	if tid == 0 {
		return nil
	}
	// The kernel names a thread of the tracer, which need not be its main one.
	status, _ = ID{PID: tid, TID: tid}.Status()
	pid := status.Number("Tgid")
	stat, err := ID{PID: pid, TID: pid}.Stat()
	if err != nil {
		return nil
	}
	return &inspect.Tracer{Name: stat.Name, PID: pid}
}
