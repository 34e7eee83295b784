package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// exhaustedRegistrations finds a rank that has got no further since ibv_reg_mr ran out of room.
func exhaustedRegistrations(a *analysis) {
	var faults []fault
	for rank := range a.ranks {
		if r := &a.ranks[rank]; r.halted() && r.traced() {
			if call := a.starvedRegistration(r); call != nil {
				faults = append(faults, a.exhaustedRegistration(r, call))
			}
		}
	}
	a.reportFaults(inspect.RegistrationExhausted, faults)
}

func heldRegistration(r *rankState, t *inspect.Thread) *inspect.Registration {
	for i, call := range r.Verbs.Memory.InFlight {
		if call.Held && call.Thread == t.TID && call.Attempts > 1 {
			return &r.Verbs.Memory.InFlight[i]
		}
	}
	return nil
}

// starvedRegistration passes over the failures that a library has worked round.
func (a *analysis) starvedRegistration(r *rankState) *inspect.Registration {
	for i := range r.Threads {
		if call := heldRegistration(r, &r.Threads[i]); call != nil {
			return call
		}
	}
	for i, call := range slices.Backward(r.Verbs.Memory.Failed) {
		outOfRoom := call.Error == "ENOMEM" || call.Error == "EAGAIN" || call.Limit != ""
		if outOfRoom && !call.Superseded && !slices.Contains(call.Access, "on demand") && a.isStuckOn(r, call) {
			return &r.Verbs.Memory.Failed[i]
		}
	}
	return nil
}

func isRetried(r *rankState, call inspect.Registration) bool {
	return call.Attempts > 1 && r.Age(call.Last) < longCall && r.Age(call.Since) >= longCall
}

func (a *analysis) isStuckOn(r *rankState, call inspect.Registration) bool {
	if isRetried(r, call) {
		return true
	}
	for _, w := range r.waits {
		for _, n := range w.needsOf(moving) { // a matched transfer that was under way when it failed
			if n.request != nil && n.request.Since <= call.Last && r.Age(call.Last) >= longCall {
				return true
			}
		}
	}
	if call.Completions != r.Verbs.Completions || r.Age(call.Last) < longCall {
		return false
	}
	if a.waitsBelowMPI(r) && (!r.observed() || len(a.verbs.onCQs[r.Rank.Rank]) > 0) {
		return true
	}
	// It may have put the work aside and gone on, and left a peer waiting for it.
	for waiter := range a.directWaiters(inspect.NewRankSet(r.Rank.Rank)).All() {
		if len(r.waits) > 0 && slices.ContainsFunc(a.verbs.onCQs[waiter], func(w *cqWait) bool { return w.holdsRank }) {
			return true
		}
	}
	return false
}

// spentBudget is the first cgroup that has no object left for a call.
func spentBudget(r *rankState, call *inspect.Registration) *inspect.CgroupBudget {
	if limits := r.Verbs.Memory.Limits; limits != nil && call.Limit == inspect.CgroupLimit {
		for i, budget := range limits.Cgroups {
			if budget.Device == call.Device && budget.MaxObjects != inspect.Unlimited && budget.Objects >= budget.MaxObjects {
				return &limits.Cgroups[i]
			}
		}
	}
	return nil
}

func (a *analysis) neighboursOf(r *rankState) inspect.RankSet {
	return a.where(func(other *rankState) bool { return other.Host == r.Host && other.Verbs != nil })
}

func (a *analysis) proveHeldRegistration(p *proof, n node, r *rankState, call *inspect.Registration) {
	budget := spentBudget(r, call)
	switch {
	case call.Limit == inspect.MemlockLimit:
		a.awaitVerbsOf(p, n, inspect.NewRankSet(r.Rank.Rank))
	case budget != nil && a.ownsBudget(a.neighboursOf(r), budget):
		a.awaitVerbsOf(p, n, a.neighboursOf(r))
	default:
		p.doubtf(n, "a process outside the job may release what rank %d needs", r.Rank.Rank)
	}
}

