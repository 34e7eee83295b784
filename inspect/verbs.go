package inspect

// Verbs is a rank's RDMA state.
//
// Each object has an ID, which is unique among those of its kind in the rank and is what Evidence
// and Remedy name. With the probe, IDs count from 1 in the order of creation. Objects that only the
// kernel lists are numbered after those, afresh in each round.
type Verbs struct {
	// Completions counts the successful work completions that the rank has polled. It is a sign of
	// progress.
	Completions uint64
	// KernelOnly means that the rank has no probe, so only what the kernel lists is known: no work
	// requests, arm state, addresses, calls or events.
	KernelOnly bool
	// Full means that no list was cut down to a summary.
	Full bool

	QPs    []QP
	SRQs   []SRQ
	CQs    []CQ
	CMIDs  []CMID
	Events []Event     // taken and not acked
	Calls  []VerbsCall // the calls that can block, and that a thread is in now
	Memory Memory

	// Omitted counts the objects that a summary left out. Those in trouble are kept first.
	Omitted ObjectCounts
	// Untracked counts the objects for which the probe's tables had no room.
	Untracked ObjectCounts
}

// ObjectCounts is a number for each kind of object.
type ObjectCounts struct {
	QPs, SRQs, CQs, MRs, CMIDs, Events int
}

// ObjectKind names a kind of verbs object.
type ObjectKind string

// The kinds of object.
const (
	QPObject   ObjectKind = "QP"
	SRQObject  ObjectKind = "SRQ"
	CQObject   ObjectKind = "CQ"
	CMIDObject ObjectKind = "CM id"
)

// QP is a queue pair.
type QP struct {
	ID      uint64
	Device  string
	Port    int
	QPN     uint32
	Type    string // RC, UC, UD, DCI, DCT, raw packet, XRC send, XRC receive or driver
	State   string // RESET, INIT, RTR, RTS, SQD, SQE or ERR; the kernel's word where it gives one
	Site    Frame
	Created Stamp

	// Local and Peer are the two ends' addresses: a GID, or "lid 7". With the QP numbers they match
	// a QP to its peer. Peer and PeerQPN are unset on a QP that is not connected.
	Local, Peer string
	PeerQPN     uint32
	// The packet sequence numbers, if the kernel gave them: the next to be sent, and the next
	// expected. A sender whose SendPSN stays ahead of its peer's RecvPSN is being refused or lost.
	HasPSNs          bool
	SendPSN, RecvPSN uint32
	// RNRRetry is how often a send is retried when the peer has no receive posted; 7 is for ever.
	RNRRetry int
	Retries  int // after a time-out
	Timeout  int // 4.096 µs times 2 to this power; 0 is none

	SendCQ, RecvCQ uint64 // CQ ids, or 0
	SRQ            uint64 // where its receives come from, or 0
	Sends, Recvs   WorkQueue
	// Failure is its first completion with an error. Later ones are mostly flushes.
	Failure *FailedCompletion
	// Unobserved says why its traffic cannot be seen. Sends and Recvs then mean nothing.
	Unobserved string
	// FromRing means that it was read from the adapter's rings. A request is then outstanding until the
	// adapter completes it, and its age runs from when it was first seen. Its WRID is its place in the
	// ring, which like Posted counts modulo 65,536. Receives are only counted.
	FromRing bool
}

// SRQ is a receive queue that QPs share.
type SRQ struct {
	ID         uint64
	Device     string
	Site       Frame
	Recvs      WorkQueue
	Unobserved string // as for a QP
	FromRing   bool
}

// WorkQueue is the send or receive side of a QP, or an SRQ.
type WorkQueue struct {
	Capacity int
	Posted   uint64
	// Outstanding counts the requests whose completion the program has not polled. That is no sign
	// of trouble: receives are posted ahead, and an unsignalled send stays until a later one is polled.
	Outstanding int
	Signalled   int           // of the outstanding ones in Requests or left out of it by a summary
	Requests    []WorkRequest // oldest first; a summary has only the oldest few
	// Unrecorded counts the outstanding requests of which the probe kept no detail.
	Unrecorded int
	Refused    uint64 // posts that failed
	LastPost   Stamp  // of the newest outstanding request
}

// WorkRequest is a request that was posted.
type WorkRequest struct {
	WRID      uint64 // the program's own; it may repeat
	Opcode    string // such as "send", "RDMA write" or "receive"
	Bytes     uint64
	Local     uint64 // the address of its first buffer
	Remote    uint64 // for RDMA and atomic requests
	Signalled bool
	Posted    Stamp
	// Peer and PeerQPN are where it goes, on a UD or DC QP that was read from its ring.
	Peer    string
	PeerQPN uint32
}

