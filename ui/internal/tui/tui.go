// Package tui is the full-screen view of a live or recorded job.
//
// Whatever can be slow, or grows with the job, runs in the background and comes back as a message.
// A key press then only lays out what is on the screen.
package tui

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
)

// Source is a live job.
type Source interface {
	// Sample observes every rank, and those in detail in full.
	Sample(ctx context.Context, detail inspect.RankSet) (*inspect.Snapshot, error)
}

// Options say what the user can do in the view.
type Options struct {
	Interval  time.Duration // between samples; a second if it is zero
	Actor     inspect.Actor // nil disables the actions
	NoActions string        // why they are disabled
	Banner    string        // a note for the header, such as "a recording"
	// Record starts or stops a recording. Nil disables the key.
	Record func(on bool) (path string, err error)
	// Recording says whether a recording is on, since one may stop by itself. It may be nil.
	Recording func() bool
	Warning   string // shown until the first key, such as that a recording is cut short
	Start     *int   // the Snapshot at which a replay opens; by default the last of the running job
}

// Run shows a live job until the user quits.
func Run(ctx context.Context, source Source, options Options) error {
	m := newModel(ctx, options)
	m.live = &live{source: source, interval: cmp.Or(options.Interval, time.Second)}
	defer m.work.finish()
	return show(ctx, m)
}

// Replay shows a recording until the user quits.
func Replay(ctx context.Context, timeline inspect.Timeline, options Options) error {
	options.Actor = nil
	options.NoActions = cmp.Or(options.NoActions, "this is a recording")
	m := newModel(ctx, options)
	m.player = newPlayer(timeline)
	defer m.work.finish()
	return show(ctx, m)
}

func show(ctx context.Context, model tea.Model) error {
	// These would otherwise end the process with the terminal still in raw mode.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGABRT)
	defer stop()
	_, err := tea.NewProgram(model, tea.WithContext(ctx), tea.WithoutSignalHandler()).Run()
	if errors.Is(err, tea.ErrProgramKilled) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// update is a message that carries the result of background work into the model.
type update func(*model) tea.Cmd

// workers run the background work, so that the caller's job or file is not closed under it.
type workers struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.RWMutex
}

func (w *workers) do(work func(context.Context) update) tea.Cmd {
	return func() tea.Msg {
		w.running.RLock()
		defer w.running.RUnlock()
		if w.ctx.Err() != nil {
			return nil
		}
		return work(w.ctx)
	}
}

// finish cancels the work and waits for it, though not for work that hangs on a dead file system.
func (w *workers) finish() {
	w.cancel()
	idle := make(chan struct{})
	go func() {
		w.running.Lock()
		defer w.running.Unlock()
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(3 * time.Second):
	}
}

func after(delay time.Duration, then update) tea.Cmd {
	return tea.Tick(delay, func(time.Time) tea.Msg { return then })
}
