// Package mpi is the MPI half of the probe: the wrappers in c/, and the reader of their tables.
package mpi

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

//go:embed c
var sources embed.FS

// ProbePart is this half's share of the probe.
var ProbePart = probe.Part{Sources: sources}

// State is what one rank's probe says of MPI.
type State struct {
	inspect.MPI
	Rank, Size int // the size is 0 until MPI_Init returns
	// Known describes the communicators that MPI.Comms names.
	Known map[inspect.CommID]inspect.Comm
	// Stacks has the calling contexts that MPI refers to.
	Stacks map[inspect.StackID]inspect.Stack

	threads        map[int]inspect.Thread
	libraryThreads []int32
}

// Locate gives the frames of the call that returns to an address.
type Locate func(returnAddress uint64) []inspect.Frame

var errUnknownABI = errors.New("its MPI library has an ABI that the probe does not know, so the probe passes its calls on untouched")

// Read reads a rank's tables without stopping it. Those of a rank that is making calls may be a
// moment apart from each other.
func Read(segment *probe.Segment, locate Locate) (*State, error) {
	section, err := segment.Section(probe.MPI, mpiSectionVersion, unsafe.Sizeof(mpiTables{}))
	if err != nil {
		return nil, err
	}
	t := readTables(section)
	switch {
	case section.Err() != nil:
		return nil, section.Err()
	case t.summary.unknownAbi == 1:
		return nil, errUnknownABI
	case t.summary.unknownAbi > 1 || int(t.summary.phase) >= len(phases) || t.summary.worldSize < 0 || t.summary.worldSize > largestWorld ||
		t.summary.worldRank < 0 || t.summary.worldRank >= max(t.summary.worldSize, 1):
		return nil, errors.New("the process overwrote the probe's tables; look for a stray write in the program")
	}
	for i := range t.threads {
		t.threads[i].tid = int32(section.Thread(t.threads[i].tid))
	}
	for i, tid := range t.summary.libraryThreads {
		t.summary.libraryThreads[i] = int32(section.Thread(tid))
	}
	t.contexts = readContexts(section, locate)
	t.before = make([]int, len(t.runs)+1)
	for i, r := range t.runs {
		t.before[i+1] = t.before[i] + max(int(r.count), 0)
	}
	t.countBlockingSends()
	return t.state(), nil
}

const largestWorld = 1 << 24

// tables is the used part of mpiTables.
type tables struct {
	summary  mpiSummary
	names    []callName
	ops      []op
	comms    []comm
	groups   []group
	runs     []run
	channels []channel
	callers  []caller
	threads  []thread

	*contexts
	before []int // how many ranks the runs before each one hold
}

func readTables(s *probe.Section) *tables {
	var all *mpiTables // for its offsets only
	n := probe.Read[mpiSummary](s, 0)
	return &tables{
		summary:  n,
		names:    probe.ReadTable[callName](s, unsafe.Offsetof(all.names), n.names, maxNames),
		ops:      probe.ReadTable[op](s, unsafe.Offsetof(all.ops), n.ops, maxOps),
		comms:    probe.ReadTable[comm](s, unsafe.Offsetof(all.comms), n.comms, maxComms),
		groups:   probe.ReadTable[group](s, unsafe.Offsetof(all.groups), n.groups, maxGroups),
		runs:     probe.ReadTable[run](s, unsafe.Offsetof(all.runs), n.runs, maxRuns),
		channels: probe.ReadTable[channel](s, unsafe.Offsetof(all.channels), n.channels, maxChannels),
		callers:  probe.ReadTable[caller](s, unsafe.Offsetof(all.callers), n.callers, maxCallers),
		// The threads come last. If their sequences are those of the round before, then nothing above
		// changed while it was read.
		threads: probe.ReadTable[thread](s, unsafe.Offsetof(all.threads), n.threads, maxThreads),
	}
}

// entry follows a reference between tables, which is an index plus one.
func entry[T any](table []T, reference uint16) *T {
	if reference == 0 || int(reference) > len(table) {
		return nil
	}
	return &table[reference-1]
}

var phases = []inspect.Phase{
	phaseInitializing: inspect.Initializing, phaseInitialized: inspect.Initialized,
	phaseFinalizing: inspect.Finalizing, phaseFinalized: inspect.Finalized,
}

