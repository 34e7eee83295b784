// Package waitgraph holds who waits for whom, and works out who can never go on. It is the one place
// where anything is proven, and knows nothing of MPI, verbs or locks.
package waitgraph

import (
	"fmt"
	"time"

	"mpistuck/inspect"
)

// Party is a thread, a rank, a set of ranks or something outside the job. One that has no Wait is
// free to act.
type Party struct {
	Ranks inspect.RankSet // of a rank or a set
	Any   bool            // the set acts when one member does, and otherwise when all have

	Thread *inspect.Thread // of a thread
	Rank   int             // the thread's

	Waits []*Wait // innermost first, as a mutex inside an MPI call

	node    node
	doomed  bool
	freedBy *Party
	waiters []int
}

// Strength says how surely a Wait lasts until its parties act.
type Strength uint8

// The strengths.
const (
	// Passing may well end by itself. It is shown, but is never part of a cycle.
	Passing Strength = iota
	// Guessed lasts, but whom it is for could not be seen.
	Guessed
	// Likely is taken at face value, though something unseen could end it.
	Likely
	// Certain did not change between two samples, and nothing but its parties can end it.
	Certain
)

// Wait says that a thread waits for all, or any, of some parties. A rank waits for its threads.
type Wait struct {
	Waiter *Party
	On     []*Party
	Any    bool     // one of On is enough; with none, it never ends
	Else   []*Party // it is not for these, but any of them could end it
	Reason Reason
	Strength
	Doubt func() string // why it is not Certain; put in words only if asked for

	// Local marks a wait within the rank, as for a mutex. It counts for proofs, but is not shown as
	// an edge between ranks, and makes no cycle of them.
	Local bool
	Call  string // what the thread is in, such as MPI_Recv or read
	Age   time.Duration
}

// Reason is what a Wait is about. Each source has types of its own, by which the rules know its Waits.
type Reason interface {
	// Label describes the wait for the party with that index in On, as "MPI_Recv (tag 7) at halo.c:88".
	Label(party int) string
}

// Text is a Reason that is only its label.
type Text string

// Label is the text.
func (t Text) Label(int) string { return string(t) }

// Weaken lowers a Wait to a strength, and says why unless an earlier doubt does.
func (w *Wait) Weaken(to Strength, format string, args ...any) {
	if w.Strength = min(w.Strength, to); w.Doubt == nil {
		w.Doubt = func() string { return fmt.Sprintf(format, args...) }
	}
}

// Blockers are the parties that the Wait is taken to last for.
func (w *Wait) Blockers() []*Party {
	if w.Strength == Passing {
		return nil
	}
	return w.On
}

// Doomed reports whether the party never acts again, if every Wait is taken at face value.
func (p *Party) Doomed() bool { return p.doomed }

// Stuck reports whether it is proven that the party never acts again.
func (p *Party) Stuck() bool { return p.freedBy == nil }

// FreedBy returns a party that may act by itself and so free this one, or nil if it is Stuck.
func (p *Party) FreedBy() *Party { return p.freedBy }

// Doubt says why the party's own Waits may end, if they tell.
func (p *Party) Doubt() string {
	if n := len(p.Waits); n > 0 && p.Waits[n-1].Doubt != nil {
		return p.Waits[n-1].Doubt()
	}
	return ""
}
