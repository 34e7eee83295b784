package tracer

import (
	"os"

	"golang.org/x/sys/unix"
)

// park trades our stop for that of job control. Each thread meets SIGSTOP on its way out of the
// kernel, so none runs an instruction.
func (s *session) park() error {
	defer s.detachAllBut(0)
	for _, t := range s.threads {
		if t.suspended { // someone else's stop keeps it, and is not ours to end
			s.parked = func() {}
			return nil
		}
	}
	// The handle is a pidfd, so the SIGCONT cannot reach a later process with the same id.
	process, err := os.FindProcess(s.pid)
	if err != nil {
		return err
	}
	s.parked = func() {
		_ = process.Signal(unix.SIGCONT)
		_ = process.Release()
		for _, t := range s.threads {
			t.suspended = false
		}
	}
	return process.Signal(unix.SIGSTOP)
}

func (s *session) unpark() {
	if s.parked != nil {
		s.parked()
		s.parked = nil
	}
}