// ownsBudget reports whether the ranks' objects account for all that a cgroup has handed out.
func (a *analysis) ownsBudget(ranks inspect.RankSet, budget *inspect.CgroupBudget) bool {
	var objects int
	for rank := range ranks.All() {
		v := a.ranks[rank].Verbs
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

func (a *analysis) exhaustedRegistration(r *rankState, call *inspect.Registration) fault {
	rank, limits, budget := r.Rank.Rank, r.Verbs.Memory.Limits, spentBudget(r, call)
	found := fault{rank: r, class: call.Error + string(call.Limit), site: call.Site}
	overMemlock := call.Limit == inspect.MemlockLimit && limits != nil
	raisable := overMemlock && limits.CanRaiseMemlock || budget != nil && budget.Writable
	if raisable {
		found.remedies = []inspect.Remedy{{Action: inspect.RaiseLimit, Rank: rank}}
	}
	found.describe = func(f *finding) {
		why := "though no limit that can be read is exceeded now"
		switch {
		case overMemlock:
			why = "over the memlock limit of " + limitName(limits.MemlockSoft)
		case budget != nil:
			why = fmt.Sprintf("as the RDMA cgroup's %d objects are all taken", budget.MaxObjects)
		}
		f.Summary = fmt.Sprintf("Rank %d cannot register %s: ibv_reg_mr%s fails with %s, %s.", rank, byteSize(call.Length), at(call.Site), call.Error, why)
		describeAttempts(f, r, call)
		if budget != nil {
			f.show(rank, inspect.MemoryLayer, 0, "%s allows %d objects on %s, and all the processes in it share them.", budget.Path, budget.MaxObjects, budget.Device)
		} else if limits != nil {
			f.show(rank, inspect.MemoryLayer, 0, "It has %s pinned. Its memlock limit is %s, and the hard limit is %s.",
				byteSize(limits.Pinned), limitName(limits.MemlockSoft), limitName(limits.MemlockHard))
		}
		a.describeNodeMemory(f, r)
		f.Advice = registrationAdvice(r, call, raisable)
	}
	return found
}

func limitName(limit int64) string {
	if limit == inspect.Unlimited {
		return "unlimited"
	}
	return byteSize(uint64(limit))
}

func describeAttempts(f *finding, r *rankState, call *inspect.Registration) {
	since := fmt.Sprintf("It has not been tried again for %s", span(r.Age(call.Last)))
	switch {
	case call.Held:
		since = "The probe keeps the failure from the program, and retries"
	case isRetried(r, *call):
		since = "The program keeps retrying"
	}
	f.show(r.Rank.Rank, inspect.MemoryLayer, 0, "Thread %d asked %s for %s at %#x %s, and has had %s. %s.",
		call.Thread, call.Device, byteSize(call.Length), call.Address, ago(r, call.Since), plural(int(call.Attempts), "refusal"), since)
}

// describeNodeMemory sets the starved rank beside those on its node that hold the most idle memory.
func (a *analysis) describeNodeMemory(f *finding, starved *rankState) {
	type holding struct {
		count              int
		bytes, inUse, idle uint64
	}
	holdingOf := func(rank int) holding {
		m := &a.ranks[rank].Verbs.Memory
		return holding{m.Count, m.Bytes, m.InUseBytes, m.IdleBytes}
	}
	tell := func(ranks inspect.RankSet, h holding) {
		split := ""
		if h.inUse+h.idle > 0 {
			split = fmt.Sprintf(": %s in use, %s idle", byteSize(h.inUse), byteSize(h.idle))
		}
		f.show(ranks[0].First, inspect.MemoryLayer, 0, "%s %s in %s%s.", capital(subject(ranks, "holds", "each hold")), byteSize(h.bytes), plural(h.count, "registration"), split)
	}
	self := inspect.NewRankSet(starved.Rank.Rank)
	tell(self, holdingOf(starved.Rank.Rank))
	var holdings []holding
	holders := map[holding][]int{}
	for rank := range a.neighboursOf(starved).Without(self).All() {
		h := holdingOf(rank)
		if holders[h] == nil {
			holdings = append(holdings, h)
		}
		holders[h] = append(holders[h], rank)
	}
	slices.SortStableFunc(holdings, func(x, y holding) int { return cmp.Compare(y.idle, x.idle) })
	for _, h := range holdings[:min(len(holdings), mostLines/2)] {
		tell(inspect.NewRankSet(holders[h]...), h)
	}
}

func registrationAdvice(r *rankState, call *inspect.Registration, raisable bool) string {
	advice := "The device itself may be out of room. Bound the registration caches of the ranks on the node, or run fewer ranks on it."
	switch {
	case call.Limit == inspect.MemlockLimit && raisable:
		advice = `Run the job with "ulimit -l unlimited", or have it register less at a time.`
	case call.Limit == inspect.MemlockLimit:
		advice = "Only root can raise memlock beyond its hard limit: in /etc/security/limits.conf, or with LimitMEMLOCK for the scheduler's daemon."
	case call.Limit == inspect.CgroupLimit:
		advice = "Have the cgroup's owner raise hca_object in its rdma.max, or have the other ranks release idle registrations."
	}
	if raisable && !call.Held && !isRetried(r, *call) {
		advice += ` Raising the limit now helps only if the call is tried again, which "mpistuck run --hold-failed-registrations" sees to.`
	}
	return advice
}
