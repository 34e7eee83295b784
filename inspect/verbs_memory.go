package inspect

// Memory is a rank's registered memory, against its limits.
type Memory struct {
	Count int    // live registrations, whether or not MRs lists them
	Bytes uint64 // their lengths, summed
	// InUseBytes and IdleBytes split Bytes, as far as use is known. Idle means that no outstanding
	// local request names the registration: a peer's reads and writes cannot be seen.
	InUseBytes, IdleBytes uint64
	MRs                   []MR // largest first; a summary has only the first few

	InFlight []Registration // calls that have not returned, the held ones included
	Failed   []Registration // the latest few, oldest first
	Failures uint64         // all that ever failed
	// LastSuccess is when a registration last succeeded.
	LastSuccess Stamp
	Overlaps    []Overlap // the first few

	Limits *Limits // nil if they could not be read
}

// MR is a live memory registration.
type MR struct {
	ID         uint64
	Device     string
	Address    uint64 // 0 where only the kernel's list is known
	Length     uint64
	Access     []string // such as "local write" and "remote read"
	LKey, RKey uint32
	Use        MRUse
	Site       Frame
	Created    Stamp
}

// MRUse says whether an outstanding local work request names a registration.
type MRUse string

// The uses of an MR.
const (
	MRInUse      MRUse = "in use"
	MRIdle       MRUse = "idle"
	MRUseUnknown MRUse = "unknown" // some of the rank's work requests are unobserved
)

// Registration is a call of ibv_reg_mr that is under way or has failed.
type Registration struct {
	Device  string
	Address uint64
	Length  uint64
	Access  []string
	Thread  int
	Site    Frame
	Since   Stamp
	// Error is the errno's name, such as ENOMEM. It is empty for a first attempt that is under way.
	Error    string
	Attempts uint64 // identical failures in a row are one entry
	Last     Stamp  // of the latest attempt
	// Completions is what Verbs.Completions was at the latest attempt.
	Completions uint64
	Held        bool // the probe keeps the failure from the program, and retries
	// Superseded means that a later call registered the same memory.
	Superseded bool
	// Limit is the limit that the call would exceed now, if there is one.
	Limit LimitKind
}

// Overlap is a range of pages that is registered, or being registered, with two devices.
type Overlap struct {
	Address, Length uint64
	Devices         [2]string
	MRs             [2]uint64 // ids; 0 is a registration in flight
}

// LimitKind names a limit on registrations.
type LimitKind string

// The kinds of limit.
const (
	MemlockLimit LimitKind = "memlock"
	CgroupLimit  LimitKind = "RDMA cgroup"
)

// Unlimited is the value of a limit that is not set.
const Unlimited = -1

// Limits is what bounds a rank's registrations. Sizes are in bytes.
type Limits struct {
	Pinned                   uint64 // VmPin, which is what memlock is held against
	MemlockSoft, MemlockHard int64
	MemlockExempt            bool // it has CAP_IPC_LOCK, so memlock does not apply
	// CanRaiseMemlock says whether the observer has the rights to raise the soft limit at all.
	CanRaiseMemlock bool
	Cgroups         []CgroupBudget // those that set a limit, the rank's own first
}

// CgroupBudget is an RDMA cgroup's limit for one device. All processes beneath it share it, and
// every PD, CQ, QP and MR is one object.
type CgroupBudget struct {
	Path                string
	Device              string
	Objects, MaxObjects int64
	Handles, MaxHandles int64
	Writable            bool // by the observer
}
