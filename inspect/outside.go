package inspect

// Link is what a sleeping thread waits on outside its process.
type Link struct {
	TID    int
	Kind   LinkKind
	FD     int    // -1 for a child, and for a FIFO that is being opened
	Writes bool   // or else it reads, or waits for a child
	Target string // a path, or the kernel's name such as "pipe:[1234]"
	Socket *Socket
	// PIDs are the processes at the other end, as far as they can be seen.
	PIDs []int
}

// LinkKind is the kind of a Link.
type LinkKind string

// The kinds of Link.
const (
	ToPipe     LinkKind = "pipe" // or FIFO
	ToTerminal LinkKind = "terminal"
	ToSocket   LinkKind = "socket"
	ToLauncher LinkKind = "launcher" // the socket that PMI runs over
	ToChild    LinkKind = "child"
)

// Neighbour is a process that is no rank, and that a Link leads to.
type Neighbour struct {
	PID int
	// Command has the arguments only for a descendant of the rank or launcher.
	Command string
	Thread  Thread // its main one. Only a descendant's has a stack
	// Link is what that thread waits on in turn. A launcher's is its own input or output, which it forwards.
	Link     *Link
	Launcher bool
}

// Runtime is what the language's runtime shows of a thread that stands still.
type Runtime struct {
	TID int
	// Call is the function of a library that the program's innermost frame has called, such as GOMP_barrier.
	Call string
	// Signal is the fatal one whose handler it is in, such as SIGSEGV.
	Signal string
	// Exception is on its way up through the frame Passing, or has been Caught there.
	Exception *Exception
	Passing   Frame
	Caught    bool
	Section   *Section
}

// Section is a critical section, an OpenMP lock or a Fortran unit that a thread waits for. These do not
// record their owners, so Owner is inferred from the code that each thread is in.
type Section struct {
	Name    string // such as "the critical section io" or "Fortran unit 6"
	OpenMP  bool
	Owner   int   // or 0
	Entered Frame // where the owner took it
}

// Interface is an address of one of a node's network interfaces.
type Interface struct {
	Name   string
	Prefix string // such as 10.0.0.7/24
}

// World is the ranks of one MPI_COMM_WORLD, in a job that has spawned others. The worlds are numbered on
// from each other, in the order of their start.
type World struct{ First, Size int }

// RuntimeOf returns what is known of a thread's runtime, which may be nothing.
func (r *Rank) RuntimeOf(tid int) Runtime {
	for i := 0; r.Process != nil && i < len(r.Process.Runtimes); i++ {
		if r.Process.Runtimes[i].TID == tid {
			return r.Process.Runtimes[i]
		}
	}
	return Runtime{}
}
