package agent

import (
	"encoding/binary"
	"errors"
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/delta"
)

// Mirror is what the front end knows of one node. Both ends keep one, and both predict the next
// sample from it in the same way, so only what differs from that prediction is sent.
type Mirror struct {
	state inspect.Snapshot
	paces [][]pace          // by rank and thread, as in state
	truth *inspect.Snapshot // at the agent's end, the sample from which state was made
}

// Patch takes in the node's next sample, and returns what the other end needs to do the same. The
// counters of the exact ranks are never estimated.
func (m *Mirror) Patch(sample *inspect.Snapshot, exact inspect.RankSet) []byte {
	var elapsed inspect.Stamp
	if m.truth != nil {
		elapsed = inspect.Stamp(max(sample.Time.Sub(m.truth.Time).Milliseconds(), 0))
	}
	expected, shown := m.predict(elapsed), Detach(sample)
	if m.truth != nil {
		steady(shown, m.truth, &m.state, expected, exact, elapsed)
	}
	patch := append(binary.AppendUvarint(nil, uint64(elapsed)), delta.Diff(expected, shown)...)
	m.adopt(shown, elapsed)
	m.truth = sample
	return patch
}

// Apply takes in a patch, and returns the sample, which must not be written to. After an error the Mirror is of no use.
func (m *Mirror) Apply(patch []byte) (*inspect.Snapshot, error) {
	elapsed, n := binary.Uvarint(patch)
	if n <= 0 || elapsed > 1<<40 {
		return nil, errors.New("a sample has no time")
	}
	next, _, err := delta.Apply(m.predict(inspect.Stamp(elapsed)), patch[n:], delta.Own)
	if err != nil {
		return nil, err
	}
	if !plausible(next) {
		return nil, errors.New("a sample describes no possible node")
	}
	m.adopt(next, inspect.Stamp(elapsed))
	return next, nil
}

func (m *Mirror) adopt(next *inspect.Snapshot, elapsed inspect.Stamp) {
	m.paces = measurePaces(&m.state, next, elapsed)
	m.state = *next
	m.state.History = inspect.History{}
}

// Detach copies the parts of a Snapshot that Follow writes to, and shares the rest.
func Detach(s *inspect.Snapshot) *inspect.Snapshot {
	own := *s
	own.Ranks, own.Nodes = slices.Clone(s.Ranks), slices.Clone(s.Nodes)
	DetachBeneath(&own)
	return &own
}

// DetachBeneath is Detach in place, for a Snapshot whose lists of ranks and nodes are its own already.
func DetachBeneath(own *inspect.Snapshot) {
	count := 0
	for i := range own.Ranks {
		count += len(own.Ranks[i].Threads)
	}
	threads := make([]inspect.Thread, 0, count)
	for i := range own.Ranks {
		r := &own.Ranks[i]
		if from := len(threads); r.Threads != nil {
			threads = append(threads, r.Threads...)
			r.Threads = slices.Clip(threads[from:])
		}
		if r.Process != nil {
			r.Process = new(*r.Process)
		}
	}
	for i := range own.Nodes {
		ports := slices.Clone(own.Nodes[i].Ports)
		for j := range ports {
			ports[j].Counters = slices.Clone(ports[j].Counters)
		}
		own.Nodes[i].Ports = ports
	}
}

// Limits far above any real node's. Elements of a patch can share what lies beneath them, so a
// small one could describe a huge Snapshot.
const (
	largestJob   = 1 << 24
	mostThreads  = 1 << 19
	mostPorts    = 1 << 9
	mostCounters = 1 << 10
)

// plausible checks what the rest of mpistuck takes for granted.
func plausible(s *inspect.Snapshot) bool {
	threads, last := 0, -1
	for i := range s.Ranks {
		r := &s.Ranks[i]
		if threads += len(r.Threads); r.Rank <= last || r.Rank >= largestJob || threads > mostThreads {
			return false
		}
		last = r.Rank
	}
	for _, comm := range s.Comms {
		if !WellFormed(comm.Members) || !WellFormed(comm.Side) {
			return false
		}
	}
	crowded := func(n inspect.Node) bool {
		return len(n.Ports) > mostPorts || slices.ContainsFunc(n.Ports, func(p inspect.Port) bool { return len(p.Counters) > mostCounters })
	}
	return s.Job.Size >= 0 && s.Job.Size <= largestJob && len(s.Nodes) <= 1 && !slices.ContainsFunc(s.Nodes, crowded) &&
		!slices.ContainsFunc(s.Unreachable, func(u inspect.Unreachable) bool { return !WellFormed(u.Ranks) })
}

// WellFormed reports whether a set from another node keeps the promises of its type.
func WellFormed(set inspect.RankSet) bool {
	last := -2
	for _, span := range set {
		if span.First <= last+1 || span.Last < span.First || span.Last >= largestJob {
			return false
		}
		last = span.Last
	}
	return true
}

// Plausible reports whether a Part from another node can be used.
func (p Part) Plausible() bool {
	return p.World != "" && p.Size >= 0 && p.Size <= largestJob && WellFormed(p.Ranks)
}
