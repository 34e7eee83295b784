package diagnose

import (
	"strings"
	"testing"

	"mpistuck/inspect"
	"mpistuck/internal/simulated"
)

func receiveFrom(peer, tag int) instruction { return instruction{"Waitall", []address{{peer, tag}}, 0} }
func sendTo(peer, tag int) instruction      { return instruction{"Bsend", []address{{peer, tag}}, 0} }

func words(f inspect.Finding) string {
	text := f.Summary
	for _, e := range f.Evidence {
		text += "\n" + e.Text
	}
	return text
}

// Each case changes one thing about two ranks that wait for each other, and a third behind them.
func TestWhatKeepsACycleFromBeingProven(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*inspect.Snapshot)
		says   string // "" if it is still proven
	}{
		"nothing":    {func(*inspect.Snapshot) {}, ""},
		"one sample": {func(s *inspect.Snapshot) { s.Ranks[0].Trend.Known = false }, "a proof takes two samples"},
		"overflow":   {func(s *inspect.Snapshot) { s.Ranks[1].MPI.Inexact = "3 requests did not fit" }, "3 requests did not fit"},
		"held":       {func(s *inspect.Snapshot) { s.Ranks[1].Held = true }, "held by mpistuck"},
		"unseen": {func(s *inspect.Snapshot) {
			s.Ranks, s.Unreachable = append(s.Ranks[:1], s.Ranks[2]), []inspect.Unreachable{{Host: "n2", Ranks: inspect.NewRankSet(1)}}
		}, "was not seen"},
		"polling": {func(s *inspect.Snapshot) {
			s.Ranks[1].Threads[0].Call.Waits, s.Ranks[1].Threads[0].Trend.PollRate = inspect.Polls, 1000
		}, "its loop may give up"},
		"second thread": {func(s *inspect.Snapshot) {
			s.Ranks[1].Threads = append(s.Ranks[1].Threads, inspect.Thread{TID: 7, State: inspect.Running})
		}, "thread 7 of rank 1"},
		"second thread that uses MPI": {func(s *inspect.Snapshot) {
			s.Ranks[1].Threads = append(s.Ranks[1].Threads, inspect.Thread{TID: 7, Sequence: 2, State: inspect.Running})
		}, "for another thread of rank 1, which is running"},
		"timer": {func(s *inspect.Snapshot) {
			s.Ranks[1].Process = &inspect.Process{Signals: []inspect.ExpectedSignal{{Name: "SIGALRM", Source: "a timer"}}}
		}, "a handler for SIGALRM and a timer"},
		"forgotten communicator": {func(s *inspect.Snapshot) { s.Ranks[1].MPI.Comms = nil }, "rank 1 has no record of"},
		"second thread that may not call": {func(s *inspect.Snapshot) {
			s.Ranks[1].MPI.Funneled = true
			s.Ranks[1].Threads = append(s.Ranks[1].Threads, inspect.Thread{TID: 7, State: inspect.Running})
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newMachine([]instruction{receiveFrom(1, 5)}, []instruction{receiveFrom(0, 5)}, []instruction{{call: "Barrier"}}).settled().snapshot()
			c.change(s)
			d := Diagnose(s)
			if len(d.Findings) == 0 {
				t.Fatal("there is no finding")
			}
			first := d.Findings[0]
			if (d.Verdict == inspect.Stuck) != (c.says == "") || !strings.Contains(words(first), c.says) {
				t.Errorf("the verdict is %s, with:\n%s", d.Verdict, words(first))
			}
			if c.says == "" && (first.Kind != inspect.Deadlock || first.Culprits.String() != "0-1" || first.Blocked.String() != "2") {
				t.Errorf("got %s of %v, with %v blocked", first.Kind, first.Culprits, first.Blocked)
			}
		})
	}
}

