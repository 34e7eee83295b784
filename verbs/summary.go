package verbs

import (
	"slices"

	"mpistuck/inspect"
)

// How many objects of each kind a summary keeps.
const (
	summaryQPs     = 64
	summaryMRs     = 8
	summaryObjects = 16
)

// summarise cuts the long lists down, keeping what a diagnosis could need.
func summarise(v *inspect.Verbs) {
	type object struct {
		kind inspect.ObjectKind
		id   uint64
	}
	destroyed := map[object]bool{}
	for _, call := range v.Calls {
		destroyed[object{call.Destroys, call.Object}] = call.Destroys != ""
	}
	v.QPs, v.Omitted.QPs = keep(v.QPs, summaryQPs, func(qp *inspect.QP) int {
		return urgency(destroyed[object{inspect.QPObject, qp.ID}], qp.Failure != nil && !qp.Failure.Flushed,
			qp.State == "ERR" || qp.State == "SQE", qp.Sends.Signalled > 0, qp.FromRing && qp.Type != "RC" && qp.Type != "DCI", qp.Sends.Outstanding > 0)
	})
	v.SRQs, v.Omitted.SRQs = keep(v.SRQs, summaryObjects, func(srq *inspect.SRQ) int {
		return urgency(destroyed[object{inspect.SRQObject, srq.ID}], srq.Recvs.Outstanding == 0)
	})
	v.CQs, v.Omitted.CQs = keep(v.CQs, summaryQPs, func(cq *inspect.CQ) int {
		return urgency(destroyed[object{inspect.CQObject, cq.ID}], cq.MayMissCompletion(), cq.WaitingSince != 0, cq.Errors > 0, len(cq.Sleepers) > 0)
	})
	v.CMIDs, v.Omitted.CMIDs = keep(v.CMIDs, summaryObjects, func(id *inspect.CMID) int {
		return urgency(id.Destroying, id.Unacked > 0, id.State != "connected")
	})
	v.Events, v.Omitted.Events = keep(v.Events, summaryObjects, func(event *inspect.Event) int {
		return urgency(destroyed[object{event.On, event.Object}])
	})
	v.Memory.MRs, v.Omitted.MRs = keep(v.Memory.MRs, summaryMRs, func(mr *inspect.MR) int {
		return urgency(len(v.Memory.Overlaps) > 0 && slices.Contains(v.Memory.Overlaps[0].MRs[:], mr.ID))
	})
}

// urgency is the place of the first sign that holds. Less is more urgent.
func urgency(signs ...bool) int {
	return slices.Index(append(signs, true), true)
}

// keep returns the most urgent objects in their order, and how many it left out.
func keep[T any](objects []T, most int, urgency func(*T) int) (kept []T, omitted int) {
	if len(objects) <= most {
		return objects, 0
	}
	places, urgencies := make([]int, len(objects)), make([]int, len(objects))
	for i := range objects {
		places[i], urgencies[i] = i, urgency(&objects[i])
	}
	slices.SortStableFunc(places, func(a, b int) int { return urgencies[a] - urgencies[b] })
	slices.Sort(places[:most])
	for _, place := range places[:most] {
		kept = append(kept, objects[place])
	}
	return kept, len(objects) - most
}
