package watchdog

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks"
	"mpistuck/ui/internal/recording"
)

const (
	// killPatience is how long a command has to end after the watchdog's SIGTERM.
	killPatience = 30 * time.Second
	// lastSamplePatience is how long the end of a job may wait for the end of its recording.
	lastSamplePatience = 10 * time.Second
)

// Supervisor follows every job that a command starts, each with a watchdog and a trace of its own.
// Whatever goes wrong with that, the command runs on.
type Supervisor struct {
	Output   io.Writer
	Note     func(format string, args ...any)
	Interval time.Duration
	Options  *Options         // nil without a watchdog
	Traces   *recording.Files // nil when not recording
	Events   bool
	// Own and Library say whose code is whose, as in ranks.Target.
	Own, Library []string

	command   *os.Process
	launchers map[int]*launcher // by pid; only search uses it
	unstarted map[int]unstarted // likewise
	followers sync.WaitGroup
	finished  chan struct{}         // hints that a job is over, so the next may be about to start
	failure   atomic.Pointer[error] // why the latest attempt to attach failed
	attached  atomic.Int64          // the jobs that are being followed

	seen, sideBySide, ended atomic.Bool
}

// launcher is one attempt to follow the job of a launcher.
type launcher struct {
	job        inspect.Job
	over, done chan struct{}
	retry      bool // set before done is closed
}

// Wait returns once the command has ended, and says whether a watchdog ended any of its jobs.
func (s *Supervisor) Wait(ctx context.Context, command *os.Process) (state *os.ProcessState, ended bool, err error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	s.command, s.launchers, s.finished = command, map[int]*launcher{}, make(chan struct{}, 1)
	searching, stop := context.WithCancel(ctx)
	s.followers.Go(func() { s.search(ctx, searching) })
	state, err = command.Wait()
	stop()
	if s.Options == nil || s.Options.busy.Load() == 0 {
		time.AfterFunc(lastSamplePatience, cancel)
	}
	if s.followers.Wait(); !s.seen.Load() {
		s.Note("the command ended before any of its ranks was seen, so nothing was recorded or watched")
	}
	return state, s.ended.Load(), err
}

func (s *Supervisor) survive() {
	if fault := recover(); fault != nil {
		s.Note("mpistuck failed, and the job runs on unwatched: %v\n%s", fault, debug.Stack())
	}
}

// search looks for new jobs until searching ends, less and less often while none comes or goes.
func (s *Supervisor) search(ctx, searching context.Context) {
	const soonest, latest, longWait = 50 * time.Millisecond, 5 * time.Second, time.Minute
	defer s.survive()
	defer func() {
		for _, l := range s.launchers {
			close(l.over)
		}
	}()
	asks := make(chan os.Signal, 1)
	if s.Options != nil {
		signal.Notify(asks, syscall.SIGUSR1)
	}
	s.failure.Store(new(errors.New("the command runs no MPI or verbs program now")))
	var rest time.Duration // a node full of ranks is slow to search, and has better things to do
	for began, warned := time.Now(), false; ; {
		select {
		case <-searching.Done():
			return
		case <-s.finished:
			began, rest = time.Now(), 0
			continue
		case <-asks:
			if s.attached.Load() == 0 {
				s.Note("watchdog: there is no job to report on: %v", *s.failure.Load())
			}
		case <-time.After(max(rest, min(soonest+time.Since(began)/4, latest))):
		}
		start := time.Now()
		jobs, err := s.list(searching)
		if rest = 0; s.attached.Load() > 0 {
			rest = min(20*time.Since(start), longWait)
		}
		if err != nil {
			s.failure.Store(&err)
		} else {
			s.update(ctx, jobs)
			s.watchUnstarted(searching, jobs)
		}
		if !warned && s.attached.Load() == 0 && time.Since(began) > longWait {
			warned = true
			s.Note("still looking for ranks to watch: %v", *s.failure.Load())
		}
	}
}

func (s *Supervisor) list(ctx context.Context) ([]inspect.Job, error) {
	jobs, err := ranks.JobsUnder(ctx, s.command.Pid)
	if len(jobs) > 1 {
		s.sideBySide.Store(true)
	}
	return jobs, err
}

// update lets go of the jobs that are over, and takes up the new ones.
func (s *Supervisor) update(ctx context.Context, jobs []inspect.Job) {
	var leaving []*launcher
	for pid, l := range s.launchers {
		listed := slices.ContainsFunc(jobs, func(j inspect.Job) bool { return j.PID == pid })
		// A program that seemed to be a job by itself may turn out to be a script that drives others.
		if l.mayRetry() || !listed && (l.job.Launcher == "" || errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)) {
			close(l.over)
			delete(s.launchers, pid)
			leaving = append(leaving, l)
		}
	}
	// A job that follows another goes into the same trace, which must be free by then.
	patience, cancel := context.WithTimeout(ctx, lastSamplePatience)
	defer cancel()
	for _, l := range leaving {
		select {
		case <-l.done:
		case <-patience.Done():
		}
	}
	for _, job := range jobs {
		if job.ID != "" && s.launchers[job.PID] == nil {
			l := &launcher{job: job, over: make(chan struct{}), done: make(chan struct{})}
			s.launchers[job.PID] = l
			s.followers.Go(func() {
				defer close(l.done)
				defer s.survive()
				l.retry = s.follow(ctx, l)
			})
		}
	}
}

func (l *launcher) mayRetry() bool {
	select {
	case <-l.done:
		return l.retry
	default:
		return false
	}
}

// follow reports whether the launcher is worth another look, as it may yet start a job.
func (s *Supervisor) follow(ctx context.Context, l *launcher) (retry bool) {
	job, err := ranks.Attach(ctx, ranks.Target{JobID: l.job.ID, Own: s.Own, Library: s.Library})
	if err != nil {
		s.failure.Store(&err)
		return true
	}
	defer job.Close()
	f := &Follower{Note: s.Note, Interval: s.Interval, Events: s.Events, over: l.over}
	if s.Options != nil {
		f.Dog = New(s.Options, s.Interval, s.Output, s.Note)
		f.Dog.terminate = s.terminate
		defer signal.Stop(f.Dog.asks)
	}
	writer, release := s.Traces.Take()
	if f.Writer = writer; writer == nil && f.Dog == nil {
		return false
	}
	s.seen.Store(true)
	s.attached.Add(1)
	defer s.attached.Add(-1)
	if err = f.Follow(ctx, job); err != nil {
		s.Note("%v", err)
	}
	if release(f.Writer == nil); f.Dog.Ended() {
		s.ended.Store(true)
	}
	select {
	case s.finished <- struct{}{}:
	default:
	}
	return err == nil && !f.Dog.Ended()
}

// terminate ends the whole command, so that a script does not carry on without the job's results.
// A command that has run jobs side by side is left alone, since the others may be healthy, or be
// between two launchers just now.
func (s *Supervisor) terminate(ctx context.Context) bool {
	if _, err := s.list(ctx); err != nil || s.sideBySide.Load() {
		s.Note("watchdog: the command may have other jobs, so it runs on, and only this job's ranks are ended")
		return false
	}
	_ = s.command.Signal(syscall.SIGTERM)
	time.AfterFunc(killPatience, func() { _ = s.command.Kill() })
	return true
}
