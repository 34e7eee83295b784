package node

import (
	"slices"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/mpi"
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

// tape is the recording of one rank's events.
type tape struct {
	ring    *probe.Ring // nil unless it is on
	renewed time.Time
	broken  bool // events were lost after the last one that was read
}

// readHistory returns the rank's operations since the call before, and says whether more are wanted.
func (m *member) readHistory(record bool) (history inspect.History) {
	t := &m.tape
	if t.ring == nil && record && m.segment != nil {
		ring, err := m.segment.Ring()
		if err != nil {
			return history // the rank has made no MPI call or QP yet
		}
		*t = tape{ring: ring}
	}
	if t.ring == nil {
		return history
	}
	lapsed := record && !t.renew()
	if lapsed {
		history.Log = []inspect.LogEntry{{Time: time.Now(), Text: "events are missing before this, since the samples were too far apart"}}
	}
	if events, err := t.ring.Read(); err == nil {
		excess := max(0, len(events.List)-mostPerRank)
		history.Operations, history.Lost = m.operations(events.List[excess:]), events.Lost+uint64(excess)
	}
	if t.broken = t.broken || history.Lost > 0; t.broken && len(history.Operations) > 0 {
		history.Operations[0].AfterLoss, t.broken = true, false
	}
	t.broken = t.broken || lapsed
	if !record {
		m.stopHistory()
	}
	return history
}

// renew reports whether the lease has been unbroken.
func (t *tape) renew() bool {
	first, term := t.renewed.IsZero(), leastLease
	if !first {
		term = max(term, 3*time.Since(t.renewed))
	}
	t.renewed = time.Now()
	return t.ring.Renew(term) || first
}

func (m *member) stopHistory() {
	if m.tape.ring != nil {
		m.tape.ring.Close()
		m.tape.ring = nil
	}
}

var queues = [4]inspect.Queue{probe.Sends: inspect.SendQueue, probe.Recvs: inspect.ReceiveQueue, probe.SharedRecvs: inspect.SharedReceiveQueue}

func (m *member) operations(events []probe.Event) []inspect.Operation {
	if len(events) == 0 {
		return nil
	}
	callName := mpi.CallNames(m.segment)
	operations := make([]inspect.Operation, len(events))
	for i, e := range events {
		o := inspect.Operation{Rank: m.rank, Time: wallClock().Add(time.Duration(e.Nanoseconds)), Object: uint64(e.Object)}
		if e.Kind == probe.CallBegins || e.Kind == probe.CallEnds {
			o.Layer, o.Name, o.Ends = inspect.MPILayer, callName(e.Name), e.Kind == probe.CallEnds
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

// gatherHistory merges the ranks' histories. If there is too much, the busiest ranks lose their
// oldest operations.
func gatherHistory(readings []reading) (all inspect.History) {
	histories := make([]inspect.History, len(readings))
	for i := range readings {
		histories[i] = readings[i].history
	}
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
