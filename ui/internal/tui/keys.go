package tui

import (
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

// far is more rows than any box has.
const far = 1 << 30

// The topics of the key reference.
const (
	moving      = "Moving"
	looking     = "Looking"
	intervening = "Acting on a live job"
	replaying   = "Replaying"
	general     = "General"
)

// binding is some keys with what they do. The help, the footer and the manual are made from these.
type binding struct {
	key.Binding
	topic string
	// do is told which of the keys was pressed.
	do func(m *model, nth int) tea.Cmd
	// cannot says why the keys are disabled now, or nothing. It may be nil.
	cannot func(*model) string
}

// bind takes the keys as Bubble Tea names them, and as the help shows them.
func bind(keys, shown, about string, do func(*model, int) tea.Cmd) binding {
	return binding{Binding: key.NewBinding(key.WithKeys(strings.Fields(keys)...), key.WithHelp(shown, about)), do: do}
}

func (b binding) unless(cannot func(*model) string) binding {
	b.cannot = cannot
	return b
}

func does(f func(*model)) func(*model, int) tea.Cmd {
	return func(m *model, _ int) tea.Cmd { f(m); return nil }
}

func starts(f update) func(*model, int) tea.Cmd { return func(m *model, _ int) tea.Cmd { return f(m) } }

// pairs is for keys that come in pairs: the first of each goes back, and the second forward.
func pairs(f func(m *model, direction int)) func(*model, int) tea.Cmd {
	return func(m *model, nth int) tea.Cmd { f(m, nth%2*2-1); return nil }
}

func topic(name string, bindings ...binding) []binding {
	for i := range bindings {
		bindings[i].topic = name
	}
	return bindings
}

func bindings() []binding {
	return slices.Concat(movingKeys(), lookingKeys(), actingKeys(), replayKeys(), topic(general,
		bind("W ctrl+s", "W", "Save the text report to a file", starts((*model).save)),
		bind("ctrl+l", "ctrl-l", "Draw the screen again", starts(func(*model) tea.Cmd { return tea.ClearScreen })),
		bind("?", "?", "Show the keys", does((*model).showHelp)),
		bind("q ctrl+c", "q ctrl-c", "Quit, which lets go of every rank", starts(func(*model) tea.Cmd { return tea.Quit })),
	))
}

func movingKeys() []binding {
	return topic(moving,
		bind("up down k j", "↑ ↓ k j", "Move the cursor", pairs(func(m *model, d int) { m.move(m.focus, d) })),
		bind("pgup pgdown ctrl+u ctrl+d ctrl+b ctrl+f", "pgup pgdn", "Move by a page", pairs(func(m *model, d int) { m.move(m.focus, d*m.pageRows()) })),
		bind("g G home end", "g G", "Go to the first or last line", pairs(func(m *model, d int) { m.move(m.focus, d*far) })),
		bind("shift+tab tab", "tab shift-tab", "Go to the next box: ranks, pane, diagnosis", pairs(func(m *model, d int) { m.focus = (m.focus + areas + area(d)) % areas })),
		bind("left right h l [ ]", "← → h l", "Show the previous or next pane", pairs(func(m *model, d int) { m.showPane(m.nextPane(d)) })),
		bind("{ } shift+left shift+right", "{ }", "Scroll a wide table sideways", pairs((*model).pan)),
		bind("enter", "enter", "Open a group, or go to what the line names", does(func(m *model) { _, open := m.opening(); open() })),
		bind("esc backspace", "esc", "Go back; cancel an action; clear the filter or marks", does(func(m *model) { _, back := m.retreat(); back() })),
		bind("f", "f", "Follow the wait to the rank that is waited for", does((*model).follow)).unless((*model).cannotFollow),
		bind("e", "e", "Put the cursor on the evidence", does((*model).showEvidence)).unless(noFinding),
		bind("N n", "n N", "Go to the next or previous finding, and its culprit", pairs(func(m *model, d int) {
			m.aim((m.finding + len(m.now.Findings) + d) % len(m.now.Findings))
		})).unless(noFinding),
	)
}

func noFinding(m *model) string { return either(m.shownFinding() == nil, "there is no finding", "") }

func lookingKeys() []binding {
	var keys []binding
	for i, p := range panes {
		keys = append(keys, bind(p.key, p.key, p.name+": "+p.about, does(func(m *model) { m.showPane(i) })).unless(func(m *model) string {
			return either(m.hides(i), "no rank was seen to use RDMA", "")
		}))
	}
	return topic(looking, append(keys,
		bind("/", "/", "Filter by rank set, host, state, call or function", does((*model).askFilter)),
		bind("O o", "o O", "List the ranks in the next or previous order", pairs(func(m *model, d int) { m.list.order = (m.list.order + len(orders) + d) % len(orders) })),
		bind("space", "space", "Mark the rank or group, for actions and for Diff", does((*model).mark)),
		bind("a", "a", "Mark all the listed ranks", does(func(m *model) { m.list.toggle(m.list.all()) })),
		bind("x", "x", "Show or fold library frames and helper threads", does(func(m *model) { m.panes.whole = !m.panes.whole })),
		bind("z", "z", "Zoom: give the whole screen to one box", does(func(m *model) { m.layout.zoomed = !m.layout.zoomed })),
	)...)
}

func actingKeys() []binding {
	keys := topic(intervening,
		bind("u", "u", "Unblock with the finding's remedy", starts((*model).unblock)),
		bind("U", "U", "Choose among all remedies, signals and abort", does((*model).offerRemedies)),
		bind("p", "p", "Hold the marked ranks, or else the selected one", does((*model).askHold)),
		bind("r", "r", "Resume the marked ranks, or else all that are held", starts((*model).resume)),
		bind("s", "s", "Step the marked ranks, or else the selected one", starts((*model).step)),
		bind("S", "S", "Step by another unit", does((*model).askStep)),
		bind("D", "D", "Hand the selected rank to gdb, and come back", does((*model).askDebugger)),
	)
	for i := range keys {
		keys[i].cannot = (*model).cannotAct
	}
	return append(keys, topic(intervening, bind("R", "R", "Start or stop recording", starts((*model).record)).unless((*model).cannotRecord))...)
}

func replayKeys() []binding {
	keys := topic(replaying,
		bind("p", "p", "Play or pause", starts((*model).playOrPause)),
		bind("- + _ =", "- +", "Play slower or faster", pairs(func(m *model, d int) { m.player.changeSpeed(d) })),
		bind(", .", ", .", "Go one sample back or forward", func(m *model, nth int) tea.Cmd { return m.seek(m.player.wanted + 2*nth - 1) }),
		bind("< >", "< >", "Go one MPI or RDMA event back or forward", func(m *model, nth int) tea.Cmd { return m.stepEvent(2*nth - 1) }),
		bind("^ $", "^ $", "Go to the beginning or the end", func(m *model, nth int) tea.Cmd { return m.seek(nth * far) }),
		bind("T", "T", "Go to a time", does((*model).askTime)),
		bind("!", "!", "Go to the moment when progress stopped", starts((*model).seekStall)),
		bind("%", "%", "Go to the moment when the rate of progress fell", starts((*model).seekFall)),
	)
	for i := range keys {
		keys[i].cannot = func(m *model) string {
			return either(m.player == nil, "that key is for a recording, and this job is live", "")
		}
	}
	return keys
}

func (m *model) press(pressed tea.KeyPressMsg) tea.Cmd {
	name := pressed.String()
	switch {
	case name == "ctrl+c", name == "q" && (m.now == nil || m.tooSmall()):
		return tea.Quit
	case m.now == nil || m.tooSmall():
		return nil
	case m.prompt != nil:
		return m.prompt.press(m, pressed)
	case m.dialog != nil:
		chosen, closes := m.dialog.press(name)
		if closes {
			m.dialog = nil
		}
		if chosen == nil {
			return nil
		}
		return chosen(m)
	}
	m.notice = nil
	// A key may mean one thing live and another in a replay. The first that is enabled has it.
	var refusal string
	for _, b := range m.keys {
		if !key.Matches(pressed, b.Binding) {
			continue
		}
		if why := b.why(m); why == "" {
			m.steered = m.steered || b.topic == moving || b.topic == looking || b.topic == intervening
			return b.do(m, slices.Index(b.Keys(), name))
		} else if refusal == "" {
			refusal = why
		}
	}
	if refusal != "" {
		m.say(page.Warn, "%s is disabled: %s.", name, refusal)
	}
	return nil
}

func (b binding) why(m *model) string {
	if b.cannot == nil {
		return ""
	}
	return b.cannot(m)
}

// hints are the keys that apply now, the most useful first.
func (m *model) hints() []hint {
	if m.now == nil {
		return nil
	}
	var all []hint
	add := func(applies bool, key, does string) {
		if applies && does != "" {
			all = append(all, hint{key, does})
		}
	}
	f, acts, holding := m.shownFinding(), m.cannotAct() == "", len(m.now.held) > 0
	opens, _ := m.opening()
	back, _ := m.retreat()
	add(acts && f != nil && len(f.Remedies) > 0, "u", "unblock")
	add(acts && holding, "s", strings.TrimSpace("step "+string(m.acting.unit)))
	add(acts && holding, "r", "resume")
	add(true, "esc", back)
	if m.player != nil {
		add(true, "p", either(m.player.playing, "pause", "play"))
		add(true, ", .", "step")
		add(m.player.stall >= 0, "!", "stall")
	}
	add(true, "enter", opens)
	add(true, "←→", "pane")
	add(m.cannotFollow() == "", "f", "follow")
	add(f != nil && m.focus != inDiagnosis, "e", "evidence")
	add(true, "tab", "focus")
	add(true, "/", "filter")
	add(m.pane == paneNamed(treePane) || m.pane == paneNamed(string(inspect.StackLayer)), "x", either(m.panes.whole, "fold libraries", "all frames"))
	add(!m.layout.zoomed, "z", "zoom")
	add(acts && !holding, "p", "hold")
	add(acts && !holding, "s", "step")
	add(m.player != nil, "< >", "event")
	add(m.player != nil, "T", "time")
	add(true, "space", "mark")
	add(true, "o", "order")
	add(true, "W", "save")
	return all
}

var stateWords = []struct {
	inspect.Activity
	means string
}{
	{inspect.Works, "It has completed communication since the last sample"},
	{inspect.Runs, "It is on a CPU, outside MPI"},
	{inspect.Spins, "It is on a CPU, and waits in an MPI call"},
	{inspect.Polling, "It loops on MPI_Test or MPI_Iprobe, and finds nothing"},
	{inspect.Asleep, "It is blocked in a system call"},
	{inspect.InStateD, "It sleeps in the kernel, where no signal reaches it"},
	{inspect.IsStopped, "A signal or a debugger has stopped it"},
	{inspect.IsHeld, "mpistuck keeps it from running"},
	{inspect.IsDead, "It has ended without MPI_Finalize"},
	{inspect.IsFinished, "It has ended after MPI_Finalize"},
}

func (m *model) showHelp() {
	var lines []page.Line
	for i, b := range m.keys {
		if b.topic == either(m.player == nil, replaying, intervening) {
			continue
		}
		if i == 0 || b.topic != m.keys[i-1].topic {
			lines = page.Join(lines, []page.Line{page.Row(page.Strong.Of(b.topic))})
		}
		lines = append(lines, page.Item(page.Accent.Ofs("  %s", b.Help().Key).Fit(17), either(b.why(m) == "", page.Plain, page.Faint).Of(b.Help().Desc)))
	}
	lines = page.Join(lines, []page.Line{page.Row(page.Strong.Of("What a rank does"))})
	for _, state := range stateWords {
		lines = append(lines, page.Item(page.Activity(state.Activity).Fit(15), page.Plain.Of(state.means)).After(page.Gap(2)))
	}
	m.dialog = &dialog{title: "Keys", text: lines, wide: true}
}
