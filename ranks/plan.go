package ranks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/order"
)

// planner fills in what a plan does and risks, and its object where none was given.
type planner func(*inspect.Snapshot, *inspect.Rank, *inspect.Plan) error

var planners = map[inspect.Action]planner{
	inspect.WakeCQ: planWakeCQ, inspect.WakePoll: planWakePoll, inspect.AckEvents: planAckEvents,
	inspect.RaiseLimit: planRaiseLimit, inspect.FlushQP: planFlushQP, inspect.Continue: planContinue,
	inspect.Signal: planSignal, inspect.Abort: planAbort,
}

func (actor) Plan(s *inspect.Snapshot, remedy inspect.Remedy) (inspect.Plan, error) {
	r, describe := s.Rank(remedy.Rank), planners[remedy.Action]
	switch {
	case describe == nil:
		return inspect.Plan{}, fmt.Errorf("there is no action %q", remedy.Action)
	case r == nil:
		return inspect.Plan{}, fmt.Errorf("rank %d was not reached, so nothing can be done to it", remedy.Rank)
	case r.State.Dead():
		return inspect.Plan{}, fmt.Errorf("rank %d has ended, so nothing can be done to it", remedy.Rank)
	case r.Held && remedy.Action != inspect.Abort:
		return inspect.Plan{}, fmt.Errorf("rank %d is held; resume it first", remedy.Rank)
	}
	plan := inspect.Plan{Remedy: remedy, Host: r.Host, PID: r.PID, Started: r.Started}
	if err := describe(s, r, &plan); err != nil {
		return inspect.Plan{}, fmt.Errorf("%s does not apply to rank %d: %w", remedy.Action, r.Rank, err)
	}
	if r.Trend.Progressed {
		plan.Risks += " The rank is making progress as it is."
	} else if !r.Held {
		pinState(s, r, &plan)
	}
	return plan, nil
}

// pinState notes what stood still, and so must still do when the plan is applied.
func pinState(s *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) {
	plan.Sequences = map[int]uint64{}
	for _, t := range r.Threads {
		if t.Sequence != 0 && (t.Trend.Unchanged || !r.Trend.Known) {
			plan.Sequences[t.TID] = t.Sequence
		}
	}
	if t := s.Lead(r); t.Syscall != nil && t.Syscall.Forever && t.Trend.InState > 0 {
		plan.Sleepers = map[int]string{t.TID: t.Syscall.Name}
	}
}

func who(r *inspect.Rank) string { return fmt.Sprintf("rank %d (pid %d on %s)", r.Rank, r.PID, r.Host) }

// choose returns the object that the plan names, or else the only one that fits.
func choose[T any](plan *inspect.Plan, objects []T, id func(T) uint64, fits func(T) bool, what string) (T, error) {
	found := slices.DeleteFunc(slices.Clone(objects), func(object T) bool {
		return id(object) != plan.Object && (plan.Object != 0 || !fits(object))
	})
	var none T
	switch {
	case len(found) == 0:
		return none, fmt.Errorf("it has no %s", what)
	case len(found) > 1 && plan.Object == 0:
		return none, fmt.Errorf("it has more than one %s, and no finding says which is at fault", what)
	}
	plan.Object = id(found[0])
	return found[0], nil
}

func probedVerbs(r *inspect.Rank) (*inspect.Verbs, error) {
	switch {
	case !r.Probed:
		return nil, errors.New(`it needs the probe; start the job with "mpistuck run"`)
	case r.Verbs == nil || r.Verbs.KernelOnly:
		return nil, errors.New("the probe's verbs tables could not be read")
	}
	return r.Verbs, nil
}

func planWakeCQ(_ *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	v, err := probedVerbs(r)
	if err != nil {
		return err
	}
	cq, err := choose(plan, v.CQs, func(cq inspect.CQ) uint64 { return cq.ID },
		func(cq inspect.CQ) bool { return cq.MayMissCompletion() }, "CQ that may hold a completion which raised no event")
	plan.Does = fmt.Sprintf("Raise one completion event for CQ %d of %s, so that the thread which waits for one polls the CQ again.", cq.ID, who(r))
	plan.Risks = "If the CQ is empty, the program gets an event without a completion, which verbs allows. The race remains, and may strike again."
	return err
}

