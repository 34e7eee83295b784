// Package history turns the events in the probe's ring into the operations of a recording.
package history

import (
	"maps"
	"slices"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/library/mpi"
	"mpistuck/verbs"
)

const (
	// leastLease is how long a rank goes on writing events after its recorder has died.
	leastLease = 30 * time.Second
	// mostOperations bounds what one node adds to one Snapshot, and mostPerRank what is read for it.
	mostOperations = 1 << 16
	mostPerRank    = 1 << 15
)

// wallClock is read once, so that all events of a node are on one clock that never steps.
var wallClock = sync.OnceValue(probe.WallClock)

// Reader follows one rank's events. The zero value is ready.
type Reader struct {
	ring    *probe.Ring // nil unless it is on
	renewed time.Time
	broken  bool // events were lost after the last one that was read
}

// Read returns the rank's operations since the call before, and says whether more are wanted. It
// adds the stacks that they refer to.
func (r *Reader) Read(segment *probe.Segment, rank int, record bool, locate mpi.Locate, stacks map[inspect.StackID]inspect.Stack) (history inspect.History) {
	if r.ring == nil && record && segment != nil {
		ring, err := segment.Ring()
		if err != nil {
			return history // the rank has made no MPI call or QP yet
		}
		*r = Reader{ring: ring}
	}
	if r.ring == nil {
		return history
	}
	lapsed := record && !r.renew()
	if lapsed {
		history.Log = []inspect.LogEntry{{Time: time.Now(), Text: "events are missing before this, since the samples were too far apart"}}
	}
	if events, err := r.ring.Read(); err == nil && (len(events.List) > 0 || events.Lost > 0) {
		excess, calls := max(0, len(events.List)-mostPerRank), mpi.ReadEvents(segment, locate)
		history.Operations, history.Lost = operations(calls, rank, events.List[excess:]), events.Lost+uint64(excess)
		maps.Copy(stacks, calls.Stacks())
	}
	if r.broken = r.broken || history.Lost > 0; r.broken && len(history.Operations) > 0 {
		history.Operations[0].AfterLoss, r.broken = true, false
	}
	r.broken = r.broken || lapsed
	if !record {
		r.Close()
	}
	return history
}

// renew reports whether the lease has been unbroken.
func (r *Reader) renew() bool {
	first, term := r.renewed.IsZero(), leastLease
	if !first {
		term = max(term, 3*time.Since(r.renewed))
	}
	r.renewed = time.Now()
	return r.ring.Renew(term) || first
}

// Close tells the rank to write no more.
func (r *Reader) Close() {
	if r.ring != nil {
		r.ring.Close()
		r.ring = nil
	}
}

var queues = [4]inspect.Queue{probe.Sends: inspect.SendQueue, probe.Recvs: inspect.ReceiveQueue, probe.SharedRecvs: inspect.SharedReceiveQueue}

func operations(calls *mpi.Events, rank int, events []probe.Event) []inspect.Operation {
	if len(events) == 0 {
		return nil
	}
	operations := make([]inspect.Operation, len(events))
	for i, e := range events {
		o := inspect.Operation{Rank: rank, Time: wallClock().Add(time.Duration(e.Nanoseconds)), Object: uint64(e.Object)}
		if e.Kind == probe.CallBegins || e.Kind == probe.CallEnds {
			o.Layer, o.Ends = inspect.MPILayer, e.Kind == probe.CallEnds
			o.Name, o.Stack = calls.Call(e)
		} else {
			o.Layer, o.Name, o.Ends = inspect.RDMALayer, requestName(e), e.Kind != probe.Posted
			o.Queue, o.Serial, o.Failed = queues[e.Queue], e.Serial, e.Kind == probe.Failed
		}
		operations[i] = o
	}
	return operations
}

func requestName(e probe.Event) string {
	switch sends := e.Queue == probe.Sends; {
	case e.Kind == probe.Failed:
		return "failed completion"
	case e.Kind == probe.Posted && sends:
		return verbs.OpcodeName(uint32(e.Name))
	case e.Kind == probe.Posted:
		return "receive"
	case sends:
		return "send completion"
	}
	return "receive completion"
}

// Merge joins the ranks' histories. If there is too much, the busiest ranks lose their
// oldest operations.
func Merge(histories []inspect.History) (all inspect.History) {
	slices.SortStableFunc(histories, func(a, b inspect.History) int { return len(a.Operations) - len(b.Operations) })
	for i, h := range histories {
		share := (mostOperations - len(all.Operations)) / (len(histories) - i)
		excess := max(0, len(h.Operations)-share)
		kept := h.Operations[excess:]
		if excess > 0 && len(kept) > 0 {
			kept[0].AfterLoss = true
		}
		all.Operations = append(all.Operations, kept...)
		all.Lost += h.Lost + uint64(excess)
		if all.Log == nil {
			all.Log = h.Log
		}
	}
	slices.SortStableFunc(all.Operations, func(a, b inspect.Operation) int { return a.Time.Compare(b.Time) })
	return all
}
