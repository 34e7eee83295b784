package launch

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

func relay(signals <-chan os.Signal, child *os.Process, b *bystander, watchdog bool) {
	for s := range signals {
		has := s == syscall.SIGUSR1 && watchdog
		if slices.Contains(endingSignals, s) {
			group, _ := syscall.Getpgid(child.Pid)
			has, b = b.got(s) && group == syscall.Getpgrp(), newBystander()
		}
		if !has {
			_ = child.Signal(s)
		}
	}
}

// bystander is an idle shell beside the command. Go does not tell who sent a signal, but one that the
// bystander got too was sent to all.
type bystander struct {
	shell *exec.Cmd
	input io.Closer
}

// newBystander returns nil if none can be started.
func newBystander() *bystander {
	shell := exec.Command("/bin/sh", "-c", `for s in 1 2 3 15; do trap "exit $s" $s; done; trap '' ABRT ALRM USR1 USR2 XCPU; read -r _; exit 0`)
	shell.Env = []string{}
	input, err := shell.StdinPipe()
	if err != nil || shell.Start() != nil {
		return nil
	}
	return &bystander{shell, input}
}

// got dismisses the bystander.
func (b *bystander) got(s os.Signal) bool {
	if b == nil {
		return false
	}
	time.Sleep(50 * time.Millisecond) // a scheduler signals one process after another
	_ = b.input.Close()
	defer time.AfterFunc(time.Second, func() { _ = b.shell.Process.Kill() }).Stop()
	_ = b.shell.Wait()
	status, _ := b.shell.ProcessState.Sys().(syscall.WaitStatus)
	return status.Signal() == s || syscall.Signal(status.ExitStatus()) == s
}
