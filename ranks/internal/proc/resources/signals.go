package resources

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/task"
)

// signalSet is a mask as /proc writes it.
type signalSet uint64

func signalsIn(status task.Status, field string) signalSet {
	mask, _ := strconv.ParseUint(strings.Join(status.Field(field), ""), 16, 64)
	return signalSet(mask)
}

func (s signalSet) has(signal unix.Signal) bool {
	return signal > 0 && signal <= 64 && s&(1<<(signal-1)) != 0
}

var timerSignal = regexp.MustCompile(`(?m)^signal: (\d+)/.*\nnotify: signal/`)

// ExpectedSignals lists the signals that a process handles, and that its own timers or children may
// raise. The kernel does not show whether a timer is armed, so each counts unless its signal is in idle.
func ExpectedSignals(pid int, threads []inspect.Thread, idle []unix.Signal) (expected []inspect.ExpectedSignal) {
	main := task.ID{PID: pid, TID: pid}
	status, _ := main.Status()
	handled := signalsIn(status, "SigCgt")
	pending := (signalsIn(status, "ShdPnd") | signalsIn(status, "SigPnd")) &^ signalsIn(status, "SigBlk")
	expect := func(source string, signals ...unix.Signal) {
		for _, signal := range signals {
			if handled.has(signal) {
				expected = append(expected, inspect.ExpectedSignal{Name: cmp.Or(unix.SignalName(signal), fmt.Sprint("signal ", int(signal))), Source: source})
			}
		}
	}
	for _, signal := range []unix.Signal{unix.SIGALRM, unix.SIGVTALRM, unix.SIGPROF} {
		if !slices.Contains(idle, signal) || pending.has(signal) {
			expect("a timer that may be armed", signal)
		}
	}
	timers, _ := task.ReadFile("/proc/"+strconv.Itoa(pid)+"/timers", nil)
	for _, match := range timerSignal.FindAllSubmatch(timers, -1) {
		number, _ := strconv.Atoi(string(match[1]))
		expect("a timer that may be armed", unix.Signal(number))
	}
	expect("input or output on a descriptor", unix.SIGIO)
	fromChild := []unix.Signal{unix.SIGCHLD, unix.SIGUSR1, unix.SIGUSR2}
	if slices.ContainsFunc(fromChild, handled.has) && hasChildren(pid, threads) {
		expect("a child process", fromChild...)
	}
	return slices.Compact(expected)
}

func hasChildren(pid int, threads []inspect.Thread) bool {
	return slices.ContainsFunc(threads, func(t inspect.Thread) bool {
		children, _ := task.ReadFile(task.ID{PID: pid, TID: t.TID}.Path("children"), nil)
		return len(children) > 0
	})
}
