package local

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/variables"
	"mpistuck/ranks/internal/library/identity"
	"mpistuck/ranks/internal/library/python"
	"mpistuck/ranks/internal/node/neighbours"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/resources"
	"mpistuck/ranks/internal/proc/task"
)

// details is what a member remembers for Rank.Process.
type details struct {
	fixed     inspect.Process // the part that is read once
	searched  []string        // the libraries among which it was looked for
	lostProbe string
	sources   containedSources
	began     time.Time
	// stay is where the rank has stood since the last sample, and slot its place among those there,
	// from 1, if it got one.
	stay         stay
	slot         int
	files, links deadline.Guard
	pool         neighbours.Pool // under the guard of links
	// sockets were read at socketsRead.
	sockets     *inspect.Sockets
	socketsRead time.Time
}

// stay is a place, and a count that changes when a rank leaves it.
type stay struct {
	place
	changes uint64
}

type place struct {
	call string
	site inspect.Frame
}

// slots chooses the few ranks at each place whose variables are read without being asked for, so
// that ranks can be compared at a cost that does not grow with the job.
type slots struct {
	mutex sync.Mutex
	taken map[place]int
	total int
}

const (
	slotsAtPlace = 8
	slotsOnNode  = 64
)

func (s *slots) take(at place) int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.total >= slotsOnNode || s.taken[at] >= slotsAtPlace {
		return 0
	}
	if s.taken == nil {
		s.taken = map[place]int{}
	}
	s.taken[at]++
	s.total++
	return s.taken[at]
}

func (s *slots) leave(at place) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.total--
	if s.taken[at]--; s.taken[at] == 0 {
		delete(s.taken, at)
	}
}

// readFixed reads the MPI library and the settings, until both are known.
func (m *member) readFixed(ctx context.Context, r *reading) {
	fixed := &m.details.fixed
	// A program may exec one that has another MPI.
	if fixed.Settings == nil || !slices.Contains(m.process.Libraries, fixed.LibraryPath) && !slices.Equal(m.process.Libraries, m.details.searched) {
		type result struct {
			inspect.Process
			lostProbe string
		}
		probed := r.Probed
		found, err := sampler.Examine(ctx, m.process, func(view space.View) (p result) {
			if !probed {
				p.lostProbe = lostProbe(m.pid)
			}
			p.LibraryPath, p.Library = identity.Library(view)
			p.Settings, _ = resources.Settings(m.pid)
			return p
		})
		if err == nil {
			*fixed, m.details.lostProbe, m.details.searched = found.Process, found.lostProbe, m.process.Libraries
		}
	}
	if r.Process = new(*fixed); fixed.Settings == nil {
		r.Unobserved = append(r.Unobserved, inspect.Unobserved{What: "settings", Why: "the process's memory could not be read"})
	}
}

// readCostly adds what only a few ranks get: those that are asked for, and some of those that stand still.
func (n *Node) readCostly(ctx context.Context, m *member, r *reading, full bool, interpreter python.Reading) {
	m.readFiles(ctx, r)
	r.Process.GIL = interpreter.GIL
	still := n.updateSlot(m, r)
	if call := m.details.stay.call; call == "" || strings.HasPrefix(call, "MPI_File_") {
		r.Process.Transferred = task.ID{PID: m.pid, TID: m.pid}.Transferred()
	}
	if full || m.details.slot > 0 {
		r.Process.Variables, _ = sampler.Examine(ctx, m.process, variables.Read)
		r.Process.Variables = append(r.Process.Variables, interpreter.Variables...)
		for _, tid := range slices.Sorted(maps.Keys(interpreter.Stacks)) {
			frames := slices.DeleteFunc(slices.Clone(interpreter.Stacks[tid].Frames), func(f inspect.Frame) bool { return !f.IsScript() })
			r.Process.Python = append(r.Process.Python, inspect.PythonThread{TID: tid, Frames: frames})
		}
	}
	if full || m.details.slot == 1 {
		m.readSources(ctx, r)
	}
	if full || m.details.slot > 0 && m.details.slot <= 2 && n.spansNodes() {
		m.readSockets(ctx, r, still)
	}
}

// socketsInterval is for a rank that is on the move. To list sockets the kernel walks a table of
// megabytes, which took as long as all the rest of a sample.
const socketsInterval = 10 * time.Second

func (m *member) readSockets(ctx context.Context, r *reading, still bool) {
	if state := &m.details; still || time.Since(state.socketsRead) > socketsInterval {
		sockets, err := deadline.Run(ctx, func() (*inspect.Sockets, error) { return resources.Sockets(m.pid) })
		if err != nil {
			r.Unobserved = append(r.Unobserved, inspect.Unobserved{What: "TCP sockets", Why: err.Error()})
			return
		}
		state.sockets, state.socketsRead = sockets, time.Now()
	}
	r.Process.Sockets = m.details.sockets
}

// updateSlot reports whether the rank stands where it did in the last sample.
func (n *Node) updateSlot(m *member, r *reading) (still bool) {
	seen := inspect.Snapshot{Stacks: r.stacks}
	lead := seen.Lead(&r.Rank)
	position := seen.Where(&r.Rank, lead)
	now, state := stay{place{position.Call, position.Site}, lead.Sequence + lead.Moves + r.Process.Advances}, &m.details
	still = now == state.stay && lead.Stack != 0 && (position.Call != "" || lead.State != inspect.Running)
	switch {
	case still && state.slot == 0:
		state.slot = n.slots.take(now.place)
	case !still && state.slot > 0:
		n.slots.leave(state.stay.place)
		state.slot = 0
	}
	state.stay = now
	return still
}

func (m *member) readFiles(ctx context.Context, r *reading) {
	if !slices.ContainsFunc(r.Threads, func(t inspect.Thread) bool { return resources.OnFile(&t) }) {
		return
	}
	threads := slices.Clone(r.Threads)
	ctx, cancel := context.WithTimeout(ctx, rankDeadline/4)
	defer cancel()
	r.Process.Files, _ = deadline.Guarded(ctx, &m.details.files, func() ([]inspect.BlockedFile, error) { return resources.Files(m.pid, threads), nil })
}

// readPython puts Python's frames among the native ones of the sample.
func (m *member) readPython(ctx context.Context, r *reading, full bool) python.Reading {
	if !slices.ContainsFunc(m.process.Libraries, python.IsInterpreter) {
		return python.Reading{}
	}
	native, withVariables := map[int]inspect.Stack{}, full || m.details.slot > 0
	for _, t := range r.Threads {
		native[t.TID] = m.process.Stacks[t.Stack]
	}
	type result struct {
		python.Reading
		err error
	}
	found, err := sampler.Examine(ctx, m.process, func(view space.View) (found result) {
		found.Reading, found.err = python.Read(view, native, withVariables)
		return found
	})
	if err = cmp.Or(err, found.err); err != nil {
		r.Unobserved = append(r.Unobserved, inspect.Unobserved{What: "Python stacks", Why: err.Error()})
	}
	for i := range r.Threads {
		if stack, has := found.Stacks[r.Threads[i].TID]; has {
			r.Threads[i].Stack = stack.ID()
			m.process.Stacks[r.Threads[i].Stack] = stack
		}
	}
	return found.Reading
}
