package changes

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"mpistuck/inspect"
)

func TestChangesOfVerbs(t *testing.T) {
	cq := func(cq inspect.CQ) inspect.Verbs {
		cq.ID = 2
		return inspect.Verbs{CQs: []inspect.CQ{cq}}
	}
	qp := func(state string, sends inspect.WorkQueue) inspect.Verbs {
		return inspect.Verbs{QPs: []inspect.QP{{ID: 1, QPN: 17, State: state, Sends: sends}}}
	}
	for _, c := range []struct {
		before, after inspect.Verbs
		want          []string
	}{
		{cq(inspect.CQ{Armed: true}), cq(inspect.CQ{Armed: true}), nil},
		{cq(inspect.CQ{Waiting: new(0)}), cq(inspect.CQ{Armed: true, Arms: 1, Waiting: new(1)}), []string{"CQ 2 is now armed", "CQ 2 now holds 1 unpolled completion"}},
		{cq(inspect.CQ{Armed: true}), cq(inspect.CQ{EventsTaken: 1}), []string{"took 1 event of CQ 2", "CQ 2 is no longer armed"}},
		{cq(inspect.CQ{Completions: 1}), cq(inspect.CQ{Completions: 4}), []string{"polled 3 completions from CQ 2"}},
		{cq(inspect.CQ{}), qp("INIT", inspect.WorkQueue{}), []string{"CQ 2 was destroyed", "QP 17 was created"}},
		{qp("RTS", inspect.WorkQueue{}), qp("RTS", inspect.WorkQueue{Posted: 2, Outstanding: 2}), []string{"posted 2 sends on QP 17, which has 2 outstanding"}},
		{qp("RTS", inspect.WorkQueue{Outstanding: 2}), qp("ERR", inspect.WorkQueue{}), []string{"QP 17 went from RTS to ERR", "QP 17 now has 0 sends outstanding"}},
	} {
		got := Between(&inspect.Rank{Verbs: &c.before}, &inspect.Rank{Verbs: &c.after}, &inspect.Snapshot{})
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestLikeRequestsAreCountedAndALongListIsCut(t *testing.T) {
	with := func(n int) *inspect.Rank {
		state := &inspect.MPI{}
		for range n {
			state.Requests = append(state.Requests, inspect.Request{Op: inspect.Recv, Peer: inspect.AnyRank, Tag: 7})
		}
		return &inspect.Rank{MPI: state}
	}
	if diff := cmp.Diff([]string{"no longer pending: a message from any rank (tag 7)"}, Between(with(3), with(2), &inspect.Snapshot{})); diff != "" {
		t.Error(diff)
	}
	if got := Between(with(0), with(mostChanges+5), &inspect.Snapshot{}); len(got) != mostChanges+1 || got[mostChanges] != "and 5 more" {
		t.Errorf("got %q", got)
	}
}
