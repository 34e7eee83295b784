package mpi

import (
	"unsafe"

	"mpistuck/internal/probe"
)

// Peek reports whether a thread is in an MPI call, with two small reads. The probe cannot tell of a loop
// that polls, in which the thread may as well be computing.
func Peek(segment *probe.Segment, tid int) (inCall, known bool) {
	section, err := segment.Section(probe.MPI, mpiSectionVersion, unsafe.Sizeof(mpiTables{}))
	if err != nil {
		return false, false
	}
	var all *mpiTables // for its offsets only
	for _, t := range probe.ReadTable[thread](section, unsafe.Offsetof(all.threads), probe.Read[mpiSummary](section, 0).threads, maxThreads) {
		if int(t.tid) == tid {
			return t.mode != waitOutside, t.mode != waitPolls
		}
	}
	return false, false
}
