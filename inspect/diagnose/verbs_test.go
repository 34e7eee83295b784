package diagnose

import (
	"testing"
	"time"

	"mpistuck/inspect"
)

func TestLostWakeups(t *testing.T) {
	proven, suspected := []string{"lost-wakeup proven 1/2 wake-cq:1:2"}, []string{"lost-wakeup suspected 1/2 wake-cq:1:2"}
	inEpoll := func(j chainJob, fds ...int) {
		j.cq(1).Sleepers = nil
		j.block(j.main(1), "epoll_wait", fds...)
	}
	runChainCases(t, chainJob.miss, []chainCase{
		{"everyone is blocked", func(chainJob) {}, proven, []string{"armed and holds 1 completion", "event at app.c:10, then poll at app.c:11, then arm at app.c:12, then sleep"}},
		{"the sender waits in MPI", func(j chainJob) { j.receive(0, 2) }, []string{"lost-wakeup proven 1/0,2 wake-cq:1:2"}, nil},
		{"the sender has a second thread", func(j chainJob) { j.receive(0, 2); j.addThread(0) },
			[]string{"lost-wakeup suspected 1/0,2 wake-cq:1:2"}, []string{"may still use verbs"}},
		{"the sender computes", func(j chainJob) { j.cq(0).Sleepers, j.Ranks[0].Threads = nil, nil; j.addThread(0) }, suspected, nil},
		{"the sender is outside the job", func(j chainJob) { j.from(1).Peer = "b" }, suspected, []string{"not among the ranks"}},
		{"a message is under way", func(j chainJob) { j.send(0, "send"); j.to(0).Sends.Requests[0].Posted = chainNow }, suspected, []string{"may still arrive"}},
		{"a datagram may come", func(j chainJob) { j.from(1).Type, j.from(1).PeerQPN = "UD", 0 }, suspected, nil},
		{"in epoll", func(j chainJob) { inEpoll(j, chainChannel) }, proven, []string{"sleeps in epoll_wait"}},
		{"in epoll with a socket", func(j chainJob) { inEpoll(j, chainChannel, 9) }, suspected, []string{"also waits for fd 9"}},
		{"in epoll with a time limit", func(j chainJob) { inEpoll(j, chainChannel); j.main(1).Syscall.Forever = false }, suspected, nil},
		{"never re-armed", func(j chainJob) { j.sleep("event poll", 1) }, proven, []string{"the CQ is not armed"}},
		{"not drained", func(j chainJob) { j.sleep("event arm poll", 1) }, proven, []string{"did not empty"}},
		{"from the order of calls", chainJob.hideCQs, suspected, []string{"Rank 0 has posted 2 requests to QP 22, and rank 1 has polled 1"}},
		{"in one sample", func(j chainJob) { j.Ranks[1].Trend, j.main(1).Trend = inspect.Trend{}, inspect.ThreadTrend{} }, suspected, nil},
		{"on a device without RC", func(j chainJob) { j.cq(1).CannotWake = true }, []string{"lost-wakeup proven 1/2"}, nil},
		{"the event is on its way", func(j chainJob) { j.cq(1).EventQueued = new(true) }, []string{"straggler suspected 0/1-2"}, nil},
	})
}

