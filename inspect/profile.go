package inspect

import "time"

// Profile is where a rank's main thread has spent the last few seconds, from many light samples. A rank
// that stayed in one MPI call, or asleep, all that time has none. Shares are from 0 to 1.
type Profile struct {
	Span    time.Duration
	Samples int // that InMPI rests on
	InMPI   float64
	Places  []Place // the most frequent, first

	Queued    float64 // the share of the time in which it could run, and had no CPU
	Throttled float64 // in which its cgroup was over its quota
	Disk      float64 // in state D
	Faults    float64 // major page faults a second
	OnlyCPU   int     // 1 + the one CPU that it is bound to, or 0

	// NotFinite lists what was NaN or infinite in nearly every look.
	NotFinite []NotFinite
	Loop      Frame // the head of the loop in which that is so, if it is known
}

// Place is one line of the program, in or outside an MPI call.
type Place struct {
	Stack  StackID // one of those seen there
	Share  float64
	Asleep bool // in most of them
	// Visits counts the separate stays that samples could tell apart, up to a few.
	Visits int
}

// NotFinite is a floating-point value of the program's that is NaN or infinite.
type NotFinite struct {
	Name  string // of a variable, or ReductionInput or ReductionResult
	NaN   bool
	Frame Frame // whose variable it is, or that makes the reduction
}

// The names of a reduction's buffers. No variable has them.
const (
	ReductionInput  = "its own part of the reduction"
	ReductionResult = "the result of the reduction"
)
