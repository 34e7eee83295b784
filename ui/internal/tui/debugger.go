package tui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	tea "charm.land/bubbletea/v2"
	"golang.org/x/sys/unix"

	"mpistuck/ui/internal/page"
)

func (m *model) askDebugger() {
	rank := m.rank
	m.dialog = &dialog{
		title: fmt.Sprintf("Hand rank %d to gdb?", rank), yesTo: "start gdb",
		text: []page.Line{page.Prose(page.Plain.Of("gdb stops the rank, and takes this terminal. Quit gdb to come back.")), {}, holdWarning()},
		yes:  func(m *model) tea.Cmd { return m.debug(rank) },
	}
}

func (m *model) debug(rank int) tea.Cmd {
	actor := m.options.Actor
	return m.work.do(func(ctx context.Context) update {
		words, done, err := actor.Debugger(ctx, rank)
		return func(m *model) tea.Cmd {
			if err != nil {
				m.notice = paragraphs(page.Bad, err.Error())
				return nil
			}
			// With a process group of its own, gdb gets ctrl-c alone. It would end mpistuck too.
			gdb := exec.CommandContext(ctx, words[0], words[1:]...)
			gdb.SysProcAttr = &syscall.SysProcAttr{Foreground: true, Ctty: syscall.Stdin}
			gdb.Cancel = func() error { return gdb.Process.Signal(syscall.SIGTERM) }
			return tea.Exec(foreground{gdb}, func(err error) tea.Msg {
				done()
				return update(func(m *model) tea.Cmd { return m.debugged(rank, err) })
			})
		}
	})
}

func (m *model) debugged(rank int, err error) tea.Cmd {
	switch {
	case errors.Is(err, exec.ErrNotFound):
		m.say(page.Bad, "%v; install it, or load its module", err)
	case err != nil:
		m.say(page.Bad, "gdb failed: %v", err)
	default:
		m.say(page.Plain, "gdb has let go of rank %d.", rank)
	}
	return m.sample()
}

// foreground is a command that has the terminal to itself.
type foreground struct{ *exec.Cmd }

func (f foreground) SetStdin(r io.Reader)  { f.Stdin = r }
func (f foreground) SetStdout(w io.Writer) { f.Stdout = w }
func (f foreground) SetStderr(w io.Writer) { f.Stderr = w }

func (f foreground) Run() error {
	err := f.Cmd.Run()
	// A process in the background is stopped for taking the terminal, unless it ignores this.
	signal.Ignore(syscall.SIGTTOU)
	defer signal.Reset(syscall.SIGTTOU)
	return errors.Join(err, unix.IoctlSetPointerInt(int(os.Stdin.Fd()), unix.TIOCSPGRP, syscall.Getpgrp()))
}
