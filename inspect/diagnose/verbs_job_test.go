package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"mpistuck/inspect"
)

// chainJob is three processes of a plain verbs program. Each has QP 1 from the one before and QP 2
// to the one after, a send CQ 1, and a receive CQ 2 with a channel. One message has gone down each
// link. All three are running, and have been watched for a second.
type chainJob struct{ *inspect.Snapshot }

const (
	chainNow     inspect.Stamp = 100_000
	chainEarlier               = chainNow - 10_000
	chainChannel               = 5
)

func chainSite(line int) inspect.Frame {
	return inspect.Frame{Function: "main", File: "app.c", Line: line, Library: "/app"}
}

func newChainJob() chainJob {
	j := chainJob{&inspect.Snapshot{
		Job: inspect.Job{Size: 3}, Watched: time.Second,
		Stacks: map[inspect.StackID]inspect.Stack{
			1: {Frames: []inspect.Frame{chainSite(1)}},
			2: {Frames: []inspect.Frame{{Function: "PMPI_Barrier", Library: "/libmpi.so"}, chainSite(2)}},
		},
		Nodes: []inspect.Node{{Host: "n1", Ports: []inspect.Port{{Device: "rxe0", Number: 1, State: "ACTIVE"}}}},
	}}
	for rank := range 3 {
		qp := func(id uint64, qpn, peer int) inspect.QP {
			return inspect.QP{
				ID: id, Device: "rxe0", Port: 1, Type: "RC", State: "RTS", QPN: uint32(qpn), PeerQPN: uint32(peer), Local: "a", Peer: "a",
				SendCQ: 1, RecvCQ: 2, RNRRetry: 7, HasPSNs: true, SendPSN: 1, RecvPSN: 1,
			}
		}
		from, to := qp(1, 20+2*rank, 19+2*rank), qp(2, 21+2*rank, 22+2*rank)
		from.Recvs, to.Sends = inspect.WorkQueue{Posted: 2, Outstanding: 1}, inspect.WorkQueue{Posted: 1}
		v := &inspect.Verbs{Completions: 2, QPs: []inspect.QP{from, to}, CQs: []inspect.CQ{
			{ID: 1, Device: "rxe0", Waiting: new(0)},
			{ID: 2, Device: "rxe0", Waiting: new(0), HasChannel: true, Channel: chainChannel, EventQueued: new(false)},
		}}
		if rank == 0 {
			v.QPs[0].PeerQPN, v.QPs[0].State, v.QPs[0].Recvs = 0, "RESET", inspect.WorkQueue{}
		}
		j.Ranks = append(j.Ranks, inspect.Rank{
			Rank: rank, Host: "n1", PID: 100 + rank, State: inspect.Running, Now: chainNow, Probed: true, Verbs: v,
			Trend: inspect.Trend{Known: true, Quiet: time.Second},
		})
		j.addThread(rank)
	}
	return j
}

func (j chainJob) addThread(rank int) *inspect.Thread {
	r := &j.Ranks[rank]
	r.Threads = append(r.Threads, inspect.Thread{
		TID: r.PID + 100*len(r.Threads), State: inspect.Running, Stack: 1, Trend: inspect.ThreadTrend{Unchanged: true, Ran: true},
	})
	return &r.Threads[len(r.Threads)-1]
}

func (j chainJob) main(rank int) *inspect.Thread { return &j.Ranks[rank].Threads[0] }
func (j chainJob) cq(rank int) *inspect.CQ       { return &j.Ranks[rank].Verbs.CQs[1] }
func (j chainJob) from(rank int) *inspect.QP     { return &j.Ranks[rank].Verbs.QPs[0] }
func (j chainJob) to(rank int) *inspect.QP       { return &j.Ranks[rank].Verbs.QPs[1] }

func (j chainJob) block(t *inspect.Thread, syscall string, fds ...int) {
	t.State, t.Syscall, t.Trend = inspect.Sleeping, &inspect.Syscall{Name: syscall, Forever: true}, inspect.ThreadTrend{Unchanged: true, InState: time.Second}
	for _, fd := range fds {
		t.Syscall.Descriptors = append(t.Syscall.Descriptors, inspect.Descriptor{FD: fd})
	}
}

