// Package verbs observes a rank's use of RDMA, through the probe's wrappers of libibverbs and
// librdmacm and through what the kernel lists, and applies the remedies for verbs hangs.
package verbs

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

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
	guards  sync.Map  // of the reads that may block
	rings   sync.Map  // the last look at each process's
	own     sync.Map  // the QPs of the ranks that were read, as a kernel.QPName
	listed  time.Time // when the kernel last listed every QP
}

// listEvery is how often all the node's QPs are listed, to find the job's new ones. The kernel asks the
// adapter about each, which takes its time from other jobs too.
const listEvery = 30 * time.Second

// NewReader returns a Reader. It holds nothing that needs closing.
func NewReader() *Reader {
	reader := &Reader{devices: kernel.NodeDevices(), peek: os.Getenv("MPISTUCK_PEEK_CQ") != "0"}
	reader.round.Store(&round{})
	return reader
}

// BeginRound asks the kernel once for the objects of the node's ranks, and returns the node's ports.
// The calls of Read that follow use that answer.
func (r *Reader) BeginRound(ctx context.Context) []inspect.Port {
	current := &round{began: inspect.Stamp(probe.Now()), hasDevices: len(r.devices.Names()) > 0}
	var ports []inspect.Port
	if current.hasDevices {
		var only []kernel.QPName
		if time.Since(r.listed) < listEvery {
			only = []kernel.QPName{}
			for name := range r.own.Range {
				only = append(only, name.(kernel.QPName))
			}
		} else {
			r.listed = time.Now()
			r.own.Clear()
		}
		type listing struct {
			resources []kernel.Resource
			err       error
		}
		got, err := bounded(ctx, r, "netlink", func(ctx context.Context) (listing, error) {
			resources, err := kernel.Resources(ctx, only)
			return listing{resources, err}, nil
		})
		current.err = cmp.Or(err, got.err)
		current.index(got.resources, r.devices)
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
	if rank.KernelOnly && current.err != nil && len(current.byThread) == 0 {
		return nil, append(unobservedInKernel(current.err), unobservedWithoutProbe(tablesErr))
	}
	current.merge(rank, current.resourcesOf(pid))
	if !usesVerbs(&rank.Verbs) && tablesErr == nil {
		return rank, nil
	}
	for _, qp := range rank.QPs {
		r.own.Store(kernel.QPName{Device: qp.Device, Port: qp.Port, QPN: qp.QPN}, true)
	}
	r.readRings(ctx, pid, rank, full)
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
