package tui

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/ui/internal/clock"
	"mpistuck/ui/internal/page"
)

const playTick = 100 * time.Millisecond

var speeds = []float64{0.25, 0.5, 1, 2, 5, 10, 30, 100, 1000}

// player is the place in a recording. One moment is being loaded at most, so that a held key skips
// the moments that there was no time for.
type player struct {
	reel     *reel
	times    []time.Time
	at       int // the moment on the screen
	wanted   int
	loading  bool
	damage   error // why an earlier moment stands in for this one
	stall    int   // the moment at which progress stopped, or -1
	searched bool
	event    int // among the moment's operations, or -1

	playing  bool
	speed    int
	playhead time.Time
	run      int // tells the timer of this stretch of playing from older ones

	log      []inspect.LogEntry // of the moments before scanned
	scanned  int
	scanning bool
}

// reel reads a Timeline for the background work, one reader at a time.
type reel struct {
	sync.Mutex
	inspect.Timeline
	pulses map[int]pulse // of the moments around the last one loaded
}

func newPlayer(timeline inspect.Timeline) *player {
	p := &player{reel: &reel{Timeline: timeline}, stall: -1, event: -1, speed: slices.Index(speeds, 1)}
	for i := range timeline.Len() {
		p.times = append(p.times, timeline.Time(i))
	}
	return p
}

func (r *reel) snapshot(i int) (*inspect.Snapshot, error) {
	r.Lock()
	defer r.Unlock()
	return r.At(i)
}

// load diagnoses a moment afresh. It reads those before it too, for the sparklines. In a damaged
// stretch it returns the last moment that can be read, if there is one, with the error.
func (r *reel) load(ctx context.Context, at int) (*moment, error) {
	s, damage := r.snapshot(at)
	for s == nil && at > 0 && ctx.Err() == nil {
		at--
		s, _ = r.snapshot(at)
	}
	if s == nil {
		return nil, damage
	}
	var past []pulse
	kept := map[int]pulse{at: newPulse(s)}
	for i := max(1, at+1-pulsesKept(s)); i < at && ctx.Err() == nil; i++ {
		p, known := r.pulses[i]
		if !known {
			earlier, err := r.snapshot(i)
			if err != nil {
				continue
			}
			p = newPulse(earlier)
		}
		past, kept[i] = append(past, p), p
	}
	r.pulses = kept
	return digest(s, past), damage
}

// openRecording goes to the last moment at which the job was alive, which is where the answer is.
func (m *model) openRecording() tea.Cmd {
	p := m.player
	last, start := len(p.times)-1, m.options.Start
	return m.load(func(context.Context) (int, int) {
		if start != nil {
			return clamp(*start, 0, last), -1
		}
		if s, err := p.reel.snapshot(last); err == nil && s.Job.Ended && last > 0 {
			return last - 1, -1
		}
		return last, -1
	})
}

// findStall looks once for the moment at which progress stopped, after the first screen is up.
func (m *model) findStall() tea.Cmd {
	p := m.player
	if p.searched {
		return nil
	}
	p.searched = true
	return m.work.do(func(context.Context) update {
		p.reel.Lock()
		defer p.reel.Unlock()
		at, stalled := p.reel.Stalled()
		return func(*model) tea.Cmd {
			p.stall = either(stalled, at, -1)
			return nil
		}
	})
}

// load shows the moment and event that find names in the background. A negative moment is none.
func (m *model) load(find func(context.Context) (at, event int)) tea.Cmd {
	p := m.player
	p.loading = true
	asked := p.wanted
	return m.work.do(func(ctx context.Context) update {
		at, event := find(ctx)
		if at < 0 {
			return func(m *model) tea.Cmd {
				p.loading = false
				m.say(page.Warn, "The recording has no more events in that direction.")
				return m.catchUp()
			}
		}
		next, err := p.reel.load(ctx, at)
		return func(m *model) tea.Cmd {
			p.loading, p.damage = false, err
			p.at, p.wanted = at, either(p.wanted == asked, at, p.wanted)
			if next != nil {
				m.present(next)
			}
			m.showEvent(either(err == nil, event, -1))
			return tea.Batch(m.catchUp(), m.findStall())
		}
	})
}

func (m *model) catchUp() tea.Cmd {
	p := m.player
	if wanted := p.wanted; !p.loading && wanted != p.at {
		return m.load(func(context.Context) (int, int) { return wanted, -1 })
	}
	return nil
}

// seek pauses, and goes to a moment.
func (m *model) seek(at int) tea.Cmd {
	p := m.player
	p.wanted, p.playing = clamp(at, 0, len(p.times)-1), false
	return m.catchUp()
}