func TestRightfulSleepersOnCQs(t *testing.T) {
	slow := []string{"straggler suspected 0/1-2"}
	asHelper := func(j chainJob) {
		j.sleep("event poll arm", 1)
		j.receive(1, 0)
		helper := j.addThread(1)
		j.block(helper, "epoll_wait", chainChannel)
		helper.Library, helper.Stack, j.from(1).Type, j.from(1).PeerQPN = true, 0, "UD", 0
	}
	runChainCases(t, func(j chainJob) { j.sleep("event arm poll", 1, 2) }, []chainCase{
		{"wait for a slow sender", func(chainJob) {}, slow, []string{"ibv_get_cq_event on CQ 2"}},
		{"on a device that hides its CQs", chainJob.hideCQs, slow, nil},
		{"in a faulty loop that has missed nothing", func(j chainJob) { j.sleep("event poll arm", 1, 2); j.hideCQs() }, slow, nil},
		{"sleep through unsolicited messages", func(j chainJob) { j.cq(1).SolicitedOnly, j.cq(1).Waiting = true, new(3) }, slow, nil},
		{"leave send completions for later", func(j chainJob) {
			j.Ranks[1].Verbs.CQs[0] = inspect.CQ{ID: 1, HasChannel: true, Channel: chainChannel, Waiting: new(2), Sleepers: j.cq(1).Sleepers}
		}, slow, nil},
		{"in a ring, whose arm is only inferred", func(j chainJob) { j.cq(1).FromRing, j.cq(1).Waiting = true, new(1) }, slow, nil},
		{"as a transport's helper, while the program polls", func(j chainJob) { asHelper(j); j.hideCQs() }, slow, nil},
		{"as that helper, beside a completion that the transport has left", func(j chainJob) { asHelper(j); j.cq(1).Waiting = new(1) }, slow, nil},
		{"close a cycle with MPI", func(j chainJob) { j.receive(0, 2) }, []string{"deadlock proven 0-2/"}, nil},
		{"close no cycle beside a thread at work", func(j chainJob) { j.receive(0, 2); j.addThread(1) }, []string{"straggler suspected 1/0,2"}, nil},
	})
}

func TestUnackedEvents(t *testing.T) {
	proven, suspected := []string{"unacked-event proven 1/2 ack-events:1:101"}, []string{"unacked-event suspected 1/2 ack-events:1:101"}
	runChainCases(t, func(j chainJob) {
		v := j.Ranks[1].Verbs
		v.CMIDs = []inspect.CMID{{ID: 4, State: "disconnected", Local: "a:1", Peer: "b:2"}}
		v.Events = []inspect.Event{{Source: inspect.CMEvent, Name: "DISCONNECTED", On: inspect.CMIDObject, Object: 4, Count: 1, Thread: 101, Site: chainSite(7)}}
		v.Calls = []inspect.VerbsCall{{Name: "rdma_destroy_id", Thread: 101, Since: chainEarlier, Destroys: inspect.CMIDObject, Object: 4}}
		j.block(j.main(1), "futex")
		j.sleep("arm poll", 2)
	}, []chainCase{
		{"by the destroying thread", func(chainJob) {}, proven, []string{"DISCONNECTED event taken at app.c:7", "(disconnected)", "peer is b:2", "rdma_ack_cm_event"}},
		{"by a thread at work", func(j chainJob) { j.Ranks[1].Verbs.Events[0].Thread = j.addThread(1).TID }, suspected, []string{"may yet ack"}},
		{"by a thread that waits for the next", func(j chainJob) {
			v, t := j.Ranks[1].Verbs, j.addThread(1)
			j.block(t, "write")
			v.Events[0].Thread, v.Calls = t.TID, append(v.Calls, inspect.VerbsCall{Name: "rdma_get_cm_event", Thread: t.TID})
		}, proven, nil},
		{"of another id", func(j chainJob) { j.Ranks[1].Verbs.Events[0].Object = 3 }, []string{"straggler suspected 1/2"}, nil},
		{"none, but a mutex", func(j chainJob) {
			j.Ranks[1].Verbs.Events = nil
			owner := j.addThread(1).TID
			j.main(1).Syscall.Lock = &inspect.Lock{Kind: inspect.Mutex, Owner: owner}
		}, []string{"lock-wait suspected 1/2"}, []string{"thread 201 holds", "All its events have been acked", "CM id 4"}},
	})
}

