package inspect

import (
	"cmp"
	"strconv"
	"time"
)

// MPI is what the probe knows of a rank's use of MPI. All ranks in it are world ranks.
type MPI struct {
	Library  string // such as "Open MPI v4.1.4"
	Phase    Phase
	Multiple bool   // it has MPI_THREAD_MULTIPLE, so any thread may call
	Funneled bool   // it has FUNNELED or SERIALIZED, so no thread may call while another is in a call
	Callers  int    // how many threads have called MPI, at least
	Exited   bool   // it has called exit, or returned from main
	Calls    uint64 // calls that returned, failed polls aside
	// Completed counts finished communication: sends, receives, collectives and synchronisations.
	Completed uint64
	Requests  []Request // pending, in the order they were started
	Comms     []CommState
	Ledger    []Channel
	// Inexact says why Requests, Comms or Ledger may be incomplete. Nothing is proven from them then.
	Inexact string
	// Exception is the uncaught one that has ended a Python script.
	Exception *Exception
}

// Exception is an error that a program's language throws.
type Exception struct {
	Type, Message string
	Stack         StackID // where it was thrown; 0 if unknown
}

// Phase is where a rank is between MPI_Init and MPI_Finalize.
type Phase string

// The phases. From Finalizing on, a rank can start no more communication.
const (
	NotStarted   Phase = "not-started"
	Initializing Phase = "initializing"
	Initialized  Phase = "initialized"
	Finalizing   Phase = "finalizing"
	Finalized    Phase = "finalized"
)

// Call is the MPI call that a thread is in.
type Call struct {
	Name  string
	Site  Frame // where the program made it
	Since Stamp
	Waits WaitMode
	// Indirect is set if a library made the call, and Site is where the program called that.
	Indirect bool
	// Unknown counts the awaited requests that the probe did not see being started.
	Unknown int
}

// WaitMode says how a call depends on the requests that name its thread as Waiter.
type WaitMode string

// The ways in which a call waits.
const (
	WaitsForAll WaitMode = "all"
	WaitsForAny WaitMode = "any"
	// Polls is a run of Test or Iprobe calls that found nothing. The thread may be between two of
	// them, or may have moved on: ThreadTrend.PollRate tells.
	Polls WaitMode = "polls"
	// Unmodelled is a call whose needs the probe does not know.
	Unmodelled WaitMode = "unmodelled"
)

// Op is the kind of a Request.
type Op string

// The kinds of Request.
const (
	Send       Op = "send"
	Recv       Op = "recv"
	Probe      Op = "probe"
	Collective Op = "collective"
	// Transfer is a message that has been matched, as for MPI_Mrecv.
	Transfer Op = "transfer"
	// WindowStart is an access epoch's need for the peer's MPI_Win_post.
	WindowStart Op = "win-start"
	// WindowWait is an exposure epoch's need for the peer's MPI_Win_complete.
	WindowWait Op = "win-wait"
	// WindowLock is a passive-target lock on the peer, or on every member if that is AnyRank.
	WindowLock Op = "win-lock"
	// WindowAccess is the latest one-sided access to the peer, while a flush or an unlock completes it.
	WindowAccess Op = "win-access"
)

// Special values of a peer, root or tag.
const (
	AnyRank     = -1 // MPI_ANY_SOURCE
	NoRank      = -2 // MPI_PROC_NULL, or the root of a collective that has none
	OutsideRank = -3 // not in MPI_COMM_WORLD, or not known
	AnyTag      = -1
)

// Request is an operation that was started and has not been seen to complete. A blocking call is
// one too, for as long as it lasts.
type Request struct {
	Op     Op
	Call   string // the call that started it
	Site   Frame
	Stack  StackID // from which it was started, if a library did that
	Since  Stamp
	Comm   CommID // 0 if the communicator is unknown
	Peer   int    // for a collective, the root
	Tag    int
	Bytes  int64
	Waiter int // the thread that waits for it or polls it, or 0
	// Ordinal is a collective's number on its communicator, or a send's in its Tally, from 1.
	Ordinal uint64

	Synchronous bool // a send that cannot complete before it is matched
	Buffered    bool // a send that needs no receiver to complete
	Cancelled   bool
	Exclusive   bool // of a lock
	Granted     bool // the call that asked for the lock has returned, or MPI_Mprobe has taken the message
	// Several marks a loop's probes for several messages in turn. Peer and Tag are "any" where those differ.
	Several bool
}

// CommID names a communicator, window or file, and is the same on all its members.
type CommID uint64

