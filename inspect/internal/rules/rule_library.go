package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/system"
	"mpistuck/internal/words"
)

// longInit is the time in MPI_Init from which a job that shows no cause counts as stalled there.
const longInit = 10 * time.Second

// libraryStalls finds a job whose ranks all stay in MPI_Init, or all in MPI_Finalize.
func libraryStalls(a *analysis) {
	all := a.Select(func(r *waits.Rank) bool { return !r.Dead() })
	if len(all) == 0 || len(a.Unreachable) > 0 {
		return
	}
	first := a.At(all[0].First)
	if first.Phase != inspect.Initializing && first.Phase != inspect.Finalizing {
		return
	}
	var order []string
	var told *waits.Rank
	var cause system.Cause
	groups, least := map[string][]int{}, time.Duration(1<<62)
	for r := range a.Among(all) {
		call, age := r.CallOf(r.Lead())
		if call == nil || !r.Trend.Known || r.Phase != first.Phase || a.explained[r.Number] != unexplained {
			return
		}
		if !r.Probed && r.Phase == inspect.Initializing && r.Process != nil && !r.Process.Began.IsZero() {
			age = max(age, a.Time.Sub(r.Process.Began))
		}
		own, _ := causeOf(r)
		if told == nil || own.Advice != "" && cause.Advice == "" || own.What != "" && cause.What == "" {
			told, cause = r, own
		}
		doing := cmp.Or(own.What, insideLibrary(r))
		if least = min(least, age); groups[doing] == nil {
			order = append(order, doing)
		}
		groups[doing] = append(groups[doing], r.Number)
	}
	if cause.Advice == "" && (first.Phase == inspect.Initializing && least < longInit || least < waits.LongCall*9/10) {
		return
	}
	f := finding{Finding: inspect.Finding{Kind: inspect.LibraryStall, Culprits: all}, affected: all, doubt: "the library may only be slow"}
	if ahead := all.Without(inspect.NewRankSet(groups["launcher"]...)); len(ahead) > 0 {
		f.Culprits = ahead
	}
	f.describe = func(f *finding) {
		call := first.Position().Call
		f.Summary = fmt.Sprintf("Every rank has been in %s for at least %s.", call, words.Span(least))
		f.Advice = "The program's calls agree, so the fault is MPI's, the launcher's or the network's. Try another transport, or another version of MPI."
		for _, doing := range order[:min(len(order), mostLines)] {
			ranks := inspect.NewRankSet(groups[doing]...)
			r := a.At(ranks[0].First)
			if own, has := causeOf(r); has {
				doing = own.Does
			}
			if f.show(r.Number, inspect.StackLayer, uint64(r.Lead().TID), "On %s, %s %s.", ranks.Phrase(), call, doing); len(order) == 2 && cause.What == "launcher" {
				f.Summary += fmt.Sprintf(" On %s it %s.", ranks.Phrase(), doing)
			}
		}
		if spinner := a.At(f.Culprits[0].First); cause.What == "launcher" && call == "MPI_Finalize" && spinner.Stack(spinner.Lead()).Has("ucp_worker_progress") {
			f.Advice = "To close a UCX endpoint the peer must poll, but the peers already sleep in the launcher's barrier. That is a fault of the library. An MPI_Barrier before MPI_Finalize makes it rarer."
		}
		if cause.What != "" && (cause.What != "launcher" || len(order) == 1) {
			a.lead(f, told, told.Lead(), cause)
		} else if cause.What != "" {
			f.Cause = &inspect.Cause{What: cause.What, Detail: cause.Does}
		}
	}
	a.report(f)
}

// insideLibrary says what a thread does beneath its MPI call, in a form that like ranks share.
func insideLibrary(r *waits.Rank) string {
	t := r.Lead()
	for _, f := range slices.Backward(r.Stack(t).Frames) {
		if f.Origin() == inspect.TransportCode && f.Function != "" || f.Function == "opal_progress" || f.Function == "ucp_worker_progress" {
			return map[bool]string{true: "is asleep in ", false: "polls in "}[t.Trend.InState > 0] + f.Function
		}
	}
	if t.Trend.InState > 0 && t.Syscall != nil {
		return "is asleep in " + t.Syscall.Name
	}
	if t.Trend.Engine == inspect.EngineSpinning {
		return "polls in " + t.Engine.Name
	}
	return "polls"
}

// blockedLaunchers finds a launcher that sleeps before it has started any rank.
func blockedLaunchers(a *analysis) {
	for _, node := range a.Nodes {
		if len(node.Launcher) == 0 {
			continue
		}
		f := finding{Finding: inspect.Finding{Kind: inspect.LauncherBlocked}, doubt: "the launcher may only be slow"}
		f.describe = func(f *finding) {
			cause := system.LauncherCause(a.Job, node)
			f.Cause = &inspect.Cause{What: cause.What, Detail: cause.Does}
			f.Summary = fmt.Sprintf("The launcher has started no rank: %s (pid %d) %s.", a.Snapshot.Job.Launcher, node.Launcher[0].PID, cause.Does)
			f.Advice = cmp.Or(cause.Advice, "Check that every host can be reached without a prompt, and that its name resolves. The launcher's verbose flag shows how far it got.")
			for _, n := range node.Launcher[:min(len(node.Launcher), mostLines)] {
				var names []string
				for _, frame := range a.Stacks[n.Thread.Stack].Frames {
					if frame.Function != "" && len(names) < 2*mostLines {
						names = append(names, frame.Function)
					}
				}
				if len(names) > 0 {
					f.say("The stack of pid %d (%s): %s.", n.PID, n.Command, strings.Join(names, " < "))
				}
			}
		}
		a.report(f)
	}
}