// sleep puts ranks to sleep in ibv_get_cq_event, after calls such as "event poll arm".
func (j chainJob) sleep(calls string, ranks ...int) {
	for _, rank := range ranks {
		cq := j.cq(rank)
		cq.Recent, cq.Arms, cq.Armed, cq.Sleepers = nil, 1, strings.Contains(calls, "arm"), []int{j.main(rank).TID}
		for i, call := range strings.Fields(calls) {
			cq.Recent = append(cq.Recent, inspect.CQOperation{Kind: inspect.CQOperationKind(call), At: chainEarlier, Site: chainSite(10 + i)})
		}
		j.block(j.main(rank), "read", chainChannel)
	}
}

// miss has rank 1 sleep through a second message, while the others sleep in the same faulty loop.
func (j chainJob) miss() {
	j.sleep("event poll arm", 0, 1, 2)
	j.to(0).Sends.Posted++
	j.cq(1).Waiting = new(1)
}

func (j chainJob) hideCQs() {
	for rank := range j.Ranks {
		j.cq(rank).Waiting, j.Ranks[rank].Verbs.CQs[0].Waiting = nil, nil
	}
}

// send has a rank post a signalled request that is not answered, and poll for its completion.
func (j chainJob) send(rank int, opcode string) {
	qp := j.to(rank)
	qp.SendPSN++
	qp.Sends = inspect.WorkQueue{Posted: 2, Outstanding: 1, Signalled: 1, LastPost: chainEarlier,
		Requests: []inspect.WorkRequest{{Opcode: opcode, Bytes: 64, Signalled: true, Posted: chainEarlier}}}
	j.Ranks[rank].Verbs.CQs[0].Recent = []inspect.CQOperation{{Kind: inspect.CQPoll, At: chainNow, Thread: j.main(rank).TID, Site: chainSite(30)}}
}

func (j chainJob) count(name string) {
	j.Nodes[0].Ports[0].Counters = []inspect.Counter{{Name: name, Value: 90, Delta: 9, Trouble: true}}
}

// receive makes the job an MPI job, in which a rank waits for a message that was never sent.
func (j chainJob) receive(rank, source int) {
	j.Comms = map[inspect.CommID]inspect.Comm{1: {Kind: inspect.Intracomm, Name: "MPI_COMM_WORLD", Members: inspect.NewRankSet(0, 1, 2)}}
	for i := range j.Ranks {
		if r := &j.Ranks[i]; r.MPI == nil {
			r.MPI, r.Threads[0].Sequence = &inspect.MPI{Phase: inspect.Initialized, Funneled: true, Comms: []inspect.CommState{{ID: 1}}}, 2
		}
	}
	t := j.main(rank)
	*t = inspect.Thread{
		TID: t.TID, State: inspect.Running, Stack: 2, Sequence: 3, Trend: inspect.ThreadTrend{Unchanged: true, Ran: true},
		Call: &inspect.Call{Name: "MPI_Recv", Site: chainSite(2), Since: chainEarlier, Waits: inspect.WaitsForAll},
	}
	j.cq(rank).Sleepers = nil
	j.Ranks[rank].MPI.Requests = []inspect.Request{{Op: inspect.Recv, Call: "MPI_Recv", Since: chainEarlier, Comm: 1, Peer: source, Waiter: t.TID}}
}

type chainCase struct {
	name    string
	arrange func(chainJob)
	// want is each finding as "kind certainty culprits/blocked remedy:rank:object...".
	want []string
	says []string
}

func runChainCases(t *testing.T, base func(chainJob), cases []chainCase) {
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			j := newChainJob()
			base(j)
			test.arrange(j)
			var got, words []string
			for _, f := range Diagnose(j.Snapshot).Findings {
				line := fmt.Sprintf("%s %s %s/%s", f.Kind, f.Certainty(), f.Culprits, f.Blocked)
				for _, remedy := range f.Remedies {
					line += fmt.Sprintf(" %s:%d:%d", remedy.Action, remedy.Rank, remedy.Object)
				}
				got, words = append(got, line), append(words, f.Summary, f.Advice)
				for _, evidence := range f.Evidence {
					words = append(words, evidence.Text)
				}
			}
			text := strings.Join(words, "\n")
			if !slices.Equal(got, test.want) {
				t.Fatalf("got %q, want %q\n%s", got, test.want, text)
			}
			for _, phrase := range test.says {
				if !strings.Contains(text, phrase) {
					t.Errorf("the findings do not say %q:\n%s", phrase, text)
				}
			}
		})
	}
}
