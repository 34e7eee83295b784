package process

import (
	"mpistuck/inspect"
	"mpistuck/ranks/internal/task"
)

// Tracer returns the process that traces a thread, or nil.
func Tracer(thread task.ID) *inspect.Tracer {
	status, _ := thread.Status()
	tid := status.Number("TracerPid")
	if tid == 0 {
		return nil
	}
	// The kernel names a thread of the tracer, which need not be its main one.
	status, _ = task.ID{PID: tid, TID: tid}.Status()
	pid := status.Number("Tgid")
	stat, err := task.ID{PID: pid, TID: pid}.Stat()
	if err != nil {
		return nil
	}
	return &inspect.Tracer{Name: stat.Name, PID: pid}
}
