// Package inspect defines the Snapshot, which is all that is known of a job at one moment.
// Live, remote and recorded jobs give the same type. The package knows nothing of processes or
// terminals.
//
// Every string in a Snapshot comes from the job and may hold any bytes. Views clean it.
package inspect

import (
	"iter"
	"slices"
	"time"
)

// Snapshot is one round of observation of every rank that could be reached.
type Snapshot struct {
	Job  Job
	Time time.Time
	// Watched is how long the job has been observed. It is 0 in a first sample.
	Watched     time.Duration
	Ranks       []Rank // sorted by number
	Nodes       []Node
	Stacks      map[StackID]Stack
	Comms       map[CommID]Comm
	Unreachable []Unreachable
	History     History
	Claimed     bool // the user has said whose some frames are
}

// Job identifies a set of ranks that were launched together.
type Job struct {
	ID       string
	Program  string
	User     string
	Launcher string
	PID      int // the launcher's, where it runs on the machine of the observer
	Size     int
	Ended    bool // no rank is alive; the Snapshot holds their last state
}

// Node is what the ranks of one host share.
type Node struct {
	Host       string
	Ports      []Port
	Interfaces []Interface
	// Launcher is the launcher and then its neighbours, for as long as it has started no rank.
	Launcher []Neighbour
}

// Unreachable is a host, or some of its ranks, that did not answer.
type Unreachable struct {
	Host  string
	Ranks RankSet
	Why   string
}

// Stamp is a moment, in milliseconds on the monotonic clock of one node. It means something only
// beside Rank.Now, so the clocks of two nodes are never compared. Zero is "never".
type Stamp int64

// Rank is one process of the job. A nil layer was not observed, and Unobserved says why.
type Rank struct {
	Rank    int // in MPI_COMM_WORLD
	Host    string
	PID     int
	Started uint64 // in clock ticks since boot; with PID it identifies the process
	Program string
	State   State
	Now     Stamp
	Probed  bool
	Held    bool // mpistuck keeps it from running

	Tracer    *Tracer    // set while another process has it stopped with ptrace
	Singleton *Singleton // set if it is not in the launcher's world; Rank is then the launcher's number
	World     World      // zero unless the job has several

	Threads    []Thread // the main thread first
	MPI        *MPI
	Verbs      *Verbs
	Process    *Process
	Profile    *Profile
	Unobserved []Unobserved
	Trend      Trend
}

// Unobserved names something that could not be seen, which differs from its being empty.
type Unobserved struct {
	What string
	Why  string
	Fix  string
}

// Age is how long before this sample the moment was.
func (r *Rank) Age(moment Stamp) time.Duration {
	if moment <= 0 || moment > r.Now {
		return 0
	}
	return time.Duration(r.Now-moment) * time.Millisecond
}

// Rank returns the rank with that number, or nil if it was not seen.
func (s *Snapshot) Rank(number int) *Rank {
	if number >= 0 && number < len(s.Ranks) && s.Ranks[number].Rank == number {
		return &s.Ranks[number]
	}
	i, found := slices.BinarySearchFunc(s.Ranks, number, func(r Rank, n int) int { return r.Rank - n })
	if !found {
		return nil
	}
	return &s.Ranks[i]
}

// Unseen returns the ranks of the job that the Snapshot does not hold.
func (s *Snapshot) Unseen() RankSet {
	var seen RankSet
	for i := range s.Ranks {
		seen = seen.extend(Span{s.Ranks[i].Rank, s.Ranks[i].Rank})
	}
	if s.Job.Size <= 0 {
		return nil
	}
	return RankSet{{0, s.Job.Size - 1}}.Without(seen)
}

// AddComm merges one member's description of a communicator into the others'. Names are local to a
// rank, so the first one given stands.
func (s *Snapshot) AddComm(id CommID, comm Comm) {
	if known, seen := s.Comms[id]; !seen || known.Name == "" && comm.Name != "" {
		s.Comms[id] = comm
	}
}

// StacksInUse yields the id of every stack that something in the Snapshot refers to, some of them often.
func (s *Snapshot) StacksInUse() iter.Seq[StackID] {
	return func(yield func(StackID) bool) {
		more := true
		use := func(id StackID) { more = more && (id == 0 || yield(id)) }
		for i := range s.Ranks {
			for j := range s.Ranks[i].Threads {
				use(s.Ranks[i].Threads[j].Stack)
			}
			s.Ranks[i].MPI.eachStack(use)
			for j := 0; s.Ranks[i].Profile != nil && j < len(s.Ranks[i].Profile.Places); j++ {
				use(s.Ranks[i].Profile.Places[j].Stack)
			}
			for j := 0; s.Ranks[i].Process != nil && j < len(s.Ranks[i].Process.Neighbours); j++ {
				use(s.Ranks[i].Process.Neighbours[j].Thread.Stack)
			}
		}
		for _, node := range s.Nodes {
			for i := range node.Launcher {
				use(node.Launcher[i].Thread.Stack)
			}
		}
		for i := range s.History.Operations {
			use(s.History.Operations[i].Stack)
		}
	}
}

func (m *MPI) eachStack(use func(StackID)) {
	if m == nil {
		return
	}
	if m.Exception != nil {
		use(m.Exception.Stack)
	}
	for i := range m.Requests {
		use(m.Requests[i].Stack)
	}
	for _, channel := range m.Ledger {
		for i := range channel.Sent {
			use(channel.Sent[i].Stack)
			use(channel.Sent[i].Earlier.Stack)
		}
	}
	for _, comm := range m.Comms {
		for i := range comm.Recent {
			use(comm.Recent[i].Stack)
		}
		for _, caller := range comm.Callers {
			use(caller.Stack)
		}
	}
}
