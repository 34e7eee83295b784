package tables

import (
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/mlx5"
)

// CQFacts is what is needed to look into a CQ, and to act on it.
type CQFacts struct {
	Address  uint64 // of the program's struct ibv_cq
	Peekable bool   // the rank's environment allows the look
	Polled   bool
	Direct   bool // the program polls it past libibverbs
	Ring     mlx5.CQ

	steps uint64
}

var stepKinds = map[uint32]inspect.CQOperationKind{stepPoll: inspect.CQPoll, stepArm: inspect.CQArm, stepEvent: inspect.CQEvent}

var compressions = map[uint32]mlx5.Compression{hardwareZipped: mlx5.Titled, hardwareZippedInPlace: mlx5.Enhanced}

func (r *reader) readCQs(calls []blockingCall) {
	for _, record := range live[cqRecord](r, unsafe.Offsetof(layout.cqs), kindCQ, maxCqs) {
		cq := r.cq(record)
		for _, call := range calls {
			if cq.HasChannel && call.kind == callGetCQEvent && call.target == uint32(record.channel) {
				cq.Sleepers = append(cq.Sleepers, r.section.Thread(call.tid))
			}
		}
		if record.unacked > 0 {
			r.rank.Events = append(r.rank.Events, inspect.Event{
				Source: inspect.CompletionEvent, Name: "completion", On: inspect.CQObject, Object: cq.ID,
				Count: uint64(record.unacked), Thread: r.section.Thread(record.lastEvent.tid),
				Site: r.site(record.lastEvent.site), Taken: inspect.Stamp(record.lastEvent.at),
			})
		}
		r.rank.Completions += cq.Completions
		r.rank.CQs = append(r.rank.CQs, cq)
		r.rank.CQFacts = append(r.rank.CQFacts, CQFacts{
			Address: record.object.key - kindCQ, Peekable: record.peekable != 0, Polled: record.lastPoll != 0,
			Direct: record.object.unobserved&unobservedDirect != 0 && record.lastPoll == 0, steps: record.stepCount,
			Ring: mlx5.CQ{Ring: record.hardware.ring(), Compression: compressions[record.hardware.flags&^hardwareDevx], Interface: record.ucxInterface},
		})
	}
}

func (r *reader) cq(record *cqRecord) inspect.CQ {
	cq := inspect.CQ{
		ID: uint64(record.object.id), Device: r.device(record.object.device), Size: int(record.size),
		Site: r.site(record.object.site), HasChannel: record.channel >= 0, Channel: int(max(record.channel, 0)),
		Armed: record.armed != armedNot, SolicitedOnly: record.armed == armedSolicited, Arms: record.arms,
		EventsTaken: record.eventsTaken, EventsAcked: record.eventsAcked, Recent: r.steps(record),
		Undrained: record.undrained != 0, Completions: record.completions, Errors: record.errors,
		Unobserved: unobservedReason(record.object.unobserved),
	}
	if record.object.unobserved&unobservedDirect != 0 && record.lastPoll == 0 {
		cq.Unobserved = whyDirect
	}
	if record.errors > recentFailures {
		cq.Failures = append(cq.Failures, record.firstFailure.completion())
	}
	for _, failed := range latest(record.failures[:], record.errors) {
		cq.Failures = append(cq.Failures, failed.completion())
	}
	return cq
}

func (r *reader) steps(record *cqRecord) []inspect.CQOperation {
	var operations []inspect.CQOperation
	for _, step := range latest(record.steps[:], record.stepCount) {
		if kind, known := stepKinds[step.kind]; known {
			operations = append(operations, inspect.CQOperation{
				Kind: kind, At: inspect.Stamp(step.at), Thread: r.section.Thread(step.tid), Site: r.site(step.site, step.outerSite),
			})
		}
	}
	// The latest run of polls is dated by its end.
	for i := len(operations) - 1; i >= 0; i-- {
		if operations[i].Kind == inspect.CQPoll {
			operations[i].At = max(operations[i].At, inspect.Stamp(record.lastPoll))
			break
		}
	}
	return operations
}

// latest returns what a ring still holds of the count entries that were put in it, oldest first.
func latest[T any](ring []T, count uint64) []T {
	size := uint64(len(ring))
	var entries []T
	for i := count - min(count, size); i != count; i++ {
		entries = append(entries, ring[i%size])
	}
	return entries
}
