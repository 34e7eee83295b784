package inspect

// Diagnosis is what a Snapshot says about whether and why the job is stuck.
type Diagnosis struct {
	Verdict  Verdict
	Findings []Finding // the root cause first
	Waits    []Wait    // the wait-for graph
	Waiting  RankSet   // the ranks that waited through the window
	Stages   []Stage   // of a job that stands still, the least advanced first; nil where nothing tells them apart
}

// Stage is the ranks at one place that have come equally far.
type Stage struct {
	Ranks RankSet
	Position
	// Collectives counts those on the whole job, and Messages those to a rank's busiest peer. They are -1 without the probe.
	Collectives, Messages int64
	// Iteration is the least value among them of the variable Counter, if they have one that is named like a loop's.
	Counter   string
	Iteration int64
}

// Verdict is the one-word answer.
type Verdict string

// The verdicts.
const (
	Progressing Verdict = "progressing"
	Waiting     Verdict = "waiting" // some ranks made no progress, and nothing is proven
	Stuck       Verdict = "stuck"   // at least one finding is proven
)

// Finding is one cause of waiting.
type Finding struct {
	Kind Kind
	// Proven means that nothing that can still happen would free the ranks.
	Proven   bool
	Culprits RankSet // the fewest ranks whose code the user should open
	Blocked  RankSet // the others that wait because of them
	Summary  string
	Evidence []Evidence
	Sites    []Site   // the culprits' calls, for showing the source around them
	Advice   string   // what to change
	Remedies []Remedy // the default first; signal and abort are always possible and not listed
	Cause    *Cause   // what holds the culprits up outside MPI, if that is known
	Origin   *OwnLine // the line to open first; nil if the culprits show none of the user's code
}

// OwnLine is a place in the user's own code.
type OwnLine struct {
	Ranks RankSet
	Frame Frame
	API   string // the library's function that is called there, if any
	// Skipped is set where the ranks have left that call out.
	Skipped bool
}

// Cause is what lies behind a Finding, outside MPI.
type Cause struct {
	What   string // such as "held" or "launcher"; scripts rely on the values
	Detail string
}

// Certainty is "proven" or "suspected".
func (f Finding) Certainty() string {
	if f.Proven {
		return "proven"
	}
	return "suspected"
}

// Kind names a kind of Finding. Scripts rely on the values.
type Kind string

// The kinds of Finding.
const (
	Deadlock              Kind = "deadlock"
	CollectiveMismatch    Kind = "collective-mismatch"
	MessageMismatch       Kind = "message-mismatch"
	PeerFinished          Kind = "peer-finished"
	RankDead              Kind = "rank-dead"
	RankStopped           Kind = "rank-stopped"
	Straggler             Kind = "straggler"
	LockWait              Kind = "lock-wait"
	TransportStall        Kind = "transport-stall"
	UninterruptibleSleep  Kind = "uninterruptible-sleep"
	ProgressAsleep        Kind = "progress-asleep"
	LostWakeup            Kind = "lost-wakeup"
	UnackedEvent          Kind = "unacked-event"
	RegistrationExhausted Kind = "registration-exhausted"
	RegistrationOverlap   Kind = "registration-overlap"
	ReceiverNotReady      Kind = "receiver-not-ready"
	QPError               Kind = "qp-error"
	LaunchMismatch        Kind = "launch-mismatch"
	RankCrashed           Kind = "rank-crashed"
	LauncherBlocked       Kind = "launcher-blocked"
	LibraryStall          Kind = "library-stall"
	SlowRank              Kind = "slow-rank"
	Livelock              Kind = "livelock"
	// RankUnreachable is a wait for ranks that were not seen.
	RankUnreachable Kind = "rank-unreachable"
)

// Evidence is one observed fact, with where a view can show more of it.
type Evidence struct {
	Text  string
	Rank  int   // meaningful if Layer is set
	Layer Layer // empty if it is about no one rank
	// Object is the thread, QP, CQ or registration in that layer, by its id, or 0.
	Object uint64
}

// Layer is one of the levels at which a rank is shown.
type Layer string

// The layers.
const (
	StackLayer    Layer = "Stack"
	ProgressLayer Layer = "Progress"
	MPILayer      Layer = "MPI"
	RDMALayer     Layer = "RDMA"
	CQLayer       Layer = "CQs"
	MemoryLayer   Layer = "Memory"
	ProcessLayer  Layer = "Process"
)

// Site is a place in the program at which some ranks made a call.
type Site struct {
	Ranks RankSet
	Call  string // empty if they are not in an MPI call
	Frame Frame
}

// Wait is an edge of the wait-for graph, between sets of ranks that wait alike.
type Wait struct {
	From RankSet
	To   RankSet
	Any  bool   // one of To is enough; otherwise it takes them all
	What string // such as "MPI_Recv (tag 7) at halo.c:88"
}

// Action names something that can be done to a rank. Scripts rely on the values.
type Action string

// The actions.
const (
	WakeCQ     Action = "wake-cq"
	WakePoll   Action = "wake-poll"
	AckEvents  Action = "ack-events"
	RaiseLimit Action = "raise-limit"
	FlushQP    Action = "flush-qp"
	Continue   Action = "continue"
	Signal     Action = "signal"
	Abort      Action = "abort"
)

// Remedy is an action on one object of one rank.
type Remedy struct {
	Action Action
	Rank   int
	// Object is the thread, QP, CQ or CM id to act on, or the signal to send.
	Object uint64
}
