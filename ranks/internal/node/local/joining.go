package local

import (
	"context"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/identity"
	"mpistuck/ranks/internal/node/control"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/sampler"
)

// stage is how far a process has come towards being a rank. Wrapper scripts, debuggers and the
// programs that run before, beside and after the real one all carry the rank's variables. Until one
// has joined the job, the likeliest only stands in for the rank.
type stage int

const (
	outside  stage = iota // not seen to have called MPI_Init
	entering              // in MPI_Init
	alone                 // past MPI_Init, in a world of its own
	joined                // past MPI_Init; it is the rank for good
)

// followJoining brings a member's stage up to date with a reading of it alive.
func (m *member) followJoining(ctx context.Context, r *reading) {
	switch {
	case r.worldSize == 1 && (m.singleton == nil || m.singleton.Inferred || m.singleton.Family == ""):
		m.judgeWorld(ctx, 1)
	case m.stage == joined:
	case m.stage == alone && r.worldSize <= 1 && r.Process.LibraryPath == m.last.Process.LibraryPath:
	case r.worldSize > 1:
		m.stage, m.singleton = joined, nil
	case r.worldSize == 0 && inInit(r):
		m.stage, m.singleton = entering, nil
	case r.worldSize == 1 || m.looksInitialized(ctx, r):
		m.judgeWorld(ctx, r.worldSize)
	default:
		m.singleton = nil
		m.stage = min(m.stage, entering)
	}
	r.Singleton = m.singleton
}

func inInit(r *reading) bool {
	return r.MPI != nil && r.MPI.Phase == inspect.Initializing ||
		slices.ContainsFunc(r.Process.Calls, func(c inspect.SeenCall) bool { return strings.HasPrefix(c.Call.Name, "MPI_Init") })
}

// looksInitialized is for a process whose world has no known size.
func (m *member) looksInitialized(ctx context.Context, r *reading) bool {
	if len(r.Process.Calls) > 0 {
		return true
	}
	// The probe would give the size. The library's own signs come a moment earlier.
	if m.segment != nil && r.MPI != nil && r.MPI.Phase != inspect.NotStarted {
		return false
	}
	is, _ := sampler.Examine(ctx, m.process, identity.Initialized)
	return is
}

// judgeWorld decides whether a process that is past MPI_Init is in the launcher's world. size is 1, or
// 0 if it is not known.
func (m *member) judgeWorld(ctx context.Context, size int) {
	start, found := m.start, m.found
	if start.Size <= 1 {
		m.stage = joined
		return
	}
	singleton, err := sampler.Examine(ctx, m.process, func(view space.View) *inspect.Singleton {
		if size == 0 && (!found.UsesMPI || found.Opaque || start.Launcher == "" ||
			!identity.CannotReach(view, start.Launcher == discover.OpenMPI, found.HasPMI(), found.HasPMIx())) {
			return nil
		}
		return new(identity.DescribeSingleton(view))
	})
	if singleton == nil && size == 1 {
		singleton = &inspect.Singleton{}
	}
	switch m.singleton = singleton; {
	case singleton != nil:
		m.stage, singleton.Launcher, singleton.Inferred = alone, start.Launcher, size == 0
	// What was found may have been a wrapper, with other variables, that has since become the program.
	case err == nil && (found.UsesMPI || m.details.fixed.LibraryPath == ""):
		m.stage = joined
	}
}

func (m *member) progress() (stage stage, dead bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.stage, m.ended
}

func (m *member) hasJoined() bool {
	stage, _ := m.progress()
	return stage == joined
}

// untouched reports whether the process was never seen to use MPI or verbs.
func (m *member) untouched() bool {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.stage == outside && m.last.Verbs == nil
}

// candidate is a process that may turn out to be the rank's.
func (n *Node) candidate(rank int, p *discover.Process, start discover.Start) *member {
	return &member{rank: rank, pid: p.PID, started: p.Started, found: p, start: start, control: control.New(n.sampler, rank, p.PID, p.Started)}
}

