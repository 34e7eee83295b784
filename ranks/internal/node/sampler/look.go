package sampler

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/perf"
	"mpistuck/ranks/internal/proc/syscalls"
	"mpistuck/ranks/internal/proc/task"
	"mpistuck/ranks/internal/proc/tracer"
)

// lockPatience is how long the address space of a process with a thread in state D may take to answer.
const lockPatience = 300 * time.Millisecond

var errLocked = errors.New("the process's memory does not answer, as when a thread sleeps in the kernel with the address space locked")

// layout is an address space, which is read again only when its mark has changed.
type layout struct {
	*space.Space
	mark      layoutMark
	libraries []string
	located   sync.Map // address → []inspect.Frame
}

// layoutMark changes with every exec and dlopen: even a library that takes the place of another of
// the same size causes page faults.
type layoutMark struct{ size, stackStart, faults uint64 }

// look is the part of one sample that reads the address space. It may outlive the sample, so it
// publishes each thread's result as it comes.
type look struct {
	sampler *Sampler
	target  *target
	survey  *survey
	samples []atomic.Pointer[threadSample]
	from    time.Time // before which no running thread is captured
}

// threadSample is where a thread was seen.
type threadSample struct {
	thread  surveyed
	stack   inspect.Stack
	stackID inspect.StackID
	trail   *space.Trail // nil for a library's thread
	syscall *inspect.Syscall
	err     error
}

func (l *look) run(ctx context.Context) error {
	// The first read is timed by itself, so that a frozen rank does not use up the whole deadline.
	first := ctx
	if l.survey.has(inspect.Uninterruptible) {
		var cancel context.CancelFunc
		first, cancel = context.WithTimeoutCause(ctx, lockPatience, errLocked)
		defer cancel()
	}
	current, err := deadline.Guarded(first, &l.target.inspecting, l.readLayout)
	if err != nil && first.Err() != nil {
		return context.Cause(first)
	}
	if err != nil {
		return err
	}
	_, err = deadline.Guarded(ctx, &l.target.inspecting, func() (struct{}, error) {
		l.readThreads(ctx, current)
		return struct{}{}, nil
	})
	return err
}

func (l *look) readLayout() (*layout, error) {
	thread := l.survey.living()
	current := l.target.layout.Load()
	if current == nil || current.mark != l.survey.mark {
		fresh, err := space.Read(&l.sampler.files, thread)
		if err != nil {
			return nil, explain(thread, err)
		}
		current = &layout{Space: fresh, mark: l.survey.mark, libraries: fresh.Libraries()}
		if len(current.libraries) == 0 {
			return nil, ErrGone
		}
		l.target.layout.Store(current)
	}
	// If memory does not answer, we block here, and not while a thread is stopped.
	_, _ = thread.ReadMemory(l.survey.mark.stackStart, make([]byte, 1))
	return current, nil
}

func (l *look) readThreads(ctx context.Context, current *layout) {
	const stopsAtOnce = 8
	var runners sync.WaitGroup
	turns := make(chan struct{}, stopsAtOnce)
	peers := l.survey.ids()
	for i, t := range l.survey.threads {
		read := func() { l.samples[i].Store(l.readThread(ctx, current, t, peers)) }
		if !errors.Is(t.restErr, task.ErrRunning) {
			read()
			continue
		}
		// A runner must get a CPU before it can stop, so the wait for it overlaps the other work.
		runners.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			read()
		})
	}
	runners.Wait()
	l.target.sleepers.Clear()
	var dataMovers []int
	for i := range l.samples {
		if seen := l.samples[i].Load(); seen.err == nil && seen.thread.restErr == nil {
			l.target.sleepers.Store(seen.thread.TID, seen)
		}
		if seen := l.samples[i].Load(); seen.transfers() || l.target.movesData(seen.thread.TID) {
			dataMovers = append(dataMovers, seen.thread.TID)
		}
	}
	l.target.dataMovers.Store(&dataMovers)
}

// transfers reports whether the thread sleeps in a call of the program's own that a stop cuts short
// once it has moved some of its bytes.
func (s *threadSample) transfers() bool {
	if s.syscall == nil || !slices.Contains([]string{"write", "writev", "sendto", "sendmsg", "sendfile", "recvfrom", "recvmsg"}, s.syscall.Name) {
		return false
	}
	call, _ := s.stack.MPICall()
	return call == ""
}

func (t *target) movesData(tid int) bool {
	dataMovers := t.dataMovers.Load()
	return dataMovers != nil && slices.Contains(*dataMovers, tid)
}

// remembered returns the last sample of a thread that has not run since, or nil.
func (t *target) remembered(now surveyed) *threadSample {
	value, ok := t.sleepers.Load(now.TID)
	if !ok || now.restErr != nil {
		return nil
	}
	last := value.(*threadSample)
	if last.thread.Switches != now.Switches || last.thread.CPU != now.CPU || last.thread.rest != now.rest {
		return nil
	}
	return last
}

