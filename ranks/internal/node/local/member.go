package local

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/logs"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/library/mpi"
	"mpistuck/ranks/internal/library/unprobed"
	"mpistuck/ranks/internal/node/control"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/history"
	"mpistuck/ranks/internal/node/profile"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/task"
)

// ignoresProbe reads ranks as if they had none, to hold one way of reading against the other.
var ignoresProbe = os.Getenv("MPISTUCK_IGNORE_PROBE") == "1"

// member is the process of one rank.
type member struct {
	rank, pid int
	started   uint64
	plain     bool // not an MPI program

	mutex     sync.Mutex
	found     *discover.Process // as the latest search saw it
	start     discover.Start
	stage     stage
	singleton *inspect.Singleton
	ended     bool             // the latest sample found it dead
	vacated   bool             // a search after its end found nothing to take its place
	segment   *probe.Segment   // stays open, to keep the last state of a rank that dies
	process   *sampler.Process // the latest sample of it alive
	gone      bool             // its pid may be another process's by now
	last      reading
	control   *control.Rank
	history   history.Reader
	details   details
	tracker   unprobed.Tracker

	profile    profile.Rank
	profiled   task.ID   // zero while it is not profiled
	met, moved time.Time // when a round first saw that thread, and last found it to have gone on
	rests      bool
}

// reading is one rank's share of a Snapshot.
type reading struct {
	inspect.Rank
	worldSize int
	history   inspect.History
	stacks    map[inspect.StackID]inspect.Stack
	comms     map[inspect.CommID]inspect.Comm
}

func (m *member) close() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.profiled = task.ID{}
	m.control.Close()
	m.history.Close()
	if m.segment != nil {
		m.segment.Close()
		m.segment = nil
	}
}

func (n *Node) read(ctx context.Context, m *member, request Request) reading {
	full := request.Detail.Contains(m.rank)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	r := reading{Rank: inspect.Rank{Rank: m.rank, Host: n.host, PID: m.pid, Started: m.started, Program: m.found.Program()}}
	if m.control.Lent() {
		return m.last.own()
	}
	if m.gone {
		return m.remains(ctx, r, inspect.Gone)
	}
	lap := logs.Laps("rank", m.rank, "pid", m.pid)
	process, err := n.sampler.Sample(ctx, m.pid)
	lap("threads and stacks")
	switch {
	case err != nil || process.Started != 0 && process.Started != m.started:
		m.gone = err == nil || errors.Is(err, sampler.ErrGone)
		return m.remains(ctx, r, inspect.Gone)
	case process.State.Dead():
		return m.remains(ctx, r, process.State)
	}
	m.process, m.ended = process, false
	r.State, r.Held, r.Threads, r.Unobserved = process.State, process.Held, process.Threads, process.Unobserved
	interpreter := m.readPython(ctx, &r, full)
	r.stacks = n.stacks.withoutProbeFrames(r.Threads, process.Stacks)
	r.Probed = m.segment != nil || slices.ContainsFunc(process.Libraries, func(file string) bool { return strings.HasPrefix(path.Base(file), probe.LibraryName) })
	if r.Probed = r.Probed && !ignoresProbe; !ignoresProbe && m.segment == nil && (r.Probed || len(process.Libraries) == 0) {
		m.segment, _ = probe.Open(m.pid)
		r.Probed = r.Probed || m.segment != nil
	}
	var unobserved []inspect.Unobserved
	r.Verbs, unobserved = n.verbs.Read(ctx, m.pid, m.segment, process.Locator(ctx), full)
	r.Unobserved = append(r.Unobserved, unobserved...)
	lap("verbs")
	m.readFixed(ctx, &r)
	m.readMPI(ctx, &r)
	lap("the probe's MPI tables")
	r.Now = inspect.Stamp(probe.Now())
	m.readBuilt(&r)
	m.readWakers(&r, &n.neighbours.Load().Holders)
	lap("settings and signals")
	if r.MPI == nil && !m.plain {
		n.standIn(ctx, m, &r)
		lap("the MPI library's memory")
	}
	m.followJoining(ctx, &r)
	n.readCostly(ctx, m, &r, full, interpreter)
	lap("files, sockets and variables")
	n.readOutside(ctx, m, &r, interpreter)
	lap("what it waits for outside MPI")
	m.markHeld(&r)
	m.readProfile(&r, request.Profile)
	r.enterWorld(m.start.World)
	m.last = r.own()
	r.history = m.history.Read(m.segment, m.rank, request.Record, process.Locator(ctx), r.stacks)
	return r
}