func TestExhaustedRegistrations(t *testing.T) {
	memory := func(j chainJob) *inspect.Memory { return &j.Ranks[1].Verbs.Memory }
	hold := func(j chainJob) {
		call := memory(j).Failed[0]
		call.Held, call.Attempts, call.Last = true, 100, chainNow
		memory(j).InFlight, j.cq(1).Sleepers, j.main(1).Syscall = []inspect.Registration{call}, nil, nil
	}
	inCgroup := func(j chainJob, objects int64) {
		memory(j).Failed[0].Error, memory(j).Failed[0].Limit = "EAGAIN", inspect.CgroupLimit
		for rank := range j.Ranks {
			j.Ranks[rank].Verbs.Memory.Limits = &inspect.Limits{Cgroups: []inspect.CgroupBudget{{Path: "/job", Device: "rxe0", Objects: objects, MaxObjects: objects, Writable: true}}}
		}
		hold(j)
	}
	raisable, hopeless := []string{"registration-exhausted proven 1/0,2 raise-limit:1:0"}, []string{"registration-exhausted proven 1/0,2"}
	unrelated := []string{"deadlock proven 0-2/"}
	runChainCases(t, func(j chainJob) {
		j.sleep("arm poll", 1, 2)
		j.receive(0, 2)
		j.Ranks[0].Verbs.Memory = inspect.Memory{Count: 8, Bytes: 8 << 20, IdleBytes: 8 << 20}
		*memory(j) = inspect.Memory{
			Limits: &inspect.Limits{MemlockSoft: 1 << 19, MemlockHard: inspect.Unlimited, CanRaiseMemlock: true},
			Failed: []inspect.Registration{{
				Device: "rxe0", Length: 1 << 20, Thread: 101, Error: "ENOMEM", Limit: inspect.MemlockLimit,
				Attempts: 1, Since: chainEarlier, Last: chainEarlier, Completions: 2,
			}},
		}
	}, []chainCase{
		{"never retried", func(chainJob) {}, raisable, []string{"1 MiB", "ENOMEM", "limit of 512 KiB", "Rank 0 holds 8 MiB in 8 registrations: 0 bytes in use, 8 MiB idle", "--hold-failed"}},
		{"held", hold, raisable, []string{"The probe keeps the failure"}},
		{"at the hard limit", func(j chainJob) { memory(j).Limits.CanRaiseMemlock = false }, hopeless, []string{"limits.conf"}},
		{"with no limit", func(j chainJob) { memory(j).Failed[0].Limit = "" }, hopeless, []string{"The device itself"}},
		{"in the job's own cgroup", func(j chainJob) { inCgroup(j, 3*5+8) }, raisable, []string{"EAGAIN", "/job allows 23 objects"}},
		{"in a cgroup with strangers", func(j chainJob) { inCgroup(j, 50) }, []string{"registration-exhausted suspected 1/0,2 raise-limit:1:0"}, nil},
		{"registered since", func(j chainJob) { memory(j).Failed[0].Superseded = true }, unrelated, nil},
		{"worked round", func(j chainJob) { j.Ranks[1].Verbs.Completions++ }, unrelated, nil},
		{"only a test for a feature", func(j chainJob) { memory(j).Failed[0].Access = []string{"on demand"} }, unrelated, nil},
		{"beside a deadlock in MPI", func(j chainJob) { j.receive(1, 0); j.receive(2, 1) }, unrelated, nil},
	})
}

func TestUninterruptibleSleeps(t *testing.T) {
	asleep, slow := "uninterruptible-sleep suspected 1/2", []string{"straggler suspected 1/2"}
	enter := func(t *inspect.Thread, wchan string) {
		t.State, t.Wchan, t.Trend = inspect.Uninterruptible, wchan, inspect.ThreadTrend{Unchanged: true, InState: time.Second}
	}
	overlap := func(j chainJob) {
		j.Ranks[1].Verbs.Memory.Overlaps = []inspect.Overlap{{Address: 4096, Length: 4096, Devices: [2]string{"rxe0", "rxe1"}}}
	}
	runChainCases(t, func(j chainJob) { j.sleep("arm poll", 2); enter(j.main(1), "rpc_wait_bit_killable") }, []chainCase{
		{"on a file server", func(chainJob) {}, []string{asleep}, []string{"waits for an NFS server", "cat /proc/101/task/101/stack"}},
		{"without the probe", func(j chainJob) { j.Ranks[1].Verbs, j.Ranks[2].Verbs = nil, nil }, []string{"uninterruptible-sleep suspected 1/"}, nil},
		{"behind another thread", func(j chainJob) {
			enter(j.main(1), "rwsem_down_write_slowpath")
			enter(j.addThread(1), "percpu_rwsem_wait")
		},
			[]string{asleep}, []string{"Thread 201 has been in state D", "frozen filesystem", "Thread 101 is in state D behind it"}},
		{"while registering a shared page", func(j chainJob) {
			overlap(j)
			j.Ranks[1].Verbs.Memory.InFlight = []inspect.Registration{{Device: "rxe1", Address: 8001, Length: 4200, Thread: 101, Since: chainEarlier}}
		}, []string{asleep, "registration-overlap suspected 1/"}, []string{"in ibv_reg_mr", "4200 bytes at 0x1f41 with rxe1", "both hold the 4096 bytes at 0x1000"}},
		{"in passing", func(j chainJob) { j.main(1).Trend = inspect.ThreadTrend{Ran: true} }, slow, nil},
		{"an overlap alone", func(j chainJob) { overlap(j); j.main(1).State = inspect.Sleeping }, slow, nil},
	})
}

