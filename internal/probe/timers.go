package probe

import "golang.org/x/sys/unix"

// IdleTimers returns the signals of the interval timers that were surely not armed in the second
// before the probe's latest tick. That covers a handler which arms its timer again. The program's
// latest call began at since, and may have followed the arming of a timer that is not noted yet.
func (s *Segment) IdleTimers(since int64) (signals []unix.Signal) {
	const margin = 1000
	core, err := s.core()
	if err != nil || int64(core.tick) < since+2*tickMilliseconds {
		return nil
	}
	for which, signal := range []unix.Signal{unix.SIGALRM, unix.SIGVTALRM, unix.SIGPROF} {
		if core.timerSeen[which]+margin < core.tick {
			signals = append(signals, signal)
		}
	}
	return signals
}