func TestUnknownNeedsProveNothing(t *testing.T) {
	for name, change := range map[string]func(*inspect.Snapshot){
		"unmodelled call": func(s *inspect.Snapshot) {
			s.Ranks[1].Threads[0].Call.Waits, s.Ranks[1].MPI.Requests = inspect.Unmodelled, nil
		},
		"spawned communicator": func(s *inspect.Snapshot) {
			s.Comms[worldID] = inspect.Comm{Members: s.Comms[worldID].Members, Foreign: true}
		},
	} {
		s := newMachine([]instruction{receiveFrom(1, 5)}, []instruction{receiveFrom(0, 5)}).settled().snapshot()
		change(s)
		d := Diagnose(s)
		if last := d.Waits[len(d.Waits)-1]; d.Verdict != inspect.Waiting || !strings.Contains(last.What, "not modelled") {
			t.Errorf("%s: the verdict is %s, and the waits are %+v", name, d.Verdict, d.Waits)
		}
	}
}

func TestBeyondTheLedgersBoundAFindingSaysWhy(t *testing.T) {
	s := newMachine([]instruction{receiveFrom(1, 0)}, []instruction{sendTo(0, 13), sendTo(0, 34), sendTo(0, 68)}).settled().snapshot()
	d := Diagnose(s)
	if d.Verdict != inspect.Waiting || d.Findings[0].Kind != inspect.MessageMismatch || !strings.Contains(words(d.Findings[0]), "cannot tell the tags of 3 messages") {
		t.Errorf("the verdict is %s, with %+v", d.Verdict, d.Findings)
	}
}

func TestALargeRingIsOneFindingAndOneEdge(t *testing.T) {
	const size = 20_000
	s := newMachine([]instruction{receiveFrom(0, 5)}).settled().snapshot()
	model := s.Ranks[0]
	s.Job.Size, s.Ranks = size, nil
	for rank := range size {
		r, mpi := model, *model.MPI
		mpi.Requests = []inspect.Request{mpi.Requests[0]}
		r.Rank, r.MPI, mpi.Requests[0].Peer = rank, &mpi, (rank+1)%size
		s.Ranks = append(s.Ranks, r)
	}
	d := Diagnose(s)
	if len(d.Findings) != 1 || d.Findings[0].Culprits.Len() != size || len(d.Waits) != 1 || len(words(d.Findings[0])) > 1000 {
		t.Errorf("got %d findings and %d edges", len(d.Findings), len(d.Waits))
	}
}

func TestAStallInACollectiveNamesTheRankThatHasLeftIt(t *testing.T) {
	s := simulated.Ring(3)
	for i := range s.Ranks {
		comm := &s.Ranks[i].MPI.Comms[0]
		comm.Entered, comm.Recent = 1, []inspect.CollectiveCall{{Call: "MPI_Bcast", Root: 0, Bytes: 4}}
	}
	last := &s.Ranks[2].MPI.Requests[0]
	last.Op, last.Call, last.Peer, last.Bytes, last.Ordinal = inspect.Collective, "MPI_Bcast", 0, 4, 1
	s.Ranks[2].Threads[0].Call.Name = last.Call
	d := Diagnose(s)
	if f := d.Findings[0]; d.Verdict != inspect.Waiting || f.Kind != inspect.TransportStall || f.Culprits.String() != "0,2" || !strings.Contains(words(f), "Rank 2 waits for rank 0") {
		t.Errorf("got %s on %s:\n%s", f.Kind, f.Culprits, words(f))
	}
}

func TestTwoRootsAreNamedBesideAThirdCall(t *testing.T) {
	reduce := func(root int) []instruction { return []instruction{{call: "Reduce", to: []address{{peer: root}}}} }
	barrier := []instruction{{call: "Barrier"}}
	d := Diagnose(newMachine(reduce(0), barrier, barrier, reduce(3)).settled().snapshot())
	if got := d.Findings[0].Summary; !strings.Contains(got, "with root 0") || !strings.Contains(got, "with root 3") || strings.Count(got, " with ") != 2 {
		t.Error(got)
	}
}
