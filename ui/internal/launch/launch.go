// Package launch runs the user's command, and passes on its input, output, signals and exit status.
package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Command is ready to run.
type Command struct {
	Program   string
	Args, Env []string
}

// ignoredSignals are those that mpistuck was started without, as by nohup.
var ignoredSignals = slices.DeleteFunc([]os.Signal{syscall.SIGHUP, syscall.SIGINT}, func(s os.Signal) bool { return !signal.Ignored(s) })

// KeepIgnoring undoes the handlers that mpistuck has set for those.
func KeepIgnoring() {
	for _, ignored := range ignoredSignals {
		signal.Ignore(ignored)
	}
}

func (l Command) start(execute func(program string, args, env []string) error) error {
	KeepIgnoring()
	err := execute(l.Program, l.Args, l.Env)
	if errors.Is(err, syscall.ENOEXEC) { // a script without "#!", which a shell would run too
		err = execute("/bin/sh", append([]string{"sh", l.Program}, l.Args[1:]...), l.Env)
	}
	if err != nil {
		return fmt.Errorf("cannot run %q: %w", l.Args[0], err)
	}
	return nil
}

// EnvironmentWith leaves mpistuck's own environment alone, to keep the probe out of its helpers.
func EnvironmentWith(settings []string) []string {
	env := os.Environ()
	for _, setting := range settings {
		name, _, _ := strings.Cut(setting, "=")
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), setting)
	}
	return env
}

// Find returns the path of a program.
func Find(name string) (string, error) {
	program, err := exec.LookPath(name)
	switch {
	case err == nil || errors.Is(err, exec.ErrDot):
		return program, nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("cannot run %q: it was not found; check the name and PATH, or load your MPI's module", name)
	}
	return "", fmt.Errorf("cannot run %q: %w; check that it is an executable file", name, errors.Unwrap(err))
}

// Become replaces mpistuck with the command, which is the surest way to pass on all that it gets and gives.
func (l Command) Become() error { return l.start(syscall.Exec) }

// Start runs the command as a child, and relays signals to it. A watchdog keeps SIGUSR1 for itself.
func (l Command) Start(watchdog bool) (child *os.Process, err error) {
	signals := make(chan os.Signal, len(relayedSignals))
	signal.Notify(signals, relayedSignals...)
	// A note to a closed pipe must not end mpistuck. The command gets its own SIGPIPE.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	bystander := newBystander()
	err = l.start(func(program string, args, env []string) (err error) {
		child, err = os.StartProcess(program, args, &os.ProcAttr{Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
		return errors.Unwrap(err)
	})
	if err == nil {
		go relay(signals, child, bystander, watchdog)
	}
	return child, err
}

// EndAs ends mpistuck by the signal that ended the command, or else returns the status to exit with.
func EndAs(state *os.ProcessState) int {
	status, _ := state.Sys().(syscall.WaitStatus)
	if !status.Signaled() {
		return status.ExitStatus()
	}
	// A shell stops its script only if its child died of the signal. Of the others Go would print a stack.
	if s := status.Signal(); s == syscall.SIGHUP || s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGKILL {
		signal.Reset(s)
		_ = syscall.Kill(os.Getpid(), s)
		time.Sleep(time.Second)
	}
	return 128 + int(status.Signal())
}