// remains is what is left of a rank that has ended: its last stacks, and the probe's final tables.
func (m *member) remains(ctx context.Context, r reading, state inspect.State) reading {
	r.State, r.Now, r.Probed = state, inspect.Stamp(probe.Now()), m.last.Probed
	r.Singleton, m.ended = m.singleton, true
	r.Threads, r.stacks = slices.Clone(m.last.Threads), map[inspect.StackID]inspect.Stack{}
	maps.Copy(r.stacks, m.last.stacks)
	for i := range r.Threads {
		r.Threads[i].State, r.Threads[i].Syscall, r.Threads[i].Wchan = state, nil, ""
	}
	if m.segment != nil {
		m.readMPI(ctx, &r)
		r.history = m.history.Read(m.segment, m.rank, false, m.process.Locator(ctx), r.stacks)
	} else if m.finishedUnprobed() {
		r.MPI, r.Process = &inspect.MPI{Phase: inspect.Finalized, Inexact: "it ran without the probe"}, &inspect.Process{QueuesRead: true}
	}
	r.enterWorld(m.start.World)
	r.Unobserved = append(r.Unobserved, inspect.Unobserved{What: "present state", Why: "the process has ended; any stacks are from the last sample before"})
	return r
}

func (m *member) readMPI(ctx context.Context, r *reading) {
	var state *mpi.State
	err := probe.ErrAbsent
	if m.segment != nil {
		state, err = mpi.Read(m.segment, m.process.Locator(ctx))
	}
	if err != nil {
		m.explainNoMPI(r, err)
	} else {
		r.MPI, r.comms, r.worldSize = &state.MPI, state.Known, state.Size
		maps.Copy(r.stacks, state.Stacks)
		if len(r.Threads) == 0 {
			for _, tid := range state.Threads() {
				r.Threads = append(r.Threads, inspect.Thread{TID: tid, State: r.State})
			}
		}
		for i := range r.Threads {
			state.Describe(&r.Threads[i])
		}
		if state.Size == 1 && m.start.Size > 1 {
			// Only now may it be seen, if it came through MPI_Init and ended between two samples.
			r.Singleton = cmp.Or(m.singleton, &inspect.Singleton{Launcher: m.start.Launcher})
		} else if state.Size > 0 && (state.Rank != m.rank-m.start.World.First || state.Size < m.start.Size) {
			r.MPI.Inexact = "its launcher and its MPI disagree about its rank or the size of the job"
		}
	}
	if m.segment == nil {
		return
	}
	if control := r.Thread(m.segment.ControlThread()); control != nil {
		control.Library = true
	}
}

const whatProbeSees = "MPI requests and progress engine"

func (m *member) explainNoMPI(r *reading, err error) {
	missing := inspect.Unobserved{What: whatProbeSees, Why: err.Error()}
	inCall := false
	for _, stack := range r.stacks {
		call, _ := stack.MPICall()
		inCall = inCall || call != ""
	}
	switch {
	case m.plain:
		return
	case !errors.Is(err, probe.ErrAbsent):
	case !r.Probed && m.details.lostProbe != "":
		missing.Why = "it was started with the probe, but its container or node has no " + m.details.lostProbe
		missing.Fix = "bind that file into the container at the same path, or set MPISTUCK_CACHE to a folder that the ranks can see"
	case !r.Probed:
		missing.Why, missing.Fix = "the job was started without the probe", `start it with "mpistuck run -- COMMAND"`
	case m.details.fixed.LibraryPath == "":
		missing.Why = "no shared MPI library is loaded: MPI is linked statically, where the probe cannot see it, or is not loaded yet"
		missing.Fix = "link the program with the shared MPI library"
	case inCall:
		missing.Why = "the probe could not set itself up, and said why on the job's standard error"
	default:
		r.MPI = &inspect.MPI{Phase: inspect.NotStarted}
		return
	}
	r.Unobserved = append(r.Unobserved, missing)
}

// markHeld also sees another mpistuck's gate, which must not pass for a hang.
func (m *member) markHeld(r *reading) {
	r.Held = r.Held || m.control.Gated() || m.segment != nil && m.segment.Gated()
	if at := slices.IndexFunc(r.Threads, func(t inspect.Thread) bool { return t.State == inspect.Traced }); at >= 0 && !r.Held {
		r.Tracer = task.ID{PID: m.pid, TID: r.Threads[at].TID}.Tracer()
	}
}

// own returns the reading with threads of its own, since Follow writes their trends in each Snapshot.
func (r reading) own() reading {
	r.Threads = slices.Clone(r.Threads)
	return r
}
