package verbs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/verbs/internal/kernel"
	"mpistuck/verbs/internal/tables"
)

// ErrMovedOn means that a remedy was not applied, because its object is not in the state that the
// remedy is for.
var ErrMovedOn = errors.New("nothing was done")

// Apply carries out wake-cq, ack-events, flush-qp or raise-limit on a process, and says what it did.
// Remedy.Object is the CQ's id for wake-cq, the QP's for flush-qp, and the blocked thread for
// ack-events. Only raise-limit works without the probe.
//
// It reads the object afresh first. The caller makes sure that pid is still the same process.
func Apply(ctx context.Context, pid int, segment *probe.Segment, remedy inspect.Remedy) (what string, err error) {
	reader := NewReader()
	reader.BeginRound(ctx)
	rank, _ := reader.read(ctx, pid, segment, nil, false)
	switch {
	case rank != nil && remedy.Action == inspect.RaiseLimit:
		return raiseLimit(pid, rank)
	case rank == nil || rank.KernelOnly:
		return "", fmt.Errorf(`%s needs the probe in the rank; start the job with "mpistuck run"`, remedy.Action)
	case remedy.Action == inspect.WakeCQ:
		return wakeCQ(ctx, segment, rank, remedy.Object)
	case remedy.Action == inspect.AckEvents:
		return ackEvents(ctx, segment, rank, remedy.Object)
	case remedy.Action == inspect.FlushQP:
		return flushQP(ctx, segment, rank, remedy.Object)
	}
	return "", fmt.Errorf("%q is not a verbs remedy", remedy.Action)
}

func movedOn(format string, args ...any) error {
	return fmt.Errorf("%s; %w", fmt.Sprintf(format, args...), ErrMovedOn)
}

// outcome puts the probe's answer into words.
func outcome(done, object string, err error) (string, error) {
	switch {
	case err == nil:
		return done, nil
	case errors.Is(err, syscall.ESTALE):
		return "", movedOn("%s changed just now", object)
	case errors.Is(err, syscall.EIDRM):
		return "", movedOn("%s is gone, or is being destroyed", object)
	case errors.Is(err, syscall.EALREADY):
		return "", movedOn("%s has been woken already, and nothing has taken that event", object)
	}
	return "", fmt.Errorf("the probe could not act on %s: %w", object, err)
}

func wakeCQ(ctx context.Context, segment *probe.Segment, rank *tables.Rank, id uint64) (string, error) {
	at := slices.IndexFunc(rank.CQs[:len(rank.CQFacts)], func(cq inspect.CQ) bool { return cq.ID == id })
	name := fmt.Sprintf("CQ %d", id)
	switch {
	case at < 0:
		return "", movedOn("the probe knows no %s", name)
	case !rank.CQs[at].HasChannel:
		return "", movedOn("%s has no completion channel, so nothing sleeps on it", name)
	case rank.CQs[at].CannotWake:
		return "", fmt.Errorf("wake-cq is not known to be safe on %s of %s: it needs an RC QP, and a CQ that is polled through libibverbs", name, rank.CQs[at].Device)
	case !rank.CQs[at].MayMissCompletion():
		return "", movedOn("%s shows no sign of a completion that raised no event", name)
	}
	return outcome("raised one completion event for "+name, name, tables.WakeCQ(ctx, segment, id, rank.CQFacts[at]))
}

func ackEvents(ctx context.Context, segment *probe.Segment, rank *tables.Rank, thread uint64) (string, error) {
	at := slices.IndexFunc(rank.Calls, func(call inspect.VerbsCall) bool {
		return uint64(call.Thread) == thread && len(rank.Blockers(call)) > 0
	})
	if at < 0 {
		return "", movedOn("thread %d is not waiting for an event to be acked", thread)
	}
	call := rank.Calls[at]
	name := fmt.Sprintf("%s %d", call.Destroys, call.Object)
	count, err := tables.AckEvents(ctx, segment, call)
	events := "the event"
	if count > 1 {
		events = fmt.Sprintf("the %d events", count)
	}
	return outcome(fmt.Sprintf("acked %s of %s that %s waited for", events, name, call.Name), name, err)
}

