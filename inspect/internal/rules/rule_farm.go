package rules

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// lostWorkers finds a master that waits for any of its workers, of which a few have finished and the
// rest wait for it. That is a cycle, but the idle workers owe it nothing.
func lostWorkers(a *analysis) {
	var found []finding
	for _, cycle := range a.Cycles {
		for master := range a.Among(cycle) {
			if len(master.Waits) != 1 || len(master.Waits[0].Blockers()) != 1 || !master.Waits[0].Blockers()[0].Any {
				continue
			}
			if lost, idle := a.workersOf(master); len(lost) > 0 {
				found = append(found, a.lostWorker(master, lost, idle))
			}
			break
		}
	}
	a.report(found...)
}

// workersOf returns nothing unless the finished ranks look lost, and not dismissed or uninvolved.
func (a *analysis) workersOf(master *waits.Rank) (lost, idle inspect.RankSet) {
	if !awaitsOnlyMessages(master) {
		return nil, nil
	}
	for r := range a.Among(master.Waits[0].Blockers()[0].Ranks) {
		switch {
		case r == master:
		case r.Finished():
			lost = waits.Extend(lost, r.Number)
		case len(r.Waits) == 1 && awaitsOnlyMessages(r) && slices.Equal(r.Waits[0].Blockers(), []*waitgraph.Party{master.Party}):
			idle = waits.Extend(idle, r.Number)
		default:
			return nil, nil
		}
	}
	switch raised := a.raisers(lost); {
	case len(idle) == 0:
		return nil, nil
	case len(raised) > 0:
		return raised, idle
	case !master.HasLedger() && lost.Len() < idle.Len():
		return lost, idle
	}
	usual, usualTags := owedTo(master, idle[0].First)
	var owing inspect.RankSet
	for rank := range lost.All() {
		if owed, tags := owedTo(master, rank); owed > usual && tags&^usualTags == 0 { // a tag of its own would be a dismissal
			owing = waits.Extend(owing, rank)
		}
	}
	return owing, idle
}

// owedTo returns how many more messages a master has sent to a worker than it got back, and a bit for each bucket of their tags.
func owedTo(master *waits.Rank, worker int) (owed int64, buckets uint64) {
	for _, c := range callsOf(master) {
		for _, n := range c.Blockers {
			channel := c.Channel(master.Number, n.Request.Comm, worker)
			for _, tally := range channel.Sent {
				owed, buckets = owed+int64(tally.Count), buckets|1<<(tally.Bucket&63)
			}
			for _, tally := range channel.Received {
				owed -= int64(tally.Count)
			}
		}
	}
	return owed, buckets
}

func (a *analysis) lostWorker(master *waits.Rank, lost, idle inspect.RankSet) finding {
	f := a.peerFinished(lost, master.Party.Ranks)
	describe := f.describe
	f.describe = func(f *finding) {
		describe(f)
		f.say("Rank %d would take a message from %s too, but %s for it in turn.", master.Number, idle.Phrase(), words.Agree(idle, "that waits", "they wait"))
	}
	return f
}
