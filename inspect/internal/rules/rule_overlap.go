package rules

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// overlappingRegistrations notes the pages that two devices hold, beside a fault that they could
// bear on. Every multi-rail transport has some, so alone they mean nothing.
func overlappingRegistrations(a *analysis) {
	related := []inspect.Kind{inspect.UninterruptibleSleep, inspect.RegistrationExhausted, inspect.QPError}
	var suspects inspect.RankSet
	for _, f := range a.findings {
		if slices.Contains(related, f.Kind) {
			suspects = suspects.Union(f.Culprits)
		}
	}
	culprits := a.Select(func(r *waits.Rank) bool {
		return r.Verbs != nil && len(r.Verbs.Memory.Overlaps) > 0 && suspects.Contains(r.Number)
	})
	if len(culprits) == 0 {
		return
	}
	rank := culprits[0].First
	memory := a.At(rank).Verbs.Memory
	overlap := memory.Overlaps[0]
	f := finding{Finding: inspect.Finding{Kind: inspect.RegistrationOverlap, Culprits: culprits}}
	f.Summary = fmt.Sprintf("On rank %d, %s and %s both hold the %s at %#x, since a registration pins whole pages.",
		rank, overlap.Devices[0], overlap.Devices[1], words.Size(overlap.Length), overlap.Address)
	for _, mr := range memory.MRs {
		if slices.Contains(overlap.MRs[:], mr.ID) {
			f.show(rank, inspect.MemoryLayer, mr.ID, "%s has %#x to %#x, registered%s.", mr.Device, mr.Address, mr.Address+mr.Length-1, words.At(mr.Site))
		}
	}
	for _, call := range memory.InFlight {
		if slices.Contains(overlap.MRs[:], 0) && slices.Contains(overlap.Devices[:], call.Device) {
			f.show(rank, inspect.MemoryLayer, 0, "%s is being given %#x to %#x%s.", call.Device, call.Address, call.Address+call.Length-1, words.At(call.Site))
		}
	}
	f.say("This is a note and no verdict: verbs allows it.")
	f.Advice = "To rule it out, split the buffer between the devices at a page boundary."
	a.findings = append(a.findings, f.Finding)
}
