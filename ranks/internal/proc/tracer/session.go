package tracer

import (
	"errors"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/task"
)

const (
	// A thread that waits for a CPU stops late, but it does stop.
	stopLimit = 10 * time.Second
	// One in uninterruptible sleep may never.
	captureSleepLimit = 50 * time.Millisecond
	holdSleepLimit    = time.Second
	// Another mpistuck that only takes a sample is soon done.
	seizeAttempts = 25
)

// session traces threads of one process. Linux ties a tracee to one thread of the tracer, so a
// session lives and ends on the goroutine that made it.
type session struct {
	pid     int
	threads map[int]*tracee
	parked  func() // set while the process is parked, to undo that
}

func newSession(pid int) *session {
	runtime.LockOSThread()
	return &session{pid: pid, threads: map[int]*tracee{}}
}

// end lets every thread go. One that is not stopped cannot be detached, so in that case the
// goroutine keeps its thread, whose exit detaches it.
func (s *session) end() {
	s.unpark()
	if s.detachAllBut(0); len(s.threads) == 0 {
		runtime.UnlockOSThread()
	}
}

func (s *session) detachAllBut(kept int) {
	for tid, t := range s.threads {
		if tid != kept && !t.running && unix.PtraceDetach(tid) == nil {
			delete(s.threads, tid)
		}
	}
}

func (s *session) do(j job) (Capture, error) {
	defer nudge()()
	t := s.threads[j.Thread.TID]
	switch {
	case j.Op == opRelease:
		return Capture{}, nil
	case j.ctx.Err() != nil:
		return Capture{}, j.ctx.Err()
	case j.Op == opHold:
		defer s.unpark()
		return Capture{}, s.stopAll()
	case j.Op == opPark:
		return Capture{}, s.park()
	case j.Op == opCapture:
		return s.capture(j.Thread)
	case j.Op == opWake:
		return Capture{}, s.wake(j.request)
	case t == nil:
		return Capture{}, ErrGone
	case j.Op == opLoosen:
		s.detachAllBut(t.TID)
		return Capture{}, nil
	}
	if err := s.advance(j, t); err != nil {
		return Capture{}, err
	}
	return s.capture(j.Thread)
}

func (s *session) capture(id task.ID) (Capture, error) {
	stack := make([]byte, StackCopySize)
	for i := 0; i < len(stack); i += 4096 {
		stack[i] = 1 // take the page faults now, and not while the thread is stopped
	}
	if s.threads[id.TID] == nil {
		// The request took a while to get here, and a sleeper must not be stopped.
		if _, err := id.Rest(); err == nil {
			return Capture{}, ErrSleeping
		}
	}
	if _, err := s.stopOne(id, task.Rest{}); err != nil {
		return Capture{}, err
	}
	regs, err := readRegisters(id.TID)
	if err != nil {
		return Capture{}, err
	}
	n, _ := id.ReadMemory(regs.sp(), stack)
	return Capture{regs.forUnwinding(), regs.inSyscall(), stack[:n]}, nil
}

func (s *session) stopOne(id task.ID, before task.Rest) (*tracee, error) {
	if s.threads[id.TID] == nil {
		if err := s.seize(id, before); err != nil {
			return nil, err
		}
	}
	if err := s.awaitStops(captureSleepLimit); err != nil {
		return nil, err
	}
	if s.threads[id.TID] == nil {
		return nil, ErrGone
	}
	return s.threads[id.TID], nil
}

// stopAll repeats until it finds no new thread, since a running one may start another.
func (s *session) stopAll() error {
	for {
		ids, failure := task.List(s.pid)
		found := false
		for _, id := range ids {
			if s.threads[id.TID] != nil || failure != nil {
				continue
			}
			before, _ := id.Rest()
			if err := s.seize(id, before); err == nil {
				found = true
			} else if !errors.Is(err, ErrGone) {
				failure = err
			}
		}
		switch err := s.awaitStops(holdSleepLimit); {
		case failure != nil:
			return failure
		case err != nil:
			return err
		case !found && len(s.threads) == 0:
			return ErrGone
		case !found:
			return nil
		}
	}
}

// seize attaches to a thread and asks it to stop.
func (s *session) seize(id task.ID, before task.Rest) error {
	for attempt := 1; ; attempt++ {
		if errors.Is(unix.Tgkill(id.PID, id.TID, 0), unix.ESRCH) {
			return ErrGone // the id may belong to another process by now
		}
		if err := unix.PtraceSeize(id.TID); err == nil {
			break
		}
		if stat, err := id.Stat(); err != nil || stat.State.Dead() {
			return ErrGone
		}
		status, _ := id.Status()
		if attempt == seizeAttempts || attempt > 2 && status.Number("TracerPid") == 0 && !mayTrace(id) {
			return id.ExplainDenial()
		}
		time.Sleep(time.Millisecond)
	}
	s.threads[id.TID] = &tracee{ID: id, running: true, before: before}
	_ = unix.PtraceInterrupt(id.TID) // if it has just died, wait4 says so
	return nil
}

// mayTrace asks the kernel by way of a file that needs the same rights.
func mayTrace(id task.ID) bool {
	_, err := id.Rest()
	return err == nil || errors.Is(err, task.ErrRunning)
}

// awaitStops waits until every thread that was asked to stop has stopped or ended. It cannot be
// cancelled, because a thread that is left before its stop would see EINTR.
func (s *session) awaitStops(sleepLimit time.Duration) error {
	for began := time.Now(); s.anyRunning(); {
		t, status, err := s.wait(0)
		switch waited := time.Since(began); {
		case t != nil:
			t.settle(status)
		case !errors.Is(err, unix.EINTR):
		case waited > stopLimit, waited > sleepLimit && s.onlySleepersLeft():
			return ErrWontStop
		}
	}
	return nil
}

func (s *session) anyRunning() bool {
	for _, t := range s.threads {
		if t.running {
			return true
		}
	}
	return false
}

func (s *session) onlySleepersLeft() bool {
	for _, t := range s.threads {
		if !t.running {
			continue
		}
		if stat, err := t.Stat(); err == nil && stat.State != inspect.Uninterruptible && !stat.State.Dead() {
			return false
		}
	}
	return true
}

// wait takes one event. It returns the thread if the event is a stop.
func (s *session) wait(flags int) (*tracee, unix.WaitStatus, error) {
	var status unix.WaitStatus
	tid, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOTHREAD|flags, nil)
	switch {
	case errors.Is(err, unix.ECHILD):
		clear(s.threads)
		return nil, 0, err
	case err != nil:
		return nil, 0, err
	case tid == 0:
		return nil, 0, unix.EAGAIN
	case !status.Stopped():
		delete(s.threads, tid)
		return nil, 0, nil
	case s.threads[tid] == nil: // exec has given the thread the id of its process
		s.threads = map[int]*tracee{tid: {ID: task.ID{PID: s.pid, TID: tid}, trapped: true}}
	}
	t := s.threads[tid]
	t.stopped(status)
	return t, status, nil
}

// reap collects the threads that have been killed.
func (s *session) reap() {
	for err := error(nil); err == nil; {
		_, _, err = s.wait(unix.WNOHANG)
	}
}
