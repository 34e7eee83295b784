package verbs

import (
	"cmp"
	"math"
	"os"
	"slices"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/tables"
)

const mostOverlaps = 8

var pageSize = uint64(os.Getpagesize())

// accountMemory sums a rank's registrations, and holds the failed ones against its limits.
func accountMemory(rank *tables.Rank, limits *inspect.Limits) {
	memory := &rank.Memory
	hidden := rank.KeysHidden || rank.Untracked.QPs+rank.Untracked.SRQs > 0 || len(unobservedQueues(&rank.Verbs)) > 0
	memory.Count, memory.Limits = len(memory.MRs), limits
	for i := range memory.MRs {
		mr := &memory.MRs[i]
		if hidden && mr.Use == inspect.MRIdle {
			mr.Use = inspect.MRUseUnknown
		}
		if mr.Length > math.MaxInt64 { // an implicit on-demand registration: all memory, and none pinned
			continue
		}
		memory.Bytes += mr.Length
		switch mr.Use {
		case inspect.MRInUse:
			memory.InUseBytes += mr.Length
		case inspect.MRIdle:
			memory.IdleBytes += mr.Length
		case inspect.MRUseUnknown:
		}
	}
	slices.SortStableFunc(memory.MRs, func(a, b inspect.MR) int { return cmp.Compare(b.Length, a.Length) })
	memory.Overlaps = findOverlaps(memory)
	for _, calls := range [][]inspect.Registration{memory.InFlight, memory.Failed} {
		for i := range calls {
			calls[i].Limit = exceededLimit(calls[i], limits)
		}
	}
}

// pages widens a range to the whole pages that a registration pins.
func pages(address, length uint64) (start, end uint64) {
	end = address + length + pageSize - 1
	if end < address || length > math.MaxInt64 {
		end = math.MaxUint64
	}
	return address &^ (pageSize - 1), end &^ (pageSize - 1)
}

func exceededLimit(call inspect.Registration, limits *inspect.Limits) inspect.LimitKind {
	if limits == nil {
		return ""
	}
	start, end := pages(call.Address, call.Length)
	switch call.Error {
	case "ENOMEM", "EPERM":
		if soft := uint64(limits.MemlockSoft); !limits.MemlockExempt && limits.MemlockSoft != inspect.Unlimited &&
			(limits.Pinned > soft || end-start > soft-limits.Pinned) {
			return inspect.MemlockLimit
		}
	case "EAGAIN":
		if len(spentBudgets(limits, call.Device)) > 0 {
			return inspect.CgroupLimit
		}
	}
	return ""
}

func spentBudgets(limits *inspect.Limits, device string) []inspect.CgroupBudget {
	return slices.DeleteFunc(slices.Clone(limits.Cgroups), func(budget inspect.CgroupBudget) bool {
		return budget.Device != device || budget.MaxObjects == inspect.Unlimited || budget.Objects < budget.MaxObjects
	})
}

type pinnedRange struct {
	start, end uint64
	device     string
	mr         uint64
}

func (a pinnedRange) overlap(b pinnedRange) (inspect.Overlap, bool) {
	start, end := max(a.start, b.start), min(a.end, b.end)
	return inspect.Overlap{
		Address: start, Length: end - start, Devices: [2]string{a.device, b.device}, MRs: [2]uint64{a.mr, b.mr},
	}, start < end && a.device != b.device
}

// findOverlaps gives those of the registrations in flight first, as they may be why a call blocks.
func findOverlaps(memory *inspect.Memory) []inspect.Overlap {
	var ranges []pinnedRange
	for _, mr := range memory.MRs {
		if start, end := pages(mr.Address, mr.Length); mr.Address != 0 && mr.Length > 0 {
			ranges = append(ranges, pinnedRange{start, end, mr.Device, mr.ID})
		}
	}
	slices.SortFunc(ranges, func(a, b pinnedRange) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.mr, b.mr)) })
	var overlaps []inspect.Overlap
	compare := func(others []pinnedRange, pinned pinnedRange) {
		for i := 0; i < len(others) && len(overlaps) < mostOverlaps; i++ {
			if overlap, found := others[i].overlap(pinned); found {
				overlaps = append(overlaps, overlap)
			}
		}
	}
	for _, call := range memory.InFlight {
		start, end := pages(call.Address, call.Length)
		compare(ranges, pinnedRange{start, end, call.Device, 0})
	}
	var furthest []pinnedRange // for each device, the range so far that ends last
	for _, pinned := range ranges {
		compare(furthest, pinned)
		if at := slices.IndexFunc(furthest, func(p pinnedRange) bool { return p.device == pinned.device }); at < 0 {
			furthest = append(furthest, pinned)
		} else if pinned.end > furthest[at].end {
			furthest[at] = pinned
		}
	}
	return overlaps
}
