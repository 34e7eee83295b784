package tui

import (
	"context"
	"time"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
)

const (
	// firstWindow is short, since no finding is proven before the second sample.
	firstWindow  = 500 * time.Millisecond
	mostDetailed = 8
	longestLog   = 1000
)

// live is the sampling of a running job. One sample is under way at most.
type live struct {
	source   Source
	interval time.Duration

	sampling bool
	again    bool // another sample is wanted as soon as this one ends
	round    int  // tells the timer of the latest sample from older ones
	arrived  time.Time
	failure  error

	log       []inspect.LogEntry
	recording bool
}

func (m *model) sample() tea.Cmd {
	l := m.live
	if l.again = l.sampling; l.sampling || m.now.ended() {
		return nil
	}
	l.sampling = true
	l.round++
	var past []pulse
	if m.now != nil {
		past = m.now.pulses
	}
	detail, recording := m.detailed(), either(l.recording, m.options.Recording, nil)
	return m.work.do(func(ctx context.Context) update {
		var next *moment
		began := time.Now()
		s, err := l.source.Sample(ctx, detail)
		if err == nil {
			next = digest(s, past)
		}
		took, broke := time.Since(began), recording != nil && !recording()
		return func(m *model) tea.Cmd {
			cmd := m.sampled(next, err, took)
			if broke && l.recording { // switching it off tells why it stopped
				return tea.Batch(cmd, m.record())
			}
			return cmd
		}
	})
}

func (m *model) sampled(next *moment, err error, took time.Duration) tea.Cmd {
	l := m.live
	// A job that is slow to sample is left alone for at least as long.
	pause := max(l.interval, took)
	if m.now == nil {
		pause = min(pause, firstWindow)
	}
	if l.sampling, l.failure = false, err; err == nil {
		l.arrived, l.log = time.Now(), append(l.log, next.History.Log...)
		l.log = l.log[max(0, len(l.log)-longestLog):]
		m.present(next)
	}
	if l.again {
		return m.sample()
	}
	round := l.round
	return after(pause, func(m *model) tea.Cmd {
		if l.round != round {
			return nil
		}
		return m.sample()
	})
}

// detailed returns the ranks whose tables the user is likely to open.
func (m *model) detailed() inspect.RankSet {
	if m.now == nil {
		return nil
	}
	ranks := []int{m.rank}
	for rank := range m.now.culprits.All() {
		if ranks = append(ranks, rank); len(ranks) == mostDetailed {
			break
		}
	}
	return inspect.NewRankSet(ranks...)
}

// tickClock redraws every second, so that old data shows its age even when no sample comes.
func (m *model) tickClock() tea.Cmd { return after(time.Second, (*model).tickClock) }

// staleness is the age of the data, or 0 while it is as fresh as it should be.
func (l *live) staleness() time.Duration {
	if age := time.Since(l.arrived); !l.arrived.IsZero() && age > l.interval+2*time.Second {
		return age
	}
	return 0
}