func flushQP(ctx context.Context, segment *probe.Segment, rank *tables.Rank, id uint64) (string, error) {
	at := slices.IndexFunc(rank.QPs[:len(rank.QPFacts)], func(qp inspect.QP) bool { return qp.ID == id })
	if at < 0 {
		return "", movedOn("the probe knows no QP with the id %d", id)
	}
	qp := rank.QPs[at]
	name := fmt.Sprintf("QP %d on %s", qp.QPN, qp.Device)
	if qp.FromRing {
		return "", fmt.Errorf("flush-qp is not known to be safe on %s, which the program drives past libibverbs", name)
	}
	// A QP in ERR is moved again: Soft-RoCE, for one, flushes its receives only when it is told to.
	if qp.Unobserved == "" && qp.Sends.Outstanding+qp.Recvs.Outstanding == 0 {
		return "", movedOn("%s has no outstanding work request", name)
	}
	done := fmt.Sprintf("moved %s to the error state, which fails its outstanding work requests", name)
	return outcome(done, name, tables.FlushQP(ctx, segment, id, rank.QPFacts[at]))
}

func raiseLimit(pid int, rank *tables.Rank) (string, error) {
	limits := rank.Memory.Limits
	if limits == nil {
		return "", movedOn("no use of registered memory can be seen in the rank")
	}
	// Without the probe no failure can be seen, so the user's word is taken for it.
	if rank.KernelOnly {
		return raiseMemlock(pid, limits)
	}
	for _, call := range slices.Backward(slices.Concat(rank.Memory.Failed, rank.Memory.InFlight)) {
		switch {
		case call.Superseded:
		case call.Limit == inspect.MemlockLimit:
			return raiseMemlock(pid, limits)
		case call.Limit == inspect.CgroupLimit:
			return liftBudgets(spentBudgets(limits, call.Device))
		}
	}
	return "", movedOn("no failed registration is held back by a limit now")
}

func raiseMemlock(pid int, limits *inspect.Limits) (string, error) {
	switch {
	case limits.MemlockSoft == inspect.Unlimited:
		return "", movedOn("memlock is unlimited already")
	case !limits.CanRaiseMemlock:
		return "", fmt.Errorf("memlock is at its hard limit of %d KiB; root can raise it with \"prlimit --pid %d --memlock=unlimited\"",
			limits.MemlockHard>>10, pid)
	}
	raised, err := kernel.RaiseMemlock(pid)
	if err != nil {
		return "", fmt.Errorf("raising memlock: %w", err)
	}
	to := "unlimited"
	if raised != inspect.Unlimited {
		to = fmt.Sprintf("its hard limit of %d KiB", raised>>10)
	}
	return fmt.Sprintf("raised memlock from %d KiB to %s", limits.MemlockSoft>>10, to), nil
}

func liftBudgets(budgets []inspect.CgroupBudget) (string, error) {
	// Lifting some of them would change the node and free nothing.
	for _, budget := range budgets {
		if !budget.Writable {
			return "", fmt.Errorf("you may not change the RDMA cgroup's limit; its owner can write %q to %s/rdma.max",
				budget.Device+" hca_object=max", budget.Path)
		}
	}
	var done []string
	for _, budget := range budgets {
		if err := kernel.LiftBudget(budget); err != nil {
			return strings.Join(done, "; "), fmt.Errorf("lifting the RDMA cgroup's limit: %w", err)
		}
		done = append(done, fmt.Sprintf("lifted the limit of %d objects on %s in %s/rdma.max", budget.MaxObjects, budget.Device, budget.Path))
	}
	return strings.Join(done, "; "), nil
}
