package inspect

import "time"

// Process is what can be read of any rank from outside, beyond its threads. None of it changes
// while the rank is stuck.
type Process struct {
	Library     string    // such as "Open MPI 4.1.4", or empty if the version is unknown
	LibraryPath string    // of the MPI library
	Settings    []Setting // sorted by name; nil if they were not read
	Files       []BlockedFile
	// Began is when the process started, on its node's clock. Built has the program and libraries that
	// give its stacks their source lines. A source file that is newer may not be the code that runs.
	Began time.Time
	Built []BuiltFile
	// Signals are those that it handles, and that may come with no other rank's doing.
	Signals []ExpectedSignal
	// Pipes are those that a progress engine sleeps on.
	Pipes []Pipe
	// GIL is the thread that holds Python's global lock, or 0.
	GIL int
	// Transferred counts the bytes that it has read and written. It is 0 while the rank waits in MPI for another.
	Transferred uint64
	// These are read for the threads that stand still. GPUs are the devices that it has open.
	Links      []Link
	Neighbours []Neighbour
	Runtimes   []Runtime
	GPUs       []string

	// These are costly, so only some ranks have them. Each is nil on the others.
	Sockets   *Sockets
	Variables []FrameVariables
	Python    []PythonThread
	Sources   []SourceExcerpt

	// The rest stands in for the probe, and is empty on a rank that has it.
	Calls []SeenCall
	// Unexpected are the messages that have arrived, and that no receive has asked for. They were
	// looked for only if QueuesRead is set.
	Unexpected []Message
	QueuesRead bool
	// Advances counts the samples which found that it had completed communication since the one before.
	Advances uint64
}

// SourceExcerpt is the lines around a rank's places in a file that its container has, and its host has not.
type SourceExcerpt struct {
	Path     string
	Modified time.Time
	Lines    map[int]string // by number
}

// Setting is an environment variable that tunes MPI or its transport, as the rank was started with it.
type Setting struct{ Name, Value string }

// BuiltFile is a program or library as a rank has it mapped, though its path may now lead to another.
type BuiltFile struct {
	Path     string
	Modified time.Time
}

// BlockedFile is a file that a thread is blocked on.
type BlockedFile struct {
	TID        int
	Path       string
	Mount      string // where its filesystem is mounted
	Filesystem string // its type, such as nfs4 or lustre
	Source     string // its device or server
}

// ExpectedSignal is a signal that the program has a handler for, with what may raise it.
type ExpectedSignal struct {
	Name   string // such as SIGALRM
	Source string // such as "an armed timer"
}

// Pipe says who else has a pipe open.
type Pipe struct {
	FD int
	// Private means that the rank holds both ends, and no other process holds either.
	Private bool
	Holders []int // the other processes that were found to hold it
}

// Sockets is a rank's TCP connections, those with queued bytes first.
type Sockets struct {
	List    []Socket
	Omitted int
}

// Socket is one TCP socket.
type Socket struct {
	FD            int
	Local, Remote string
	State         string // such as ESTABLISHED
	Unsent        uint64 // bytes that the peer has not acknowledged
	Unread        uint64 // bytes that the rank has not read, or connections that it has not accepted
	// Retries counts the retransmissions, or the probes of a full window, that have had no answer.
	Retries int
}

// FrameVariables is the arguments and simple local variables of one of the program's frames.
type FrameVariables struct {
	TID       int
	Frame     Frame
	Variables []Variable
}

// Variable is a value that debug information describes.
type Variable struct {
	Name, Type string
	Value      string // empty if the compiler kept it nowhere that can be read
	Argument   bool
	// Address marks a pointer. Pointers differ between any two processes, which tells nothing.
	Address bool
}

// PythonThread is the Python stack of a thread, innermost frame first. Its Stack has the same frames.
type PythonThread struct {
	TID    int
	Frames []Frame
}

// SeenCall is an MPI call that can wait, in which samples found a thread of a rank without the probe.
type SeenCall struct {
	TID int
	// Call has no age. A loop that polls keeps its Call while the thread is between two polls.
	Call Call
	// Awaits is what it waits for, as far as its arguments and the library's queues tell.
	Awaits []Awaited
}

// Awaited is an operation that a SeenCall waits for.
type Awaited struct {
	Request
	Matched bool // a receive whose message has begun to arrive
	// Partners are the ranks from which the algorithm of a collective now needs something.
	Partners RankSet
}

// Message is the envelope of some messages that wait at their receiver.
type Message struct {
	Comm  CommID
	From  int
	Tag   int
	Count int
	// Awaited is set where the send is known not to complete until the message is received.
	Awaited bool
}

// SeenCall returns the call that samples found a thread in, or nil.
func (r *Rank) SeenCall(tid int) *SeenCall {
	if r.Process != nil {
		for i := range r.Process.Calls {
			if r.Process.Calls[i].TID == tid {
				return &r.Process.Calls[i]
			}
		}
	}
	return nil
}

// FromOutside reports whether Rank.MPI was read from the MPI library's own memory. It then holds
// only the phase and the pending sends and receives: no counts, ages, sites, collectives or ledger.
func (r *Rank) FromOutside() bool { return r.Process != nil && r.Process.QueuesRead }
