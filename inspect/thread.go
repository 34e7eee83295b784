package inspect

import "time"

// State is the kernel's letter for what a process or thread is doing.
type State string

// The states. Gone is a process that no longer exists.
const (
	Running         State = "R"
	Sleeping        State = "S"
	Uninterruptible State = "D"
	Stopped         State = "T"
	Traced          State = "t"
	Zombie          State = "Z"
	Gone            State = "X"
)

// Dead reports whether the process has ended.
func (s State) Dead() bool { return s == Zombie || s == Gone }

// Thread is one thread of a rank.
type Thread struct {
	TID         int
	Name        string
	State       State
	Wchan       string
	CPU         time.Duration // used since the thread began
	Switches    uint64        // times it was given a CPU; unchanged means that it has not run
	Syscall     *Syscall      // nil unless it is blocked in one
	Stack       StackID       // 0 if unobserved
	KernelStack []string      // read in state D only
	// Moves counts the samples which found that it had entered or left an MPI call since the one
	// before. It stands in for Sequence on a rank without the probe.
	Moves uint64

	// The rest comes from the probe.
	Call   *Call   // nil outside MPI
	Engine *Engine // nil if it never turned a progress engine that the probe knows
	// Sequence changes whenever the thread enters or leaves an MPI call, failed polls aside.
	// It is 0 for a thread that has never called MPI.
	Sequence uint64
	Polls    uint64 // Test and Iprobe calls that found nothing
	Library  bool   // MPI_Init started it

	Trend ThreadTrend
}

// Syscall is a system call that a thread is blocked in.
type Syscall struct {
	Name string
	// Timeout is the limit that the call was given. It is nil for a call that has none to give, or
	// whose limit could not be read.
	Timeout *time.Duration
	// Forever is set when the call is known to have no time limit.
	Forever     bool
	Descriptors []Descriptor
	Omitted     int   // descriptors that are not listed
	Lock        *Lock // set when the wait is recognised as one on another thread or process
}

// Descriptor is a file descriptor that a system call waits on.
type Descriptor struct {
	FD     int
	Target string // a path, or the kernel's name such as "socket:[1234]"
}

// Lock is something of another thread's or process's that a thread waits for.
type Lock struct {
	Kind    LockKind
	Address uint64
	Owner   int // the thread that holds the mutex, or that is being joined; for a file, the process
}

// LockKind says how one thread waits for another.
type LockKind string

// The kinds of Lock.
const (
	Mutex    LockKind = "mutex"
	Join     LockKind = "join"
	FileLock LockKind = "file"
)

// Engine counts the turns that one thread gave a progress engine.
type Engine struct {
	Name   string // the function that makes one turn, such as opal_progress
	Turns  uint64
	Useful uint64 // turns that achieved something
	Inside bool   // the thread is in a turn
	Began  Stamp  // when the latest turn began
}

// EngineState says what a progress engine did between two samples.
type EngineState string

// The states of a progress engine. It is unknown after a single sample.
const (
	EngineUnknown   EngineState = ""
	EngineSpinning  EngineState = "spinning"
	EngineNotCalled EngineState = "not-called"
	EngineInOneTurn EngineState = "inside-one-turn"
)
