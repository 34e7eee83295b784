package rules

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
)

// exhaustedRegistrations finds a rank that has got no further since ibv_reg_mr ran out of room.
func exhaustedRegistrations(a *analysis) {
	var faults []fault
	for r := range a.Seen() {
		if r.Stalled() && r.Traced() {
			if call := a.starvedRegistration(r); call != nil {
				faults = append(faults, a.exhaustedRegistration(r, call))
			}
		}
	}
	a.reportFaults(inspect.RegistrationExhausted, faults)
}

// starvedRegistration passes over the failures that a library has worked round.
func (a *analysis) starvedRegistration(r *waits.Rank) *inspect.Registration {
	for _, held := range waits.Of[verbs.HeldRegistration](r) {
		return held.Registration
	}
	for i, call := range slices.Backward(r.Verbs.Memory.Failed) {
		outOfRoom := call.Error == "ENOMEM" || call.Error == "EAGAIN" || call.Limit != ""
		if outOfRoom && !call.Superseded && !slices.Contains(call.Access, "on demand") && a.isStuckOn(r, call) {
			return &r.Verbs.Memory.Failed[i]
		}
	}
	return nil
}

func isRetried(r *waits.Rank, call inspect.Registration) bool {
	return call.Attempts > 1 && r.Age(call.Last) < waits.LongCall && r.Age(call.Since) >= waits.LongCall
}

func (a *analysis) isStuckOn(r *waits.Rank, call inspect.Registration) bool {
	if isRetried(r, call) {
		return true
	}
	for _, c := range callsOf(r) {
		for _, n := range c.In(mpi.Matched) { // a matched transfer that was under way when it failed
			if n.Request != nil && n.Request.Since <= call.Last && r.Age(call.Last) >= waits.LongCall {
				return true
			}
		}
	}
	if call.Completions != r.Verbs.Completions || r.Age(call.Last) < waits.LongCall {
		return false
	}
	if waitsBelowMPI(r) && (!r.Observed() || waits.Has(r, func(*verbs.CQWait) bool { return true })) {
		return true
	}
	// It may have put the work aside and gone on, and left a peer waiting for it.
	for waiter := range a.DirectWaiters(inspect.NewRankSet(r.Number)).All() {
		if len(r.Waits) > 0 && waitsOnCQ(a.At(waiter)) {
			return true
		}
	}
	return false
}

func (a *analysis) exhaustedRegistration(r *waits.Rank, call *inspect.Registration) fault {
	rank, limits, budget := r.Number, r.Verbs.Memory.Limits, verbs.SpentBudget(r, call)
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
		f.Summary = fmt.Sprintf("Rank %d cannot register %s: ibv_reg_mr%s fails with %s, %s.", rank, words.Size(call.Length), words.At(call.Site), call.Error, why)
		describeAttempts(f, r, call)
		if budget != nil {
			f.show(rank, inspect.MemoryLayer, 0, "%s allows %d objects on %s, and all the processes in it share them.", budget.Path, budget.MaxObjects, budget.Device)
		} else if limits != nil {
			f.show(rank, inspect.MemoryLayer, 0, "It has %s pinned. Its memlock limit is %s, and the hard limit is %s.",
				words.Size(limits.Pinned), limitName(limits.MemlockSoft), limitName(limits.MemlockHard))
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
	return words.Size(uint64(limit))
}

func describeAttempts(f *finding, r *waits.Rank, call *inspect.Registration) {
	since := fmt.Sprintf("It has not been tried again for %s", words.Span(r.Age(call.Last)))
	switch {
	case call.Held:
		since = "The probe keeps the failure from the program, and retries"
	case isRetried(r, *call):
		since = "The program keeps retrying"
	}
	f.show(r.Number, inspect.MemoryLayer, 0, "Thread %d asked %s for %s at %#x %s, and has had %s. %s.",
		call.Thread, call.Device, words.Size(call.Length), call.Address, ago(r, call.Since), words.Plural(call.Attempts, "refusal"), since)
}

// describeNodeMemory sets the starved rank beside those on its node that hold the most idle memory.
func (a *analysis) describeNodeMemory(f *finding, starved *waits.Rank) {
	type holding struct {
		count              int
		bytes, inUse, idle uint64
	}
	holdingOf := func(rank int) holding {
		m := a.At(rank).Verbs.Memory
		return holding{m.Count, m.Bytes, m.InUseBytes, m.IdleBytes}
	}
	tell := func(ranks inspect.RankSet, h holding) {
		split := ""
		if h.inUse+h.idle > 0 {
			split = fmt.Sprintf(": %s in use, %s idle", words.Size(h.inUse), words.Size(h.idle))
		}
		f.show(ranks[0].First, inspect.MemoryLayer, 0, "%s %s in %s%s.", words.Capital(words.Subject(ranks, "holds", "each hold")), words.Size(h.bytes), words.Plural(h.count, "registration"), split)
	}
	self := inspect.NewRankSet(starved.Number)
	tell(self, holdingOf(starved.Number))
	var holdings []holding
	holders := map[holding][]int{}
	for rank := range verbs.Neighbours(starved).Without(self).All() {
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

func registrationAdvice(r *waits.Rank, call *inspect.Registration, raisable bool) string {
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
