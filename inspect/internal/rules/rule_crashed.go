package rules

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// crashedRanks finds a thread that stays in the handler of a fatal signal, or in abort.
func crashedRanks(a *analysis) {
	var faults []fault
	for r := range a.Seen() {
		for i := 0; r.Stalled() && i < len(r.Threads); i++ {
			t := &r.Threads[i]
			signal := r.RuntimeOf(t.TID).Signal
			if signal == "" && t.Trend.InState > 0 && slices.ContainsFunc(r.Stack(t).Frames, isAbort) {
				signal = "SIGABRT"
			}
			if signal != "" {
				faults = append(faults, a.crash(r, t, signal))
				break
			}
		}
	}
	a.reportFaults(inspect.RankCrashed, faults)
}

func isAbort(f inspect.Frame) bool { return f.Function == "abort" && f.Origin() == inspect.SystemCode }

func (a *analysis) crash(r *waits.Rank, t *inspect.Thread, signal string) fault {
	frames, split := r.Stack(t).Frames, 0
	for i, f := range frames {
		if f.Function == "<signal handler called>" || isAbort(f) {
			split = i
		}
	}
	handler, crashed := inspect.Stack{Frames: frames[:split]}, inspect.Stack{Frames: frames[split+1:]}
	_, site := crashed.MPICall()
	found := fault{rank: r, class: signal + site.Place(), affected: a.DirectWaiters(r.Party.Ranks)}
	if r.Finished() && len(found.affected) > 0 && a.One(found.affected[0].First).Stuck() {
		found.thread = a.One(found.affected[0].First)
	}
	found.describe = func(f *finding) {
		call, stuck := handler.MPICall()
		doing := "is still running"
		switch {
		case call != "":
			doing = "waits in " + call
		case handler.Has("malloc", "calloc", "realloc", "free") && t.Syscall != nil:
			doing = "waits for the heap's lock"
		case t.Syscall != nil:
			doing = "is asleep in " + t.Syscall.Name
		}
		if stuck.Line > 0 {
			doing += words.At(stuck)
		}
		f.Summary = fmt.Sprintf("Rank %d has crashed with %s%s, but has not ended: its handler %s.", r.Number, signal, words.At(site), doing)
		f.Cause, f.Origin = &inspect.Cause{What: "signal", Detail: signal}, originOn(r.Party.Ranks, crashed, site, "")
		f.Sites = []inspect.Site{{Ranks: r.Party.Ranks, Frame: site}, {Ranks: r.Party.Ranks, Call: call, Frame: cmp.Or(stuck, site)}}
		if len(crashed.Frames) > 0 {
			f.show(r.Number, inspect.StackLayer, uint64(t.TID), "Thread %d got it in %s.", t.TID, crashed.Frames[0].Name())
		}
		a.describeWaits(f, found.affected)
		f.Advice = "Mend the crash. A handler for it may make only async-signal-safe calls, so no malloc, stdio or MPI: write a line, and raise the signal again."
	}
	return found
}
