// Package queues is what any MPI library's own memory shows of a rank, whichever reader found it.
package queues

import (
	"fmt"
	"hash/fnv"
	"slices"

	"mpistuck/inspect"
)

// State is one reading of a rank's library.
type State struct {
	Phase     inspect.Phase
	WorldSize int // as the library has it, or 0
	// NoQueues says why the rest is missing, although communicators can be looked up.
	NoQueues   error
	Requests   []Request // receives before sends
	Unexpected []Message
	Omitted    int    // unexpected messages that are not listed
	Partial    string // why some queues are missing, or did not make sense throughout
	Traffic    uint64 // changes when messages are exchanged
}

// Torn is a Partial.
const Torn = "they changed while they were read, or have a form that is not known"

// Library is a State, with the meaning of the program's handles.
type Library interface {
	Queues() *State
	// Communicator returns the one with a handle of C's or of Fortran's, or nil.
	Communicator(handle uint64, fortran bool) *Communicator
	// Pending returns the one of the Requests, or a further one, that is element i of an array of C handles.
	// It is nil for one that is complete or null, and known is false if it cannot be told.
	Pending(array uint64, i int) (q *Request, known bool)
}

// Request is a pending send, receive, blocking probe or non-blocking collective. Its Peer is OutsideRank
// where that cannot be seen, and its Tag then means nothing.
type Request struct {
	inspect.Request
	On       *Communicator // may be nil if the peer is unknown
	Address  uint64
	Sequence uint64 // tells it from others that had the same address
	Matched  bool   // of a receive
	Internal bool   // the library uses it to carry out a collective
	// Sync is where on its stack a thread that waits for several requests keeps its count, or 0.
	Sync uint64
}

// Unaddressed returns a request of which only the operation is known, and perhaps the communicator.
func Unaddressed(op inspect.Op, on *Communicator, address uint64) Request {
	q := Request{Request: inspect.Request{Op: op, Call: Names[op], Peer: inspect.OutsideRank, Tag: inspect.AnyTag}, On: on, Address: address}
	if op == inspect.Collective {
		q.Peer = inspect.NoRank
	}
	if on != nil {
		q.Comm = on.ID
	}
	return q
}

// Names stand for the calls that started requests, which cannot be seen.
var Names = map[inspect.Op]string{inspect.Send: "a send", inspect.Recv: "a receive", inspect.Probe: "a probe", inspect.Collective: "a non-blocking collective"}

// Message is some of the program's unexpected messages, with one envelope.
type Message struct {
	On               *Communicator
	From, Tag, Count int
	Awaited          bool // its send cannot complete until it is received
}

// mostEnvelopes bounds the list of unexpected messages, of which a flooded rank has millions.
const mostEnvelopes = 64

// AddMessage counts one more that is unexpected.
func (s *State) AddMessage(on *Communicator, from, tag int, awaited bool) {
	switch at := slices.IndexFunc(s.Unexpected, func(m Message) bool { return m.On == on && m.From == from && m.Tag == tag }); {
	case at >= 0:
		s.Unexpected[at].Count++
		s.Unexpected[at].Awaited = s.Unexpected[at].Awaited || awaited
	case len(s.Unexpected) < mostEnvelopes:
		s.Unexpected = append(s.Unexpected, Message{on, from, tag, 1, awaited})
	default:
		s.Omitted++
	}
}

// Communicator is one of a rank's communicators.
type Communicator struct {
	ID inspect.CommID
	inspect.Comm
	peers []int // by their rank in it; nil for MPI_COMM_WORLD
}

// WorldID is the id of MPI_COMM_WORLD on ranks without the probe.
const WorldID inspect.CommID = 1

// World returns MPI_COMM_WORLD, of any MPI.
func World(size int) *Communicator {
	return &Communicator{ID: WorldID, Comm: inspect.Comm{
		Kind: inspect.Intracomm, Name: "MPI_COMM_WORLD", Origin: "MPI_Init", Members: inspect.RankSet{{First: 0, Last: size - 1}},
	}}
}

// NewCommunicator takes the world ranks of its peers, and for an intercommunicator those of its own side.
// All members must give the same context.
func NewCommunicator(name, context string, peers, ownSide []int) *Communicator {
	c := &Communicator{Comm: inspect.Comm{Kind: inspect.Intracomm, Name: name, Origin: "an unseen call", Members: inspect.NewRankSet(peers...)}, peers: peers}
	if near, far := inspect.NewRankSet(ownSide...), c.Members; len(near) > 0 {
		if c.Kind, c.Members, c.Side = inspect.Intercomm, near.Union(far), far; near[0].First == c.Members[0].First {
			c.Side = near
		}
	}
	if c.Foreign = len(peers) == 0 || c.Members.Contains(inspect.OutsideRank); c.Foreign {
		c.Members = c.Members.Without(inspect.NewRankSet(inspect.OutsideRank))
	}
	id := fnv.New64a() // the parts of one split share a context
	_, _ = fmt.Fprint(id, context, c.Members)
	c.ID = inspect.CommID(id.Sum64() | 2)
	return c
}

// WorldRank translates a rank in the communicator, or in the far side of an intercommunicator.
func (c *Communicator) WorldRank(rank int) int {
	switch {
	case c.ID == WorldID && c.Members.Contains(rank):
		return rank
	case rank >= 0 && rank < len(c.peers):
		return c.peers[rank]
	}
	return inspect.OutsideRank
}
