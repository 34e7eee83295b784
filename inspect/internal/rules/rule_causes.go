package rules

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/system"
)

// sectionWaits finds a thread that waits for an OpenMP lock or a Fortran unit that it holds itself.
func sectionWaits(a *analysis) {
	var faults []fault
	for r := range a.Seen() {
		for w, cause := range waits.Of[system.Cause](r) {
			if t := w.Waiter.Thread; cause.Own {
				faults = append(faults, fault{rank: r, class: cause.Also.Place(), describe: func(f *finding) {
					f.Sites = []inspect.Site{{Ranks: r.Party.Ranks, Frame: r.Where(t).Site}}
					a.lead(f, r, t, cause)
					f.show(r.Number, inspect.StackLayer, uint64(t.TID), "Thread %d %s.", t.TID, r.Doing(t))
					a.describeWaits(f, a.DirectWaiters(f.Culprits))
				}})
				break
			}
		}
	}
	a.reportFaults(inspect.LockWait, faults)
}

// unawaitedCauses finds the ranks that are held up by more than slowness, though no rank waits for them.
func unawaitedCauses(a *analysis) {
	var faults []fault
	for r := range a.Seen() {
		if r.Held || a.explained[r.Number] != unexplained || r.Position().Call != "" {
			continue
		}
		if cause, _ := causeOf(r); cause.Advice != "" {
			faults = append(faults, fault{
				rank: r, class: cause.What, doubt: fmt.Sprintf("what rank %d waits for may come at any moment", r.Number),
				describe: func(f *finding) { a.lead(f, r, leadOf(r), cause) },
			})
		}
	}
	a.reportFaults(inspect.Straggler, faults)
}
