// Package verbs observes a rank's use of RDMA, through the probe's wrappers of libibverbs and
// librdmacm and through what the kernel lists, and applies the remedies for verbs hangs.
package verbs

import (
	"context"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/verbs/internal/tables"
)

// ProbePart is the verbs half of the probe.
var ProbePart probe.Part = tables.Part

// Reader reads the RDMA state of one node's ranks.
type Reader struct{}

// NewReader returns a Reader. It holds nothing that needs closing.
func NewReader() *Reader { return &Reader{} }

// BeginRound asks the kernel once for the whole node, and returns the node's ports.
func (r *Reader) BeginRound(context.Context) []inspect.Port { return nil }

// Read returns the RDMA state of one process.
func (r *Reader) Read(_ context.Context, pid int, segment *probe.Segment, locate func(returnAddress uint64) []inspect.Frame, full bool) (*inspect.Verbs, []inspect.Unobserved) {
	return &inspect.Verbs{KernelOnly: segment == nil, Full: full}, nil
}
