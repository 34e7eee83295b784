package tracer

import (
	"os"

	"golang.org/x/sys/unix"
)

// park trades our stop for that of job control. Each thread meets SIGSTOP on its way out of the
// kernel, so none runs an instruction.
func (s *session) park() error {
	// The handle is a pidfd, so the SIGCONT cannot reach a later process with the same id.
	process, err := os.FindProcess(s.pid)
	if err != nil {
		return err
	}
	suspended := false
	for _, t := range s.threads {
		suspended = suspended || t.suspended
	}
	s.parked = func() {
		if !suspended { // someone else's stop is not ours to end
			_ = process.Signal(unix.SIGCONT)
		}
		_ = process.Release()
	}
	err = process.Signal(unix.SIGSTOP)
	s.detachAllBut(0)
	return err
}

func (s *session) unpark() {
	if s.parked != nil {
		s.parked()
		s.parked = nil
	}
}
