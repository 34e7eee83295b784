package tables

import (
	"slices"
	"strings"
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

// Locator gives the frames at a return address, innermost first.
type Locator func(returnAddress uint64) []inspect.Frame

// Rank is what one probe's tables say. The lists of objects are whole, and sorted by id.
type Rank struct {
	inspect.Verbs
	// These lie beside Verbs.QPs, Verbs.SRQs and Verbs.CQs.
	QPFacts  []QPFacts
	SRQFacts []SRQFacts
	CQFacts  []CQFacts
	// Changed is when an object of each kind was last made, modified or destroyed.
	Changed struct{ QP, SRQ, CQ, MR, CMID uint64 }
	// KeysHidden means that some outstanding request uses registrations that were not recorded.
	KeysHidden     bool
	UntrackedCalls int
}

type reader struct {
	section *probe.Section
	summary verbsSummary
	locate  Locator
	sites   map[uint64][]inspect.Frame
	full    bool
	now     int64
	rank    *Rank
	// requestsLeft bounds the work that garbage can cause: real rings do not overlap.
	requestsLeft uint64
	keysInUse    map[memoryKey]bool
}

// Read reads the verbs section. Unless full is set, it keeps only a few requests of each queue.
// It returns probe.ErrAbsent for a process that has not used verbs.
func Read(segment *probe.Segment, locate Locator, full bool) (*Rank, error) {
	section, err := segment.Section(probe.Verbs, verbsVersion, unsafe.Sizeof(*layout))
	if err != nil {
		return nil, err
	}
	r := reader{
		section: section, summary: probe.Read[verbsSummary](section, unsafe.Offsetof(layout.summary)),
		locate: locate, sites: map[uint64][]inspect.Frame{}, full: full, now: probe.Now(),
		requestsLeft: maxRequests, keysInUse: map[memoryKey]bool{},
	}
	untracked := r.summary.untracked
	r.rank = &Rank{UntrackedCalls: int(r.summary.untrackedCalls)}
	changed, at := &r.rank.Changed, r.summary.changed
	changed.QP, changed.SRQ, changed.CQ, changed.MR, changed.CMID = at[kindQP], at[kindSRQ], at[kindCQ], at[kindMR], at[kindID]
	r.rank.Completions = r.summary.completions
	r.rank.Untracked = inspect.ObjectCounts{
		QPs: int(untracked[kindQP]), SRQs: int(untracked[kindSRQ]), CQs: int(untracked[kindCQ]),
		MRs: int(untracked[kindMR]), CMIDs: int(untracked[kindID]), Events: int(untracked[kindEvent]),
	}
	calls := probe.ReadTable[blockingCall](section, unsafe.Offsetof(layout.calls), r.summary.usedCalls, maxCalls)
	r.readQueues()
	r.readCalls(calls)
	r.readCQs(calls)
	r.readEvents()
	r.readIDs()
	r.readMemory(calls)
	return r.rank, section.Err()
}

// layout is only measured.
var layout *verbsTables

type record interface {
	qpRecord | srqRecord | cqRecord | mrRecord | idRecord | eventRecord
}

func header[T record](record *T) *object { return (*object)(unsafe.Pointer(record)) }

// live returns the records that are in use, by id. A slot that is being reused can repeat one.
func live[T record](r *reader, offset uintptr, kind, capacity int) []*T {
	table := probe.ReadTable[T](r.section, offset, r.summary.used[kind], capacity)
	var records []*T
	for i := range table {
		if header(&table[i]).id != 0 {
			records = append(records, &table[i])
		}
	}
	slices.SortFunc(records, func(a, b *T) int { return int(header(a).id) - int(header(b).id) })
	return slices.CompactFunc(records, func(a, b *T) bool { return header(a).id == header(b).id })
}

func (r *reader) device(number uint8) string {
	if number == 0 || number > maxDevices {
		return ""
	}
	return probe.Text(r.summary.devices[number-1][:])
}

// mostSites is far more than a program has. It keeps garbage from stalling the reader.
const mostSites = 1024

// site returns the first frame at the addresses that is not one of libibverbs' inline functions.
func (r *reader) site(addresses ...uint64) inspect.Frame {
	var inline inspect.Frame
	for _, address := range addresses {
		frames, known := r.sites[address]
		if !known && address != 0 && r.locate != nil && len(r.sites) < mostSites {
			frames = r.locate(address)
			r.sites[address] = frames
		}
		if len(frames) == 0 {
			break
		}
		for _, frame := range frames {
			if !strings.HasSuffix(frame.File, "/infiniband/verbs.h") && !strings.HasSuffix(frame.File, "/rdma/rdma_verbs.h") {
				return frame
			}
			inline = frame
		}
	}
	return inline
}

func unobservedReason(flags uint8) string {
	switch {
	case flags&unobservedUntracked != 0:
		return "its completions go to a CQ that the probe cannot follow"
	case flags&unobservedUnsupported != 0:
		return "it was made for operations that the probe does not follow"
	}
	return ""
}

const (
	whyDirect    = "the program took the hardware's queue from the driver, and bypasses libibverbs"
	whyUnmatched = "it completes requests that were not posted through libibverbs"
)
