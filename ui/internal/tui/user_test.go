package tui

import (
	"context"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
)

// user drives a model as Bubble Tea would, but with no terminal.
type user struct {
	*model
	t     testing.TB
	inbox chan tea.Msg
}

// source gives the Snapshot that it was last told to.
type source struct {
	atomic.Pointer[inspect.Snapshot]
}

func (s *source) Sample(context.Context, inspect.RankSet) (*inspect.Snapshot, error) {
	return s.Load(), nil
}

func sourceOf(s *inspect.Snapshot) *source {
	var source source
	source.Store(s)
	return &source
}

func liveModel(ctx context.Context, from Source, options Options) *model {
	m := newModel(ctx, options)
	m.live, m.display.ascii = &live{source: from, interval: options.Interval}, false
	return m
}

func watch(t testing.TB, from Source, actor inspect.Actor) *user {
	return sit(t, liveModel(t.Context(), from, Options{Actor: actor, NoActions: "nobody may", Interval: 5 * time.Millisecond}))
}

func replay(t testing.TB, timeline inspect.Timeline) *user {
	m := newModel(t.Context(), Options{NoActions: "this is a recording"})
	m.player, m.display.ascii = newPlayer(timeline), false
	return sit(t, m)
}

func sit(t testing.TB, m *model) *user {
	u := &user{m, t, make(chan tea.Msg)}
	u.send(tea.WindowSizeMsg{Width: 80, Height: 24})
	u.run(m.Init())
	return u.sees("Diagnosis")
}

func (u *user) run(cmd tea.Cmd) {
	if cmd == nil {
		return
	}
	go func() {
		msg := cmd()
		if batch, is := msg.(tea.BatchMsg); is {
			for _, cmd := range batch {
				u.run(cmd)
			}
			return
		}
		select {
		case u.inbox <- msg:
		case <-u.work.ctx.Done():
		}
	}()
}

func (u *user) send(msg tea.Msg) *user {
	_, cmd := u.Update(msg)
	u.run(cmd)
	return u
}

var keyCodes = map[string]rune{
	"enter": tea.KeyEnter, "esc": tea.KeyEscape, "tab": tea.KeyTab, "space": tea.KeySpace, "backspace": tea.KeyBackspace,
	"up": tea.KeyUp, "down": tea.KeyDown, "left": tea.KeyLeft, "right": tea.KeyRight, "pgup": tea.KeyPgUp, "pgdown": tea.KeyPgDown,
}

func keyNamed(name string) tea.KeyPressMsg {
	if code, special := keyCodes[name]; special {
		return tea.KeyPressMsg{Code: code, Text: either(name == "space", " ", "")}
	}
	return tea.KeyPressMsg{Code: []rune(name)[0], Text: name}
}

// keys presses keys, whose names are separated by spaces.
func (u *user) keys(names string) *user {
	for name := range strings.FieldsSeq(names) {
		u.send(keyNamed(name))
	}
	return u
}

func (u *user) types(text string) *user { return u.send(tea.PasteMsg{Content: text}) }

func (u *user) text() string {
	var text strings.Builder
	for _, row := range u.screen() {
		text.WriteString(row.String() + "\n")
	}
	return text.String()
}

// until lets the background work come in until a condition holds.
func (u *user) until(what string, holds func() bool) *user {
	u.t.Helper()
	for patience := time.After(30 * time.Second); !holds(); {
		select {
		case msg := <-u.inbox:
			u.send(msg)
		case <-patience:
			u.t.Fatalf("gave up waiting for %s:\n%s", what, u.text())
		}
	}
	return u
}

func (u *user) sees(patterns ...string) *user {
	u.t.Helper()
	for _, pattern := range patterns {
		u.until(pattern, func() bool { return regexp.MustCompile(pattern).MatchString(u.text()) })
	}
	return u
}

func (u *user) lacks(pattern string) *user {
	u.t.Helper()
	return u.until("the end of "+pattern, func() bool { return !regexp.MustCompile(pattern).MatchString(u.text()) })
}

// clicks clicks on the first place that shows some text.
func (u *user) clicks(text string) *user {
	u.t.Helper()
	for y, row := range strings.Split(u.text(), "\n") {
		if before, _, found := strings.Cut(row, text); found {
			return u.send(tea.MouseClickMsg{X: len([]rune(before)), Y: y, Button: tea.MouseLeft})
		}
	}
	u.t.Fatalf("%q is not on the screen:\n%s", text, u.text())
	return u
}
