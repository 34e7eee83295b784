package mpi

import (
	"unsafe"

	"mpistuck/internal/probe"
)

// CallNames returns a function that gives the name of a call from its number in the event ring.
func CallNames(segment *probe.Segment) func(reference uint16) string {
	var names []string
	if section, err := segment.Section(probe.MPI, mpiSectionVersion, unsafe.Sizeof(mpiTables{})); err == nil {
		used := probe.Read[mpiSummary](section, unsafe.Offsetof(mpiTables{}.summary)).names
		for _, name := range probe.ReadTable[callName](section, unsafe.Offsetof(mpiTables{}.names), used, maxNames) {
			names = append(names, probe.Text(name.text[:]))
		}
	}
	return func(reference uint16) string {
		if name := entry(names, reference); name != nil {
			return *name
		}
		return "an MPI call"
	}
}
