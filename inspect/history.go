package inspect

import "time"

// History is what happened between the round before and this one.
type History struct {
	// Operations are gathered only while recording. They are in the order of their times.
	Operations []Operation
	Lost       uint64 // operations that the probe's ring dropped
	Log        []LogEntry

	// The rest is set only in a recording.

	// Source holds the lines around the culprits' calls, by file and line number. It is not nil in a
	// recording, whose paths mean nothing on the machine that reads it.
	Source map[string]map[int]string
	// SourceModified is when each of those files had last been changed.
	SourceModified map[string]time.Time
	// Carried are ranks that had long been waiting and had not changed. Their counters, rates and
	// innermost frames are those of a sample up to 30 s earlier.
	Carried RankSet
}

// Operation is the beginning or end of an MPI call or RDMA work request. A run of polls that find
// nothing is one call, which ends with the poll that finds something, or when another call begins.
type Operation struct {
	Rank   int
	Time   time.Time // on the observer's clock
	Layer  Layer     // MPILayer or RDMALayer
	Name   string    // such as "MPI_Send", "RDMA write" or "send completion"
	Ends   bool
	Stack  StackID // where an MPI call was made; often only its innermost frame
	Object uint64  // the thread, or the id of the QP or SRQ
	// AfterLoss marks a rank's first operation after some were lost, such as the ends of those under way.
	AfterLoss bool

	// The rest is for work requests.
	Queue Queue
	// Serial is a request's number in its queue, modulo SerialSpan. An end is that of all requests up
	// to its Serial, since one completion stands for the unsignalled sends before it.
	Serial uint32
	Failed bool
}

// SerialSpan is where Operation.Serial begins again from 0.
const SerialSpan = 1 << 24

// Queue is a kind of work queue.
type Queue string

// The kinds of Queue.
const (
	SendQueue          Queue = "send"
	ReceiveQueue       Queue = "receive"
	SharedReceiveQueue Queue = "shared receive"
)

// LogEntry is something that the user did to the job, with what came of it.
type LogEntry struct {
	Time time.Time
	Text string
}

// Timeline is a recorded job: its Snapshots in order, of which there is at least one.
type Timeline interface {
	Len() int
	// Time is quick, and reads no Snapshot.
	Time(i int) time.Time
	// At returns a Snapshot with its trends, as it was seen live. The caller must not change it.
	At(i int) (*Snapshot, error)
	// Stalled returns the first Snapshot after which the ranks that wait at the end made no
	// progress, or false if none waits.
	Stalled() (int, bool)
}
