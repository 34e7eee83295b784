// Package verbs observes a rank's use of RDMA, through the probe's wrappers of libibverbs and
// librdmacm and through what the kernel lists, and applies the remedies for verbs hangs.
package verbs

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/verbs/internal/kernel"
	"mpistuck/verbs/internal/tables"
	"mpistuck/verbs/internal/words"
)

// ProbePart is the verbs half of the probe.
var ProbePart = tables.Part

// Reader reads the RDMA state of one node's ranks.
type Reader struct {
	devices kernel.Devices
	peek    bool
	round   atomic.Pointer[round]
	guards  sync.Map // of the reads that may block
}

// NewReader returns a Reader. It holds nothing that needs closing.
func NewReader() *Reader {
	reader := &Reader{devices: kernel.NodeDevices(), peek: os.Getenv("MPISTUCK_PEEK_CQ") != "0"}
	reader.round.Store(&round{})
	return reader
}

// BeginRound asks the kernel once for the objects of the whole node, and returns the node's ports.
// The calls of Read that follow use that answer.
func (r *Reader) BeginRound(ctx context.Context) []inspect.Port {
	current := &round{began: inspect.Stamp(probe.Now()), hasDevices: len(r.devices.Names()) > 0}
	var ports []inspect.Port
	if current.hasDevices {
		var resources []kernel.Resource
		resources, current.err = bounded(ctx, r, "netlink", kernel.Resources)
		current.index(resources)
		ports, _ = bounded(ctx, r, "ports", func(context.Context) ([]inspect.Port, error) { return r.devices.Ports(), nil })
	}
	r.round.Store(current)
	return ports
}

// Read returns the RDMA state of one process, and what of it could not be seen. segment is nil
// without the probe. locate gives the frames at a return address, innermost first, and may be nil.
// Unless full is set, long lists are summarised. Read is safe for concurrent use.
func (r *Reader) Read(ctx context.Context, pid int, segment *probe.Segment, locate func(returnAddress uint64) []inspect.Frame, full bool) (*inspect.Verbs, []inspect.Unobserved) {
	rank, unobserved := r.read(ctx, pid, segment, locate, full)
	if rank == nil {
		return nil, unobserved
	}
	verbs := rank.Verbs
	if verbs.Full = full; !full {
		summarise(&verbs)
	}
	return &verbs, unobserved
}

func (r *Reader) read(ctx context.Context, pid int, segment *probe.Segment, locate tables.Locator, full bool) (*tables.Rank, []inspect.Unobserved) {
	current := r.round.Load()
	rank, tablesErr := readTables(segment, locate, full)
	if rank.KernelOnly && current.err != nil {
		return nil, append(unobservedInKernel(current.err), unobservedWithoutProbe(tablesErr))
	}
	current.merge(rank, current.resourcesOf(pid))
	if !usesVerbs(&rank.Verbs) && tablesErr == nil {
		return rank, nil
	}
	r.addAddresses(current, rank)
	r.peekCQs(ctx, pid, rank)
	limits, limitsErr := bounded(ctx, r, processRead{"limits", pid}, func(context.Context) (*inspect.Limits, error) {
		return kernel.ReadLimits(pid)
	})
	accountMemory(rank, limits)
	unobserved := unobservedInKernel(current.err)
	if rank.KernelOnly {
		unobserved = append(unobserved, unobservedWithoutProbe(tablesErr))
	} else {
		unobserved = append(unobserved, unobservedInTables(rank)...)
	}
	if limitsErr != nil {
		unobserved = append(unobserved, inspect.Unobserved{What: "limits on registered memory", Why: limitsErr.Error()})
	}
	return rank, unobserved
}

// readTables gives an empty rank where there are none, and also says why if they are unreadable.
func readTables(segment *probe.Segment, locate tables.Locator, full bool) (rank *tables.Rank, tablesErr error) {
	if segment != nil {
		rank, tablesErr = tables.Read(segment, locate, full)
		if errors.Is(tablesErr, probe.ErrAbsent) {
			return &tables.Rank{}, nil
		}
	}
	if segment == nil || tablesErr != nil {
		rank = &tables.Rank{Verbs: inspect.Verbs{KernelOnly: true}}
	}
	return rank, tablesErr
}

func usesVerbs(v *inspect.Verbs) bool {
	return len(v.QPs)+len(v.SRQs)+len(v.CQs)+len(v.CMIDs)+len(v.Memory.MRs)+len(v.Memory.InFlight)+len(v.Memory.Failed) > 0
}

// OpcodeName is what a WorkRequest calls an ibv_wr_opcode.
func OpcodeName(opcode uint32) string { return words.Opcodes.Of(opcode) }
