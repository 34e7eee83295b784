package verbs

import (
	"context"
	"slices"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/kernel"
	"mpistuck/verbs/internal/tables"
)

// peekCQs adds what waits in each CQ and on its channel, where that can be seen.
func (r *Reader) peekCQs(ctx context.Context, pid int, rank *tables.Rank) {
	if len(rank.CQFacts) == 0 {
		return
	}
	mayRead := r.peek && !mayHoldMemory(rank)
	cqs, facts := slices.Clone(rank.CQs), rank.CQFacts
	seen, err := bounded(ctx, r, processRead{"CQs", pid}, func(context.Context) ([]inspect.CQ, error) {
		for i, known := range facts {
			r.peekCQ(pid, &cqs[i], known.Address, mayRead && known.Peekable)
		}
		return cqs, nil
	})
	if err == nil {
		rank.CQs = seen
	}
}

// mayHoldMemory reports whether a registration may be stuck in the kernel, with the lock that reading memory needs.
func mayHoldMemory(rank *tables.Rank) bool {
	return slices.ContainsFunc(rank.Memory.InFlight, func(call inspect.Registration) bool { return !call.Held })
}

// The CQ is read before its channel, so that a completion which is seen has had time to raise its event.
func (r *Reader) peekCQ(pid int, cq *inspect.CQ, address uint64, mayRead bool) {
	if mayRead && r.devices.IsSoftRoCE(cq.Device) {
		if waiting, known := kernel.SoftRoCEWaiting(pid, address, cq.Size); known {
			cq.Waiting = &waiting
		}
	}
	if cq.HasChannel {
		cq.CannotWake = cq.FromRing || !r.devices.HasRC(cq.Device)
		if queued, known := kernel.EventQueued(pid, cq.Channel); known {
			cq.EventQueued = &queued
		}
	}
}