func planAckEvents(_ *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	v, err := probedVerbs(r)
	if err != nil {
		return err
	}
	call, err := choose(plan, v.Calls, func(call inspect.VerbsCall) uint64 { return uint64(call.Thread) },
		func(call inspect.VerbsCall) bool { return len(v.Blockers(call)) > 0 }, "call that waits for an event to be acked")
	plan.Does = fmt.Sprintf("Ack the events of %s %d that %s took and never acked, so that %s returns.", call.Destroys, call.Object, who(r), call.Name)
	plan.Risks = "If another thread is still handling one of those events, the object is destroyed beneath it, and the rank may crash."
	return err
}

func planFlushQP(_ *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	v, err := probedVerbs(r)
	if err != nil {
		return err
	}
	qp, err := choose(plan, v.QPs, func(qp inspect.QP) uint64 { return qp.ID },
		func(qp inspect.QP) bool { return qp.Sends.Outstanding > 0 }, "QP with outstanding sends")
	plan.Does = fmt.Sprintf("Move QP %d on %s of %s to the error state, so that its outstanding work requests (%d) complete with an error.",
		qp.QPN, qp.Device, who(r), qp.Sends.Outstanding+qp.Recvs.Outstanding)
	plan.Risks = "Their data is lost, and the connection cannot be used again. Most MPI libraries then end the job."
	return err
}

func planRaiseLimit(_ *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	if r.Verbs == nil || r.Verbs.Memory.Limits == nil {
		return errors.New("no use of registered memory can be seen there")
	}
	memory := r.Verbs.Memory
	for _, call := range slices.Backward(slices.Concat(memory.Failed, memory.InFlight)) {
		if call.Superseded || call.Limit == "" {
			continue
		}
		if call.Limit == inspect.MemlockLimit {
			break
		}
		plan.Does = fmt.Sprintf("Lift the RDMA cgroup's limit on the objects of %s, which holds back %s.", call.Device, who(r))
		plan.Risks = "The limit is lifted for every process in that cgroup, and stays so after the job. A library that never retries stays stuck."
		return nil
	}
	switch limits := memory.Limits; {
	case limits.MemlockSoft == inspect.Unlimited:
		return errors.New("memlock is unlimited already")
	case !limits.CanRaiseMemlock:
		return fmt.Errorf("memlock is at its hard limit; root can raise it with \"prlimit --pid %d --memlock=unlimited\" on %s", r.PID, r.Host)
	}
	plan.Does = fmt.Sprintf("Raise the memlock limit of %s from %d KiB, as far as your rights go.", who(r), memory.Limits.MemlockSoft>>10)
	plan.Risks = "The rank may then pin more of the node's memory. A library that never retries stays stuck, unless the job runs with --hold-failed-registrations."
	return nil
}

func planWakePoll(s *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	// Helper threads sleep in poll too, so only the leading one is picked unasked.
	t := r.Thread(cmp.Or(int(plan.Object), s.Lead(r).TID))
	if t == nil || !t.Syscall.IsPoll() {
		return errors.New("the thread is not asleep in poll, select or epoll_wait")
	}
	plan.Object = uint64(t.TID)
	plan.Does = fmt.Sprintf("Make the %s of thread %d of %s return 0, as if its time were up.", t.Syscall.Name, t.TID, who(r))
	plan.Risks = "Event loops take that as an idle turn, but code that counts on an endless wait never returning 0 may fail. The thread may fall asleep again."
	return nil
}

func planContinue(_ *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	if r.State != inspect.Stopped {
		return errors.New("it is not stopped by a signal")
	}
	plan.Does = fmt.Sprintf("Send SIGCONT to %s.", who(r))
	plan.Risks = "Someone may have stopped it on purpose, as a scheduler does to suspend a job. One that the terminal stopped will stop again."
	return nil
}

func planSignal(_ *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	const lastSignal = 64
	if plan.Object = cmp.Or(plan.Object, uint64(syscall.SIGTERM)); plan.Object > lastSignal {
		return fmt.Errorf("there is no signal %d", plan.Object)
	}
	plan.Does = fmt.Sprintf("Send %s to %s.", order.SignalName(plan.Object), who(r))
	plan.Risks = "Unless the program handles it, most signals end the rank, and with it the job."
	return nil
}

func planAbort(_ *inspect.Snapshot, r *inspect.Rank, plan *inspect.Plan) error {
	plan.Does = fmt.Sprintf("End the job: send SIGABRT to %s, which leaves a core file where limits allow, and then kill the ranks that the launcher leaves.", who(r))
	plan.Risks = "All work that the job has not saved is lost."
	return nil
}