func (t *tables) state() *State {
	library, _, _ := strings.Cut(probe.Text(t.summary.library[:]), "\n")
	library, _, _ = strings.Cut(library, ",")
	state := &State{
		MPI: inspect.MPI{
			Library:  strings.Join(strings.Fields(strings.Replace(library, "Version:", "", 1)), " "),
			Phase:    phases[t.summary.phase],
			Multiple: t.summary.threadLevel == threadMultiple,
			Funneled: t.summary.threadLevel == threadFunneled || t.summary.threadLevel == threadSerialized,
			Exited:   t.summary.exited != 0,
			Inexact:  t.summary.lost.describe(),
			Requests: t.requests(),
			Ledger:   t.ledger(),
		},
		Rank: int(t.summary.worldRank), Size: int(t.summary.worldSize),
		threads: map[int]inspect.Thread{}, libraryThreads: t.summary.libraryThreads[:], Stacks: t.stacks,
	}
	if e := &t.summary.exception; e.type_[0] != 0 {
		state.Exception = &inspect.Exception{Type: probe.Text(e.type_[:]), Message: probe.Text(e.message[:]), Stack: t.keep(e.site)}
	}
	state.Comms, state.Known = t.communicators()
	for i := range t.threads {
		slot := &t.threads[i]
		state.Calls += slot.calls
		state.Callers += int(min(slot.sequence, 1))
		state.Completed += slot.completed
		if slot.tid != 0 {
			state.threads[int(slot.tid)] = inspect.Thread{Call: t.call(slot), Engine: slot.engine(), Sequence: slot.sequence, Polls: slot.polls}
		}
	}
	return state
}

// Describe adds what the probe knows of a thread.
func (s *State) Describe(t *inspect.Thread) {
	known := s.threads[t.TID]
	t.Call, t.Engine, t.Sequence, t.Polls = known.Call, known.Engine, known.Sequence, known.Polls
	t.Library = slices.Contains(s.libraryThreads, int32(t.TID))
}

// Threads lists the threads that have called MPI.
func (s *State) Threads() []int {
	var tids []int
	for tid := range s.threads {
		tids = append(tids, tid)
	}
	slices.Sort(tids)
	return tids
}

func (l losses) describe() string {
	var parts []string
	for _, loss := range []struct {
		count uint32
		what  string
	}{
		{l.threads, fmt.Sprintf("threads did not fit the probe's table of %d", maxThreads)},
		{l.ops, fmt.Sprintf("requests did not fit the probe's table of %d", maxOps)},
		{l.comms, fmt.Sprintf("communicators did not fit the probe's tables of %d", maxComms)},
		{l.messages, fmt.Sprintf("messages are missing from the ledger (it has %d channels, and cannot follow a freed wildcard receive, or a cancel by another thread)", maxChannels)},
		{l.errors, "MPI calls returned an error, so their effect is unknown"},
		{l.callbacks, "error handlers or callbacks of the progress engine did not fit the probe's tables of 16"},
		{l.names, fmt.Sprintf("names of MPI calls did not fit the probe's table of %d", maxNames)},
		{l.sessions, "MPI sessions were open beside another, or beside MPI_Init, which the probe cannot follow"},
		{l.abandoned, "MPI calls were left by a jump, or had a callback that called MPI"},
	} {
		if loss.count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", loss.count, loss.what))
		}
	}
	return strings.Join(parts, "; ")
}

func (t *tables) name(reference uint16) string {
	if name := entry(t.names, reference); name != nil {
		return probe.Text(name.text[:])
	}
	return "an MPI call"
}

var waitModes = map[uint8]inspect.WaitMode{
	waitAll: inspect.WaitsForAll, waitAny: inspect.WaitsForAny, waitPolls: inspect.Polls,
}

func (t *tables) call(slot *thread) *inspect.Call {
	if slot.mode == waitOutside {
		return nil
	}
	call := &inspect.Call{
		Name: t.name(slot.call), Site: t.site(slot.site), Since: inspect.Stamp(slot.since),
		Waits: cmp.Or(waitModes[slot.mode], inspect.Unmodelled), Indirect: t.at(slot.site).indirect,
	}
	if slot.ownCount == 0 || slot.mode == waitPolls {
		call.Unknown = int(slot.unknown)
	}
	return call
}

// engine returns the outermost engine that the thread has turned. Open MPI's turns UCX's.
func (slot *thread) engine() *inspect.Engine {
	for id, name := range []string{engineOpal: "opal_progress", engineUcp: "ucp_worker_progress"} {
		if e := slot.engines[id]; e.begun > 0 {
			return &inspect.Engine{Name: name, Turns: e.ended, Useful: min(e.useful, e.ended), Inside: e.begun > e.ended, Began: inspect.Stamp(e.since)}
		}
	}
	return nil
}