func (m *model) seekStall() tea.Cmd {
	if m.player.stall < 0 {
		m.say(page.Warn, "No moment was found at which progress stopped for good.")
		return nil
	}
	m.say(page.Plain, "The ranks that wait at the end made no progress after this sample.")
	return m.seek(m.player.stall)
}

// indexAt returns the last moment that is not after a time, or the first.
func (p *player) indexAt(t time.Time) int {
	return max(0, sort.Search(len(p.times), func(i int) bool { return p.times[i].After(t) })-1)
}

func (p *player) changeSpeed(by int) { p.speed = clamp(p.speed+by, 0, len(speeds)-1) }

// playOrPause plays from the beginning if the replay is at its end.
func (m *model) playOrPause() tea.Cmd {
	p := m.player
	if p.playing = !p.playing; !p.playing {
		return nil
	}
	if p.wanted >= len(p.times)-2 {
		p.wanted = 0
	}
	p.run++
	p.playhead = p.times[p.wanted]
	return m.play(p.run)
}

func (m *model) play(run int) tea.Cmd {
	p := m.player
	return tea.Batch(m.catchUp(), after(playTick, func(m *model) tea.Cmd {
		if !p.playing || p.run != run {
			return nil
		}
		p.playhead = p.playhead.Add(time.Duration(speeds[p.speed] * float64(playTick)))
		p.wanted = p.indexAt(p.playhead)
		p.playing = p.wanted < len(p.times)-1
		return m.play(run)
	}))
}

func (p *player) onEvent() bool { return p != nil && p.event >= 0 }

// stepEvent goes to a neighbouring event. A moment's events came before its sample, so with no event
// chosen the next one belongs to a later moment.
func (m *model) stepEvent(direction int) tea.Cmd {
	p := m.player
	if p.playing = false; p.loading {
		return nil
	}
	count := len(m.now.History.Operations)
	if next := either(p.onEvent(), p.event, count) + direction; next >= 0 && next < count {
		m.showEvent(next)
		return nil
	}
	from, moments := p.at, len(p.times)
	return m.load(func(ctx context.Context) (int, int) {
		for at := from + direction; at >= 0 && at < moments && ctx.Err() == nil; at += direction {
			if s, err := p.reel.snapshot(at); err == nil && len(s.History.Operations) > 0 {
				return at, either(direction > 0, 0, len(s.History.Operations)-1)
			}
		}
		return -1, -1
	})
}

func (m *model) showEvent(event int) {
	m.player.event = event
	m.panes.changes++
	if event >= 0 {
		m.steered = true
		m.goTo(page.Link{Rank: m.now.History.Operations[event].Rank, Layer: logPane})
	}
}

func (p *player) logRead() bool { return p.scanned > p.at }

func (p *player) logUntil(t time.Time) []inspect.LogEntry {
	return p.log[:sort.Search(len(p.log), func(i int) bool { return p.log[i].Time.After(t) })]
}

// fetchLog gathers the actions up to the moment shown. That reads every Snapshot before it, so it is
// done in pieces, and only while the Log pane is in front.
func (m *model) fetchLog() tea.Cmd {
	const piece = 100
	p := m.player
	if p == nil || m.now == nil || p.scanning || p.logRead() || m.pane != paneNamed(logPane) {
		return nil
	}
	p.scanning = true
	from, to := p.scanned, min(p.scanned+piece, p.at+1)
	return m.work.do(func(ctx context.Context) update {
		var log []inspect.LogEntry
		for i := from; i < to && ctx.Err() == nil; i++ {
			if s, err := p.reel.snapshot(i); err == nil {
				log = append(log, s.History.Log...)
			}
		}
		return func(m *model) tea.Cmd {
			p.log, p.scanned, p.scanning = append(p.log, log...), to, false
			m.panes.changes++
			return nil
		}
	})
}

func (m *model) askTime() {
	m.prompt = &prompt{label: "Go to: ", example: "14:03:20, 90s from the start, or -5m from the end", done: func(m *model, text string) tea.Cmd {
		times := m.player.times
		t, err := parseTime(text, times[0], times[len(times)-1])
		if err != nil {
			m.say(page.Warn, "%v", err)
			return nil
		}
		return m.seek(m.player.indexAt(t))
	}}
}

// parseTime takes a duration that leads past an end of the recording to mean that end.
func parseTime(text string, first, last time.Time) (time.Time, error) {
	when := clock.Parse(strings.TrimSpace(text))
	if when == nil {
		return first, fmt.Errorf("%q is no time; write one like 14:03:20, 2026-03-01 14:03, 90s or -5m", text)
	}
	named := when(first, last)
	if named.Length > 0 && (named.From.Add(time.Minute).Before(first) || named.From.After(last)) {
		return first, fmt.Errorf("%s is not in the recording, which runs from %s to %s", text, first.Local().Format(time.DateTime), last.Local().Format(time.DateTime))
	}
	return named.From.Add(named.Length), nil
}
