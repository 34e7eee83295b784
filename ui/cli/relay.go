package cli

import (
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// relayedSignals are passed on to the command, which shares mpistuck's process group.
var relayedSignals = append([]os.Signal{syscall.SIGABRT, syscall.SIGALRM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGXCPU, syscall.SIGCONT}, endingSignals...)

// endingSignals must arrive once, since mpirun takes a second for "abort now". A terminal or a
// scheduler sends them to the command too, and kill may not.
var endingSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

func relay(signals <-chan os.Signal, child *os.Process, w *witness, watchdog bool) {
	for s := range signals {
		has := s == syscall.SIGUSR1 && watchdog
		if slices.Contains(endingSignals, s) {
			group, _ := syscall.Getpgid(child.Pid)
			has, w = w.got(s) && group == syscall.Getpgrp(), newWitness()
		}
		if !has {
			_ = child.Signal(s)
		}
	}
}

// witness is an idle shell beside the command. Go does not tell who sent a signal, but one that the
// witness got too was sent to all.
type witness struct {
	shell *exec.Cmd
	input io.Closer
}

// newWitness returns nil if none can be started.
func newWitness() *witness {
	shell := exec.Command("/bin/sh", "-c", `for s in 1 2 3 15; do trap "exit $s" $s; done; trap '' ABRT ALRM USR1 USR2 XCPU; read -r _; exit 0`)
	shell.Env = []string{}
	input, err := shell.StdinPipe()
	if err != nil || shell.Start() != nil {
		return nil
	}
	return &witness{shell, input}
}

// got dismisses the witness.
func (w *witness) got(s os.Signal) bool {
	if w == nil {
		return false
	}
	time.Sleep(50 * time.Millisecond) // a scheduler signals one process after another
	_ = w.input.Close()
	defer time.AfterFunc(time.Second, func() { _ = w.shell.Process.Kill() }).Stop()
	_ = w.shell.Wait()
	status, _ := w.shell.ProcessState.Sys().(syscall.WaitStatus)
	return status.Signal() == s || syscall.Signal(status.ExitStatus()) == s
}
