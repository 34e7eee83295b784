package tui

import (
	"context"
	"os"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

// model is the whole view. Exactly one of live and player is set.
type model struct {
	options Options
	work    *workers
	live    *live
	player  *player
	display display

	now *moment // nil until the first sample
	place
	trail []place // where esc leads back to
	// steered is set once the user has moved. Until then the view follows the diagnosis.
	steered bool

	list   rankList
	panes  paneState
	acting acting
	layout layout
	dialog *dialog
	prompt *prompt
	notice []page.Line // the answer to the last key
	keys   []binding
}

// area is one of the boxes that can have the cursor.
type area int

const (
	inRanks area = iota
	inPane
	inDiagnosis
	areas
)

// place is what the user is looking at.
type place struct {
	rank    int
	pane    int
	finding int
	focus   area
	cursors [areas]cursor
	site    inspect.Frame // for the Source pane, if it is not the rank's own position
}

func newModel(ctx context.Context, options Options) *model {
	ctx, cancel := context.WithCancel(ctx)
	m := &model{
		options: options,
		work:    &workers{ctx: ctx, cancel: cancel},
		display: newDisplay(os.Getenv),
		list:    rankList{open: map[groupKey]bool{}},
		panes:   paneState{closed: map[uint64]bool{}, sources: map[string]*page.Source{}},
		keys:    bindings(),
	}
	if options.Warning != "" {
		m.say(page.Warn, "%s", options.Warning)
	}
	return m
}

func (m *model) Init() tea.Cmd {
	if m.player != nil {
		return tea.Batch(tea.RequestBackgroundColor, m.openRecording())
	}
	return tea.Batch(tea.RequestBackgroundColor, m.sample(), m.tickClock())
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	switch msg := msg.(type) {
	case update:
		cmd = msg(m)
	case tea.KeyPressMsg:
		cmd = m.press(msg)
	case tea.PasteMsg:
		if m.prompt != nil {
			m.prompt.set(m, m.prompt.text+msg.Content)
		}
	case tea.MouseClickMsg:
		cmd = m.click(msg.Mouse())
	case tea.MouseWheelMsg:
		m.wheel(msg.Mouse())
	case tea.WindowSizeMsg:
		m.layout.grown = [areas]int{}
	}
	m.display.follow(msg)
	m.arrange()
	return m, tea.Batch(cmd, m.fetchSource(), m.fetchLog())
}

// present shows another moment, and keeps the user's place in it.
func (m *model) present(next *moment) {
	before := m.now
	m.now = next
	if m.finding >= len(next.Findings) {
		m.finding = 0
	}
	if before == nil || !m.steered && len(next.Findings) > 0 && !sameCause(before, next) {
		m.aim(0)
	}
}

func sameCause(a, b *moment) bool {
	return len(a.Findings) > 0 && page.Headline(a.Findings[0]).String() == page.Headline(b.Findings[0]).String()
}

// selected returns the selected rank, or nil if it was not seen.
func (m *model) selected() *inspect.Rank { return m.now.Rank(m.rank) }

// shownFinding returns the finding in the Diagnosis box, or nil.
func (m *model) shownFinding() *inspect.Finding {
	if m.finding < len(m.now.Findings) {
		return &m.now.Findings[m.finding]
	}
	return nil
}

func (m *model) say(tone page.Tone, format string, args ...any) {
	m.notice = []page.Line{page.Prose(tone.Ofs(format, args...))}
}

// memo keeps a value for as long as what it was made from stays the same.
type memo[K comparable, V any] struct {
	key   K
	value V
	made  bool
}

func (c *memo[K, V]) get(key K, build func() V) V {
	if !c.made || c.key != key {
		c.key, c.value, c.made = key, build(), true
	}
	return c.value
}

func one(rank int) inspect.RankSet { return inspect.NewRankSet(rank) }

func clamp(n, least, most int) int { return max(least, min(n, most)) }

// either returns the first value if the condition holds, and otherwise the second.
func either[T any](holds bool, yes, no T) T {
	if holds {
		return yes
	}
	return no
}
