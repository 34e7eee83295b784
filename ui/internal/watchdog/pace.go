package watchdog

import (
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
)

// Auto is the Limit of a watchdog that learns its own.
const Auto time.Duration = -1

// activity is the most that any rank does during a silence.
type activity int

const (
	waits    activity = iota // in MPI, or asleep
	computes                 // while another rank waits for it
	works                    // reads or writes, or no rank waits
)

// patience is the least limit for each activity, and how far past the job's longest such silence the limit lies.
var patience = [...]struct {
	least time.Duration
	times time.Duration
}{waits: {8 * time.Second, 4}, computes: {30 * time.Second, 10}, works: {30 * time.Minute, 10}}

const (
	// setUp is the least limit until the job has shown a pace, in that many samples with progress.
	setUp        = 10 * time.Minute
	setUpSamples = 3
)

// pace learns how long a job's silences are.
type pace struct {
	progressed int
	// spent is how much of the present silence has gone to each activity, and longest the most in any earlier one.
	spent, longest [len(patience)]time.Duration
	last           time.Duration  // Snapshot.Watched of the sample before
	moved          map[int]uint64 // the bytes that each rank had read and written
}

// limit takes in the next sample, and returns how long the present silence may last. The time that has gone to
// other activities comes on top, so that a hang after a long phase gets neither more nor less patience.
func (p *pace) limit(s *inspect.Snapshot, d inspect.Diagnosis, paused bool) time.Duration {
	now, elapsed := p.activity(s, d), s.Watched-p.last
	if p.last = s.Watched; progressed(s) {
		for kind, spent := range p.spent {
			p.longest[kind] = max(p.longest[kind], spent)
		}
		p.progressed, p.spent = p.progressed+1, [len(patience)]time.Duration{}
	} else if !paused {
		p.spent[now] += elapsed
	}
	limit := max(patience[now].least, patience[now].times*slices.Max(p.longest[:now+1]))
	if p.progressed < setUpSamples && d.Verdict != inspect.Stuck {
		limit = max(limit, setUp)
	}
	for kind, spent := range p.spent {
		if activity(kind) != now {
			limit += spent
		}
	}
	return limit
}

func (p *pace) activity(s *inspect.Snapshot, d inspect.Diagnosis) (most activity) {
	const busy = 0.02
	moved, waiting := map[int]uint64{}, false
	for i := range s.Ranks {
		r := &s.Ranks[i]
		call := s.Position(r).Call
		if waiting = waiting || call != ""; r.State.Dead() || r.Process == nil || call != "" && !strings.HasPrefix(call, "MPI_File_") {
			continue
		}
		before, known := p.moved[r.Rank]
		if moved[r.Rank] = r.Process.Transferred; known && before != r.Process.Transferred {
			most = works
		}
		if r.State == inspect.Uninterruptible || slices.ContainsFunc(r.Threads, func(t inspect.Thread) bool { return t.Trend.CPU > busy }) ||
			slices.ContainsFunc(r.Process.Neighbours, func(n inspect.Neighbour) bool { return n.Thread.State == inspect.Running }) {
			most = max(most, computes)
		}
	}
	switch p.moved = moved; {
	case d.Verdict == inspect.Stuck:
		return waits
	case most == computes && !waiting:
		return works
	}
	return most
}
