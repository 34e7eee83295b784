package mpi

import (
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

// Events names the calls in the event ring.
type Events struct {
	tables
}

// ReadEvents is for the events that have been read from the ring by now.
func ReadEvents(segment *probe.Segment, locate Locate) *Events {
	e := &Events{tables{contexts: &contexts{known: map[uint64]*context{}, located: map[uint64][]inspect.Frame{}}}}
	if section, err := segment.Section(probe.MPI, mpiSectionVersion, unsafe.Sizeof(mpiTables{})); err == nil {
		used := probe.Read[mpiSummary](section, 0).names
		e.names, e.contexts = probe.ReadTable[callName](section, unsafe.Offsetof(mpiTables{}.names), used, maxNames), readContexts(section, locate)
	}
	return e
}

// Call returns the name of an event's call, and the stack from which it was made.
func (e *Events) Call(event probe.Event) (string, inspect.StackID) {
	return e.name(event.Name), e.keep(uint64(min(event.Serial, maxFrames)))
}

// Stacks has those that Call has given.
func (e *Events) Stacks() map[inspect.StackID]inspect.Stack { return e.stacks }
