package verbs

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

// HeldRegistration is the Reason of an ibv_reg_mr whose failure the probe keeps back and retries.
type HeldRegistration struct {
	waitgraph.Text
	*inspect.Registration
}

// Registrations adds a Wait for each. It is for whoever could release what the call needs.
func Registrations(j *waits.Job) {
	users := verbsUsers{}
	for r := range j.Seen() {
		for i := 0; r.Traced() && i < len(r.Verbs.Memory.InFlight); i++ {
			call := &r.Verbs.Memory.InFlight[i]
			t := r.Thread(call.Thread)
			if t == nil || !call.Held || call.Attempts <= 1 {
				continue
			}
			w := &waitgraph.Wait{Local: true, Any: true, Strength: waitgraph.Certain, Reason: HeldRegistration{"room to register memory", call}}
			switch budget := SpentBudget(r, call); {
			case call.Limit == inspect.MemlockLimit:
				w.On = users.among(j, r.Party.Ranks)
			case budget != nil && ownsBudget(j, Neighbours(r), budget):
				w.On = users.among(j, Neighbours(r))
			default:
				w.Weaken(waitgraph.Likely, "a process outside the job may release what rank %d needs", r.Number)
			}
			r.Add(t, w)
		}
	}
}

// SpentBudget is the first cgroup that has no object left for a call.
func SpentBudget(r *waits.Rank, call *inspect.Registration) *inspect.CgroupBudget {
	if limits := r.Verbs.Memory.Limits; limits != nil && call.Limit == inspect.CgroupLimit {
		for i, budget := range limits.Cgroups {
			if budget.Device == call.Device && budget.MaxObjects != inspect.Unlimited && budget.Objects >= budget.MaxObjects {
				return &limits.Cgroups[i]
			}
		}
	}
	return nil
}

// Neighbours returns the ranks that use verbs on the same node.
func Neighbours(r *waits.Rank) inspect.RankSet {
	return r.Job.Select(func(other *waits.Rank) bool { return other.Host == r.Host && other.Verbs != nil })
}

// ownsBudget reports whether the ranks' objects account for all that a cgroup has handed out.
func ownsBudget(j *waits.Job, ranks inspect.RankSet, budget *inspect.CgroupBudget) bool {
	var objects int
	for rank := range ranks.All() {
		v := j.At(rank).Verbs
		if v.Memory.Limits == nil || !slices.ContainsFunc(v.Memory.Limits.Cgroups, func(b inspect.CgroupBudget) bool { return b.Path == budget.Path }) {
			continue
		}
		if slices.ContainsFunc(v.QPs, func(qp inspect.QP) bool { return qp.Device != budget.Device }) ||
			slices.ContainsFunc(v.Memory.MRs, func(mr inspect.MR) bool { return mr.Device != budget.Device }) {
			return false
		}
		const pd = 1
		objects += pd + len(v.QPs) + len(v.CQs) + len(v.SRQs) + v.Memory.Count
	}
	return int64(objects) >= budget.Objects
}