// FailedCompletion is a work completion with an error.
type FailedCompletion struct {
	Status      string // such as "transport retries exceeded"
	Meaning     string // what that usually comes from
	Flushed     bool   // it only echoes an earlier error, or a deliberate move to ERR
	VendorError uint32
	Syndrome    uint8 // mlx5's code for the status, if it was read from a ring
	QPN         uint32
	WRID        uint64
	At          Stamp
	To          Endpoint // where the request went, on a UD or DC QP that was read from its ring
}

// CQ is a completion queue.
type CQ struct {
	ID     uint64
	Device string
	Size   int
	Site   Frame
	// HasChannel says whether it can raise events, and Channel is the descriptor that they come on.
	HasChannel bool
	Channel    int

	Armed         bool // since the last event was taken
	SolicitedOnly bool
	Arms          uint64
	EventsTaken   uint64
	EventsAcked   uint64
	// Recent is the last few operations, oldest first. A run of polls is one entry.
	Recent []CQOperation
	// Undrained means that the latest poll got all that it asked for, and so may have left more.
	Undrained bool
	// Waiting counts the completions that lie in it unpolled. It is nil where that cannot be seen
	// without consuming them, as on most devices.
	Waiting *int
	// FromRing means that it was read from the adapter's ring. Armed, Waiting and Completions are then
	// inferred, Errors counts those still in the ring, and no calls are known.
	FromRing bool
	// WaitingSince is when the completions that wait in such a ring were first seen.
	WaitingSince Stamp
	// CannotWake means that wake-cq is not known to work on it.
	CannotWake bool
	// EventQueued says that its channel holds an event that nobody has taken. It is nil if unknown.
	EventQueued *bool
	Sleepers    []int // the threads in ibv_get_cq_event on its channel

	Completions uint64 // the successful ones
	Errors      uint64
	Failures    []FailedCompletion // the first, and the latest few
	// Unobserved says why its polls and arms cannot be seen. Only the event counts hold then.
	Unobserved string
}

// CQOperation is something that a thread did to a CQ.
type CQOperation struct {
	Kind   CQOperationKind
	At     Stamp
	Thread int
	Site   Frame
}

// CQOperationKind is one of the steps of an event loop.
type CQOperationKind string

// The kinds of CQOperation.
const (
	CQPoll  CQOperationKind = "poll"
	CQArm   CQOperationKind = "arm"
	CQEvent CQOperationKind = "event"
)

// ArmedAfterLastPoll reports whether the CQ is armed and has not been polled since. A completion
// that came before that arm raises no event.
func (c *CQ) ArmedAfterLastPoll() bool {
	return c.Armed && len(c.Recent) > 0 && c.Recent[len(c.Recent)-1].Kind == CQArm
}

// MayMissCompletion reports whether the CQ can hold a completion for which no event will come. That
// is seen where Waiting is known, and is otherwise judged from the order of the calls.
func (c *CQ) MayMissCompletion() bool {
	switch {
	case !c.HasChannel || c.FromRing || c.Unobserved != "" || c.EventQueued != nil && *c.EventQueued:
		return false
	case c.Waiting != nil:
		return *c.Waiting > 0
	}
	return !c.Armed || c.ArmedAfterLastPoll() || c.Undrained
}

// CMID is an rdma_cm id.
type CMID struct {
	ID     uint64
	Device string // empty until it is bound to one
	// State is such as "listening", "connected" or "disconnected".
	State       string
	Local, Peer string // address and port
	QPN         uint32 // 0 without a QP
	Site        Frame
	Created     Stamp
	LastEvent   string // such as "ESTABLISHED"
	Unacked     int    // the events that rdma_destroy_id would wait for
	Destroying  bool
}

// Event is an event that the program took and has not acked. Destroying its object waits for that.
type Event struct {
	Source EventSource
	Name   string // such as "DISCONNECTED" or "last WQE reached"
	// On and Object are what it blocks. For a CONNECT_REQUEST that is the listener.
	On     ObjectKind
	Object uint64
	Count  uint64 // 1, except that a CQ's completion events are one entry, with the latest's details
	Thread int
	Site   Frame
	Taken  Stamp
}

// EventSource says which call an event came from.
type EventSource string

// The sources of events.
const (
	CMEvent         EventSource = "CM"
	CompletionEvent EventSource = "completion"
	AsyncEvent      EventSource = "async"
)

// VerbsCall is a call that waits for an event, or for the acks that destroying an object needs.
type VerbsCall struct {
	Name   string // such as ibv_get_cq_event or rdma_destroy_id
	Thread int
	Site   Frame
	Since  Stamp
	// Destroys and Object are set for a call that destroys. The remedy ack-events names its Thread.
	Destroys ObjectKind
	Object   uint64
}

// Blockers returns the un-acked events that a call which destroys an object waits for.
func (v *Verbs) Blockers(call VerbsCall) []Event {
	var events []Event
	for _, event := range v.Events {
		if call.Destroys != "" && event.On == call.Destroys && event.Object == call.Object {
			events = append(events, event)
		}
	}
	return events
}
