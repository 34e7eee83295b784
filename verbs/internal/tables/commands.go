package tables

import (
	"context"
	"syscall"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

// Each command carries what was read of its object, and the probe refuses it with ESTALE if the
// object has moved on since.

// WakeCQ has the probe raise an event for the CQ.
func WakeCQ(ctx context.Context, segment *probe.Segment, id uint64, facts CQFacts) error {
	_, err := segment.Command(ctx, probe.Verbs, actionWakeCQ, [3]uint64{id, facts.steps})
	return err
}

// AckEvents has the probe ack the events that a destroying call waits for, and returns how many.
func AckEvents(ctx context.Context, segment *probe.Segment, call inspect.VerbsCall) (int, error) {
	for kind, name := range objectKinds {
		if name == call.Destroys {
			return segment.Command(ctx, probe.Verbs, actionAckEvents, [3]uint64{uint64(kind), call.Object, uint64(call.Thread)})
		}
	}
	return 0, syscall.ESTALE
}

// FlushQP has the probe move the QP to the error state.
func FlushQP(ctx context.Context, segment *probe.Segment, id uint64, facts QPFacts) error {
	_, err := segment.Command(ctx, probe.Verbs, actionFlushQP, [3]uint64{id, facts.sendTail, facts.recvTail})
	return err
}