func TestUnreadyReceivers(t *testing.T) {
	suspected, stall := []string{"receiver-not-ready suspected 0-1/ flush-qp:0:2"}, "straggler suspected 1/0"
	runChainCases(t, func(j chainJob) { j.send(0, "send"); j.from(1).Recvs = inspect.WorkQueue{Posted: 1} }, []chainCase{
		{"with the port's count", func(j chainJob) { j.count("rcvd_rnr_err") }, suspected, []string{"rank 1 has no receive posted", "rcvd_rnr_err rose by 9", "retries for ever"}},
		{"on a device that hides its CQs", chainJob.hideCQs, suspected, nil},
		{"both blocked", func(j chainJob) { j.to(0).SendCQ = 2; j.sleep("arm poll", 0); j.receive(1, 0) },
			[]string{"receiver-not-ready proven 0-1/ flush-qp:0:2"}, nil},
		{"receives used up and not polled", func(j chainJob) { j.from(1).Recvs.Outstanding, j.cq(1).Waiting = 1, new(1); j.count("out_of_buffer") }, suspected, nil},
		{"another job's refusals", func(j chainJob) { j.from(1).Recvs.Outstanding = 1; j.count("rcvd_rnr_err") }, []string{stall}, nil},
		{"a write needs no receive", func(j chainJob) { j.send(0, "RDMA write") }, []string{stall}, nil},
		{"just posted", func(j chainJob) { j.to(0).Sends.Requests[0].Posted = chainNow }, []string{stall}, nil},
		{"delivered and not yet polled", func(j chainJob) { j.to(0).SendPSN, j.Ranks[0].Verbs.CQs[0].Waiting = 1, new(1) }, []string{stall}, nil},
	})
}

func TestAnUnansweredSendIsAStall(t *testing.T) {
	runChainCases(t, func(j chainJob) { j.send(0, "send"); j.sleep("arm poll", 1, 2); j.count("completer_retry_err") }, []chainCase{
		{"of both ends", func(chainJob) {}, []string{"transport-stall suspected 0-1/2"}, []string{"rank 1's QP 22 on rxe0:1", "completer_retry_err rose by 9"}},
		{"unless it is large", func(j chainJob) { j.to(0).Sends.Requests[0].Bytes = 1 << 30 }, nil, nil},
	})
}

func TestQPErrors(t *testing.T) {
	runChainCases(t, func(j chainJob) {
		j.to(0).State, j.to(0).Failure = "ERR", &inspect.FailedCompletion{Status: "remote access error", Meaning: "the key is wrong", At: chainEarlier}
		j.sleep("arm poll", 1, 2)
		j.receive(0, 2)
	}, []chainCase{
		{"that the program ignored", func(chainJob) {}, []string{"qp-error proven 0-1/2 flush-qp:1:1"}, []string{`"remote access error": the key is wrong`, "Port rxe0:1 of n1"}},
		{"that only flushed", func(j chainJob) { j.to(0).Failure.Flushed = true }, []string{"deadlock proven 0-2/"}, nil},
		{"beside a deadlock in MPI", func(j chainJob) { j.receive(1, 0) }, []string{"deadlock proven 0-2/"}, nil},
		{"that only the kernel knows", func(j chainJob) { j.to(0).Failure, j.from(1).State = nil, "ERR" },
			[]string{"qp-error proven 0-1/2 flush-qp:1:1"}, []string{"is in the error state"}},
	})
}
