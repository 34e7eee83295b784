package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
)

// Terminal is a command in a tmux server of its own. A shell outlives the command, so that a test can
// see the state in which it left the terminal.
type Terminal struct {
	Folder string // the command's working folder
	t      testing.TB
	socket string
}

// The shell notes the command's process id and status, and the terminal's modes before and after.
const terminalScript = `trap : INT; stty -g >.before; sh -c 'echo $$ >.pid; exec "$@"' sh "$@"; status=$?; stty -g >.after; echo $status >.status; exec cat`

// OpenTerminal runs a command in a terminal of that size, with env added to Environment.
func OpenTerminal(t testing.TB, width, height int, command []string, env ...string) *Terminal {
	t.Helper()
	// The path of a socket must be short, and that of a test's own folder may not be.
	folder, err := os.MkdirTemp("", "terminal")
	if err != nil {
		t.Fatal(err)
	}
	term := &Terminal{Folder: folder, t: t, socket: filepath.Join(folder, ".socket")}
	t.Cleanup(func() {
		if t.Failed() {
			screen, _ := term.command("capture-pane", "-p").Output()
			t.Logf("the screen of %q:\n%s", command, screen)
		}
		_ = term.command("kill-server").Run()
		_ = os.RemoveAll(folder)
	})
	words := slices.Concat([]string{"sh", "-c", terminalScript, "sh", "env", "-u", "NO_COLOR", "TERM=xterm-256color", "LC_ALL=C.UTF-8", "TZ=UTC"}, env, command)
	term.tmux("start-server", ";", "set", "-g", "status", "off", ";", "set", "-g", "default-shell", "/bin/sh", ";",
		"new-session", "-d", "-x", strconv.Itoa(width), "-y", strconv.Itoa(height), "-c", folder, "exec "+shellquote.Join(words...))
	return term
}

// Attach opens the live view of the job.
func (j *Job) Attach(width, height int, flags ...string) *Terminal {
	j.t.Helper()
	return OpenTerminal(j.t, width, height, append([]string{Binary(j.t), "attach", "--pid", strconv.Itoa(j.PID)}, flags...))
}

func (term *Terminal) command(args ...string) *exec.Cmd {
	tmux := exec.Command("tmux", append([]string{"-u", "-f", "/dev/null", "-S", term.socket}, args...)...)
	tmux.Env = append(Environment(), "LC_ALL=C.UTF-8", "TMUX=", sessionFolder+term.Folder)
	return tmux
}

func (term *Terminal) tmux(args ...string) string {
	term.t.Helper()
	output, err := term.command(args...).CombinedOutput()
	if err != nil {
		term.t.Fatalf("tmux %q: %v\n%s", args, err, output)
	}
	return string(output)
}

// Press presses keys, as tmux names them: "j", "Enter", "Escape", "C-c". Wait for the effect of an
// Escape before the next key, or the two are read as one.
func (term *Terminal) Press(keys ...string) *Terminal {
	term.t.Helper()
	term.tmux(append([]string{"send-keys", "--"}, keys...)...)
	return term
}

// Type types text.
func (term *Terminal) Type(text string) *Terminal {
	term.t.Helper()
	term.tmux("send-keys", "-l", "--", text)
	return term
}

// Click clicks on a cell, counted from 0.
func (term *Terminal) Click(x, y int) *Terminal {
	term.t.Helper()
	at := strconv.Itoa(x+1) + ";" + strconv.Itoa(y+1)
	return term.Type("\x1b[<0;" + at + "M\x1b[<0;" + at + "m")
}

// Resize changes the terminal's size.
func (term *Terminal) Resize(width, height int) *Terminal {
	term.t.Helper()
	term.tmux("resize-window", "-x", strconv.Itoa(width), "-y", strconv.Itoa(height))
	return term
}

// Screen is the text on the screen.
func (term *Terminal) Screen() string {
	term.t.Helper()
	return term.tmux("capture-pane", "-p")
}

// Styled is the screen with its colours, as escape sequences.
func (term *Terminal) Styled() string {
	term.t.Helper()
	return term.tmux("capture-pane", "-p", "-e")
}

// Ask returns the value of a tmux format, such as "#{alternate_on}".
func (term *Terminal) Ask(format string) string {
	term.t.Helper()
	return strings.TrimSpace(term.tmux("display-message", "-p", format))
}

// Until waits for a screen that satisfies the condition, and returns it.
func (term *Terminal) Until(what string, holds func(screen string) bool) string {
	term.t.Helper()
	for limit := time.Now().Add(Patience); ; time.Sleep(30 * time.Millisecond) {
		exited := term.note(".status") != ""
		if screen := term.Screen(); holds(screen) {
			return screen
		}
		if exited || time.Now().After(limit) {
			term.t.Fatalf("the screen did not show %s", what)
		}
	}
}

// Shows waits until one screen matches all the regular expressions.
func (term *Terminal) Shows(patterns ...string) *Terminal {
	term.t.Helper()
	term.Until(strings.Join(patterns, " and "), func(screen string) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return !regexp.MustCompile(pattern).MatchString(screen) })
	})
	return term
}

// Lacks waits until the screen does not match the regular expression.
func (term *Terminal) Lacks(pattern string) *Terminal {
	term.t.Helper()
	term.Until("the end of "+pattern, func(screen string) bool { return !regexp.MustCompile(pattern).MatchString(screen) })
	return term
}

func (term *Terminal) note(name string) string {
	text, _ := os.ReadFile(filepath.Join(term.Folder, name))
	return strings.TrimSpace(string(text))
}

func (term *Terminal) number(name, what string) int {
	term.t.Helper()
	Eventually(term.t, what, func() bool { return term.note(name) != "" })
	n, _ := strconv.Atoi(term.note(name))
	return n
}

// PID is the command's process id.
func (term *Terminal) PID() int {
	term.t.Helper()
	return term.number(".pid", "the command starts")
}

// Exits waits for the command to exit with that status, and to leave the terminal as it found it.
func (term *Terminal) Exits(status int) {
	term.t.Helper()
	if got := term.number(".status", "the command exits"); got != status {
		term.t.Fatalf("the command exited with status %d, not %d", got, status)
	}
	term.IsRestored()
}

// IsRestored is Exits for any status.
func (term *Terminal) IsRestored() {
	term.t.Helper()
	term.number(".status", "the command exits")
	if before, after := term.note(".before"), term.note(".after"); before != after {
		term.t.Errorf("the terminal's modes were %s, and are left as %s", before, after)
	}
	Eventually(term.t, "the normal screen is back, with a cursor and no mouse reports", func() bool {
		return term.Ask("#{alternate_on} #{cursor_flag} #{mouse_any_flag}") == "0 1 0"
	})
}