func (l *look) readThread(ctx context.Context, current *layout, t surveyed, peers []task.ID) *threadSample {
	seen := &threadSample{thread: t}
	memory := space.NewMemory(t.id, 0, nil)
	if last := l.target.remembered(t); last != nil {
		seen.stack, seen.stackID, seen.trail = last.stack, last.stackID, last.trail
	} else {
		capture, err := l.capture(ctx, &seen.thread)
		if err != nil {
			seen.err = err
			return seen
		}
		var frames []unwind.Frame
		frames, memory, err = current.walk(t.id, capture)
		seen.stack = current.Stack(frames, err)
		seen.stackID = seen.stack.ID()
		if !seen.stack.IsRuntime() {
			seen.trail = space.NewTrail(frames, capture.Stack)
		}
	}
	// A lock's owner and an epoll set can change while the thread sleeps, so they are never remembered.
	if t = seen.thread; t.restErr == nil && t.rest.InSyscall() {
		seen.syscall = syscalls.Identify(t.id, t.rest, memory, t.Wchan, seen.stack.Frames[0].Function).Describe(peers)
	}
	return seen
}

func (l *layout) walk(thread task.ID, capture tracer.Capture) ([]unwind.Frame, *space.Memory, error) {
	arch := unwind.Native()
	sp, _ := capture.Registers.Get(arch.SP)
	memory := space.NewMemory(thread, sp, capture.Stack)
	walker := unwind.Walker{Arch: arch, Code: l.Space, Memory: memory}
	frames, err := walker.Walk(capture.Registers, capture.InSyscall)
	return frames, memory, err
}

// capture gets a thread's registers and stack, and stops it only if it is running and perf cannot be used.
// It brings t up to date if the thread has moved since the survey.
func (l *look) capture(ctx context.Context, t *surveyed) (tracer.Capture, error) {
	if t.State == inspect.Traced && l.target.held.Load() {
		if capture, err := l.sampler.tracer.Capture(ctx, t.id); err == nil {
			return capture, nil
		}
	}
	const attempts = 32
	for attempt, switches := 1, t.Switches; ctx.Err() == nil; attempt++ {
		var capture tracer.Capture
		if t.restErr == nil {
			capture = copyResting(t.id, t.rest)
		}
		// A thread that naps may run during the copy, and be back at the same place after it.
		before := switches
		_, switches = t.id.Usage(0)
		rest, err := t.id.Rest()
		switch {
		case err == nil && t.restErr == nil && (rest == t.rest && switches == before || attempt > attempts):
			return capture, nil
		case errors.Is(err, task.ErrRunning) && (t.restErr != nil || attempt > attempts):
			t.restErr = err
			if capture.Registers, capture.Stack, err = perf.Capture(ctx, t.id, tracer.StackCopySize, l.from); errors.Is(err, perf.ErrSleeping) {
				continue
			} else if !errors.Is(err, perf.ErrUnavailable) {
				return tracer.Capture{Registers: capture.Registers, Stack: capture.Stack}, err
			}
			if asleep, err := l.awaitSleep(ctx, t); err != nil {
				return capture, err
			} else if asleep {
				continue
			}
			capture, err = l.sampler.tracer.Capture(ctx, t.id)
			if !errors.Is(err, tracer.ErrSleeping) {
				return capture, err
			}
		case err != nil && !errors.Is(err, task.ErrRunning):
			return capture, explain(t.id, err)
		default:
			t.rest, t.restErr = rest, err
		}
	}
	return tracer.Capture{}, ctx.Err()
}

var errJustWoken = errors.New("the thread has just been woken or is moving data, and a stop could disturb its system call")

// awaitSleep gives a thread that mostly sleeps the time to do so again. One that has just been woken
// counts as running, though it is still inside its system call. It returns false for a thread that
// is truly at work.
func (l *look) awaitSleep(ctx context.Context, t *surveyed) (asleep bool, err error) {
	const atWork, little, ownWork, patience = 2 * time.Millisecond, 20 * time.Millisecond, 30 * time.Millisecond, 500 * time.Millisecond
	// A write whose reader keeps up never sleeps, so there only time outside the kernel shows that it is over.
	var before task.Stat
	movesData := l.target.movesData(t.TID)
	if movesData {
		before, _ = t.id.Stat()
	} else if t.CPU > little && !slices.ContainsFunc(l.survey.threads, func(other surveyed) bool { return other.CPU > 100*t.CPU }) {
		return false, nil
	}
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < patience; time.Sleep(500 * time.Microsecond) {
		if _, err := t.id.Rest(); !errors.Is(err, task.ErrRunning) {
			return true, nil
		}
		if movesData {
			if now, _ := t.id.Stat(); now.User >= before.User+ownWork {
				return false, nil
			}
			continue
		}
		// Where the kernel keeps no exact times, there is no telling.
		if cpu, _ := t.id.Usage(t.CPU + atWork); cpu >= t.CPU+atWork {
			return false, nil
		}
	}
	return false, errJustWoken
}

func copyResting(thread task.ID, rest task.Rest) tracer.Capture {
	var args []uint64
	if rest.InSyscall() {
		args = rest.Args[:]
	}
	// Half the usual copy will do, since the rest of a sleeper's stack keeps still.
	stack := make([]byte, tracer.StackCopySize/2)
	n, _ := thread.ReadMemory(rest.SP, stack)
	return tracer.Capture{Registers: unwind.Native().Resting(rest.PC, rest.SP, args), InSyscall: rest.InSyscall(), Stack: stack[:n]}
}
