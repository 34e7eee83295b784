package runtimes

import (
	"math/bits"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/task"
)

const fatal uint64 = 1<<(unix.SIGSEGV-1) | 1<<(unix.SIGBUS-1) | 1<<(unix.SIGFPE-1) | 1<<(unix.SIGILL-1) | 1<<(unix.SIGABRT-1)

// signalFrame has the offsets, from the trampoline's stack pointer, of the signal's number, the mask from
// before it, and the number of the last trap.
var signalFrame = map[string]struct{ number, mask, trap uint64 }{"amd64": {304, 296, 200}, "arm64": {0, 168, 0}}[runtime.GOARCH]

// fatalSignal names the outermost such signal whose handler the thread is in. The kernel writes its
// number only for a handler that asks, but blocks the signal for nearly every one.
func (t thread) fatalSignal() string {
	for i, f := range slices.Backward(t.frames) {
		if !f.Signal {
			continue
		}
		status, _ := task.ID{PID: t.Thread.PID, TID: t.tid}.Status()
		blocked, _ := strconv.ParseUint(strings.Join(status.Field("SigBlk"), ""), 16, 64)
		blocked &^= t.memory.Number(f.SP+signalFrame.mask, 8)
		written := t.memory.Number(f.SP+signalFrame.number, 4)
		const protectionFault, pageFault = 13, 14
		switch trap := t.memory.Number(f.SP+signalFrame.trap, 8); {
		case slices.ContainsFunc(t.frames[i:], func(f unwind.Frame) bool { return t.name(f.Lookup) == "abort" }):
			return "SIGABRT"
		case bits.OnesCount64(blocked) == 1 && blocked&fatal != 0:
			return unix.SignalName(unix.Signal(bits.Len64(blocked)))
		case bits.OnesCount64(blocked) == 1:
		case fatal>>(written-1)&1 != 0 && (blocked == 0 || blocked>>(written-1)&1 != 0):
			return unix.SignalName(unix.Signal(written))
		case runtime.GOARCH == "amd64" && (trap == pageFault || trap == protectionFault) && (blocked == 0 || blocked&fatal != 0):
			return "SIGSEGV"
		}
	}
	return ""
}
