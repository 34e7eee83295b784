package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/discover"
	"mpistuck/ranks/internal/process"
	"mpistuck/ranks/internal/sampler"
)

// processState is what a member remembers for Rank.Process.
type processState struct {
	fixed inspect.Process // the part that is read once
	began time.Time
	// halt is where the rank has stood since the last sample, and seat its place among those there,
	// from 1, if it got one.
	halt   halt
	seat   int
	python *pythonReading // since it came to that halt
	files  atomic.Bool    // a reading of its files has not returned
	// sockets were read at socketsRead.
	sockets     *inspect.Sockets
	socketsRead time.Time
}

type pythonReading struct {
	threads []inspect.PythonThread
	err     error
}

// halt is a place, and a count that changes when a rank leaves it.
type halt struct {
	place
	changes uint64
}

type place struct {
	call string
	site inspect.Frame
}

// seats chooses the few ranks at each place whose variables are read without being asked for, so
// that ranks can be compared at a cost that does not grow with the job.
type seats struct {
	mutex sync.Mutex
	taken map[place]int
	total int
}

const (
	seatsAtPlace = 8
	seatsOnNode  = 64
	pythonSeats  = 2
)

func (s *seats) take(at place) int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.total >= seatsOnNode || s.taken[at] >= seatsAtPlace {
		return 0
	}
	if s.taken == nil {
		s.taken = map[place]int{}
	}
	s.taken[at]++
	s.total++
	return s.taken[at]
}

func (s *seats) leave(at place) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.total--
	if s.taken[at]--; s.taken[at] == 0 {
		delete(s.taken, at)
	}
}

// readFixed reads the MPI library and the settings, until both are known.
func (m *member) readFixed(ctx context.Context, r *reading) {
	fixed := &m.extra.fixed
	// A program may exec one that has another MPI.
	if fixed.Settings == nil || !slices.Contains(m.process.Libraries, fixed.LibraryPath) && slices.ContainsFunc(m.process.Libraries, discover.IsMPILibrary) {
		*fixed, _ = sampler.Examine(ctx, m.process, func(view sampler.View) (p inspect.Process) {
			p.LibraryPath, p.Library = process.Library(view)
			p.Settings, _ = process.Settings(m.pid)
			return p
		})
	}
	if r.Process = new(*fixed); fixed.Settings == nil {
		r.Unobserved = append(r.Unobserved, inspect.Unobserved{What: "settings", Why: "the process's memory could not be read"})
	}
}

// readCostly adds what only a few ranks get: those that are asked for, and some of those that stand still.
func (n *Node) readCostly(ctx context.Context, m *member, r *reading, full bool) {
	m.readFiles(ctx, r)
	still := n.reseat(m, r)
	if full || m.extra.seat > 0 {
		r.Process.Variables, _ = sampler.Examine(ctx, m.process, process.Variables)
	}
	if full {
		m.readSockets(ctx, r, still)
	}
	if process.IsPython(m.process.Libraries) {
		m.readPython(ctx, r, full)
	}
}

// socketsInterval is for a rank that is on the move. To list sockets the kernel walks a table of
// megabytes, which took as long as all the rest of a sample.
const socketsInterval = 10 * time.Second

func (m *member) readSockets(ctx context.Context, r *reading, still bool) {
	if state := &m.extra; still || time.Since(state.socketsRead) > socketsInterval {
		sockets, err := deadline.Run(ctx, func() (*inspect.Sockets, error) { return process.Sockets(m.pid) })
		if err != nil {
			r.Unobserved = append(r.Unobserved, inspect.Unobserved{What: "TCP sockets", Why: err.Error()})
			return
		}
		state.sockets, state.socketsRead = sockets, time.Now()
	}
	r.Process.Sockets = m.extra.sockets
}

// reseat reports whether the rank stands where it did in the last sample.
func (n *Node) reseat(m *member, r *reading) (still bool) {
	seen := inspect.Snapshot{Stacks: r.stacks}
	lead := seen.Lead(&r.Rank)
	position := seen.Where(&r.Rank, lead)
	now, state := halt{place{position.Call, position.Site}, lead.Sequence + lead.Moves + r.Process.Advances}, &m.extra
	still = now == state.halt && lead.Stack != 0 && (position.Call != "" || lead.State != inspect.Running)
	switch {
	case still && state.seat == 0:
		state.seat = n.stacks.seats.take(now.place)
	case !still && state.seat > 0:
		n.stacks.seats.leave(state.halt.place)
		state.seat = 0
	}
	if state.halt = now; !still {
		state.python = nil
	}
	return still
}

func (m *member) readFiles(ctx context.Context, r *reading) {
	if !slices.ContainsFunc(r.Threads, func(t inspect.Thread) bool { return process.OnFile(&t) }) || m.extra.files.Load() {
		return
	}
	threads := slices.Clone(r.Threads)
	ctx, cancel := context.WithTimeout(ctx, rankDeadline/4)
	defer cancel()
	r.Process.Files, _ = deadline.Run(ctx, func() ([]inspect.BlockedFile, error) {
		m.extra.files.Store(true)
		defer m.extra.files.Store(false)
		return process.Files(m.pid, threads), nil
	})
}

func (m *member) readPython(ctx context.Context, r *reading, full bool) {
	state := &m.extra
	if full || state.python == nil && state.seat > 0 && state.seat <= pythonSeats {
		threads, err := deadline.Run(ctx, func() ([]inspect.PythonThread, error) { return process.Python(ctx, m.pid) })
		state.python = &pythonReading{threads, err}
	}
	if state.python == nil {
		return
	}
	if r.Process.Python = state.python.threads; state.python.err != nil {
		gap := inspect.Unobserved{What: "Python stacks", Why: state.python.err.Error()}
		if errors.Is(state.python.err, process.ErrNoPySpy) {
			gap.Fix = `install it with "pip install py-spy" or from conda-forge`
		}
		r.Unobserved = append(r.Unobserved, gap)
	}
}