func (n *Node) newMember(job *discover.Job, rank int, p *discover.Process) *member {
	m := n.candidate(rank, p, job.Starts[rank])
	if m.plain = job.Plain; m.plain {
		m.stage = joined
	}
	return m
}

func (m *member) is(p *discover.Process) bool { return m.pid == p.PID && m.started == p.Started }

// install makes a member the process of its rank.
func (n *Node) install(m *member) {
	n.mutex.Lock()
	old := n.members[m.rank]
	n.members[m.rank] = m
	n.mutex.Unlock()
	if old != nil {
		n.dismiss(old)
	}
}

func (n *Node) dismiss(m *member) {
	m.close()
	if m.details.slot > 0 {
		n.slots.leave(m.details.stay.place)
	}
	n.sampler.Forget(m.pid)
}

// offer lets the process that a search found for a rank take the place of one that has not joined.
func (n *Node) offer(job *discover.Job, rank int, p *discover.Process) {
	n.mutex.Lock()
	old := n.members[rank]
	n.mutex.Unlock()
	if old == nil {
		n.install(n.newMember(job, rank, p))
		return
	}
	stage, dead := old.progress()
	if at := slices.IndexFunc(job.Starts[rank].Programs, old.is); at >= 0 {
		p = job.Starts[rank].Programs[at]
	}
	switch {
	case stage == joined:
	case old.is(p):
		old.mutex.Lock()
		if old.start.Programs = job.Starts[rank].Programs; !p.Zombie {
			old.found = p
		}
		old.mutex.Unlock()
	case p.Zombie:
	case dead || stage == outside && !old.control.InUse():
		n.install(n.newMember(job, rank, p))
	}
}

// readRank reads a member. If that has not called MPI_Init and another of its rank's programs has,
// the other takes its place.
func (n *Node) readRank(ctx context.Context, m *member, request Request) reading {
	r := n.read(ctx, m, request)
	if stage, _ := m.progress(); stage != outside || m.control.InUse() {
		return r
	}
	const mostRivals = 8
	for _, p := range m.start.Programs[:min(len(m.start.Programs), mostRivals)] {
		if m.is(p) {
			continue
		}
		rival := n.candidate(m.rank, p, m.start)
		if other := n.read(ctx, rival, request); rival.stage != outside {
			n.install(rival)
			return other
		}
		n.dismiss(rival)
	}
	return r
}

// replaceEnded keeps the end of a process that never joined from passing for the end of its rank.
// It looks at once for what else the launcher's process has started, and falls back on that itself.
func (n *Node) replaceEnded(ctx context.Context, readings []reading, request Request) {
	var ended []int
	for i, r := range readings {
		if m := n.member(r.Rank.Rank); r.State.Dead() && !m.hasJoined() && !m.vacated {
			ended = append(ended, i)
		}
	}
	if len(ended) == 0 {
		return
	}
	before := n.all()
	n.search(ctx)
	n.each(ctx, len(ended), func(ctx context.Context, at int) {
		r := &readings[ended[at]]
		m := n.member(r.Rank.Rank)
		if !slices.Contains(before, m) {
			*r = n.readRank(ctx, m, request)
			m = n.member(m.rank)
		}
		if first := m.start.First; r.State.Dead() && !m.hasJoined() && first != nil && !m.is(first) {
			wrapper := n.candidate(m.rank, first, m.start)
			if other := n.read(ctx, wrapper, request); !other.State.Dead() {
				*r = other
				n.install(wrapper)
				return
			}
			n.dismiss(wrapper)
		}
		m.vacated = r.State.Dead()
	})
}

// doubtEnded marks the processes that ended unseen in MPI while no rank is past MPI_Init. One may
// have left a program behind, in the background, that will yet join.
func (n *Node) doubtEnded(s *inspect.Snapshot) {
	for i := range s.Ranks {
		if r := &s.Ranks[i]; r.State.Dead() && r.MPI == nil {
			if m := n.member(r.Rank); m != nil && m.untouched() {
				r.MPI = &inspect.MPI{Phase: inspect.NotStarted, Inexact: "the process was never seen in MPI, and may have left another to take its place"}
			}
		}
	}
}