// Comm is a communicator, or a window or file, which has its own order of collectives.
type Comm struct {
	Kind   CommKind
	Name   string // given by the program, if at all
	Origin string // the call that made it
	Site   Frame
	Serial int // from 1, if that place has made several of that name with the same members
	// Members are its world ranks. An intercommunicator has both groups here.
	Members RankSet
	// Side is one of an intercommunicator's two groups: the one with the lowest world rank.
	Side RankSet
	// Foreign is set if its identity or members are uncertain, as after spawn, connect or join.
	Foreign bool
}

// CommKind tells communicators, windows and files apart.
type CommKind string

// The kinds of Comm.
const (
	Intracomm CommKind = "communicator"
	Intercomm CommKind = "intercommunicator"
	Window    CommKind = "window"
	File      CommKind = "file"
)

// CommName is what to call a communicator in a sentence. No two have the same.
func (s *Snapshot) CommName(id CommID) string {
	comm, known := s.Comms[id]
	made := comm.Origin
	if comm.Site.Place() != "" {
		made += " at " + comm.Site.Place()
	}
	members := comm.Members.Phrase()
	if comm.Foreign {
		members = "members unknown"
	}
	if comm.Serial > 0 {
		members = "no. " + strconv.Itoa(comm.Serial) + ", " + members
	}
	switch {
	case !known:
		return "an unknown communicator"
	case comm.Name == "":
		return "the " + string(comm.Kind) + " from " + made + " (" + members + ")"
	case comm.Name == "MPI_COMM_WORLD" || comm.Site == Frame{} && comm.Serial == 0 && len(comm.Members) == 0:
		return comm.Name
	case comm.Kind == File:
		comm.Name = "the file " + comm.Name
	}
	if comm.Site == (Frame{}) || comm.Name == "MPI_COMM_SELF" {
		return comm.Name + " (" + members + ")"
	}
	return comm.Name + " (" + made + ", " + members + ")"
}

// CommState is one rank's place in the order of a communicator's collectives.
type CommState struct {
	ID      CommID
	Entered uint64           // how many collectives it has started
	Recent  []CollectiveCall // the latest, oldest first; the last is number Entered
	Freed   bool
	// Callers has all its collectives by where they were called from, in the order of their first. It is
	// nil while the rank is on the move, and where the probe could not count them all.
	Callers []Caller
}

// Caller is the collectives that a rank has made on a communicator from one calling context.
type Caller struct {
	Call        string
	Stack       StackID
	Count       uint64
	First, Last uint64 // their numbers on the communicator
}

// CollectiveCall is one collective as one rank called it.
type CollectiveCall struct {
	Call  string
	Root  int
	Bytes int64 // -1 where ranks may rightly differ
	Site  Frame
	Stack StackID       // from which it was called
	After time.Duration // since the one before it in Recent, to a tenth of a second
}

// Channel is one rank's half of the ledger for one peer on one communicator. The sender's Sent less
// the receiver's Received is what is still under way, however long ago it was sent.
type Channel struct {
	Comm     CommID
	Peer     int
	Sent     []Tally
	Received []Tally
}

// Compare gives the order of a ledger: by communicator, then by peer.
func (c Channel) Compare(other Channel) int {
	return cmp.Or(cmp.Compare(c.Comm, other.Comm), c.Peer-other.Peer)
}

// Tally sums the messages whose tags fall in one bucket. Its size stays the same however many tags a
// program uses, and a difference of two tallies still gives back the tags of a few messages.
type Tally struct {
	Bucket  int
	Count   uint64
	Sum     uint64  // of the tags
	Squares uint64  // of the tags, modulo 2⁶⁴
	Site    Frame   // of the latest send
	Stack   StackID // of that send, if a library made it
	// Where the bucket's sends came from several sites: the tag of the latest, and the last send from the site before.
	Tag     int
	Earlier TalliedSend
}

// TalliedSend is one of the sends that a Tally counts.
type TalliedSend struct {
	Tag   int
	Site  Frame
	Stack StackID
}

// TagBucket is the bucket of a tag. The probe computes the same.
func TagBucket(tag int) int { return int(uint32(tag) * 0x9E3779B1 >> 28) }

// PeerName is what to call a peer or root in a table.
func PeerName(peer int) string {
	switch peer {
	case AnyRank:
		return "any"
	case NoRank:
		return "none"
	case OutsideRank:
		return "unknown"
	}
	return strconv.Itoa(peer)
}

// TagName is what to call a tag in a table.
func TagName(tag int) string {
	if tag == AnyTag {
		return "any"
	}
	return strconv.Itoa(tag)
}
