// Package changes puts in words what a step has changed on a rank.
package changes

import (
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

// mostChanges is how many are spelled out. One line of a program may post thousands of requests.
const mostChanges = 12

type changeList []string

func (c *changeList) add(format string, args ...any) { *c = append(*c, fmt.Sprintf(format, args...)) }

// grew adds a line if a counter did. The format's first verb takes the count with its noun.
func (c *changeList) grew(from, to uint64, noun, format string, args ...any) {
	if to > from {
		c.add(format, append([]any{words.Plural(to-from, noun)}, args...)...)
	}
}

// Between says how a rank differs between two samples. names has its communicators.
func Between(before, after *inspect.Rank, names *inspect.Snapshot) []string {
	var c changeList
	if then, now := before.Verbs, after.Verbs; then != nil && now != nil && !now.KernelOnly {
		c.ofVerbs(then, now)
	}
	if before.MPI != nil && after.MPI != nil {
		c.ofMPI(before.MPI, after.MPI, names)
		c.ofEngines(before, after)
	}
	if len(c) > mostChanges {
		return append(c[:mostChanges], fmt.Sprintf("and %d more", len(c)-mostChanges))
	}
	return c
}

func (c *changeList) ofMPI(then, now *inspect.MPI, names *inspect.Snapshot) {
	if now.Phase != then.Phase {
		c.add("MPI is now %s", now.Phase)
	}
	c.grew(then.Calls, now.Calls, "MPI call", "%s returned")
	for _, q := range missingFrom(now.Requests, then.Requests) {
		c.add("no longer pending: %s", Request(names, q))
	}
	for _, q := range missingFrom(then.Requests, now.Requests) {
		c.add("now pending: %s", Request(names, q))
	}
	for _, channel := range now.Ledger {
		var old inspect.Channel
		if i, found := slices.BinarySearchFunc(then.Ledger, channel, inspect.Channel.Compare); found {
			old = then.Ledger[i]
		}
		c.grew(messages(old.Sent), messages(channel.Sent), "message", "sent %s to rank %s", inspect.PeerName(channel.Peer))
		c.grew(messages(old.Received), messages(channel.Received), "message", "received %s from rank %s", inspect.PeerName(channel.Peer))
	}
	pair(then.Comms, now.Comms, func(s inspect.CommState) uint64 { return uint64(s.ID) }, func(old, comm *inspect.CommState) {
		if old != nil && comm != nil && comm.Entered > old.Entered && len(comm.Recent) > 0 {
			c.add("entered %s, collective %d on %s", comm.Recent[len(comm.Recent)-1].Call, comm.Entered, names.CommName(comm.ID))
		}
	})
}

// missingFrom returns the requests that have no counterpart in a list.
func missingFrom(list, requests []inspect.Request) []inspect.Request {
	key := func(q inspect.Request) inspect.Request {
		return inspect.Request{Op: q.Op, Call: q.Call, Since: q.Since, Comm: q.Comm, Peer: q.Peer, Tag: q.Tag, Ordinal: q.Ordinal}
	}
	have := map[inspect.Request]int{}
	for _, q := range list {
		have[key(q)]++
	}
	return slices.DeleteFunc(slices.Clone(requests), func(q inspect.Request) bool {
		have[key(q)]--
		return have[key(q)] >= 0
	})
}

func messages(tallies []inspect.Tally) (sum uint64) {
	for _, tally := range tallies {
		sum += tally.Count
	}
	return sum
}

func (c *changeList) ofEngines(then, now *inspect.Rank) {
	for _, t := range now.Threads {
		var old inspect.Engine
		if before := then.Thread(t.TID); before != nil && before.Engine != nil {
			old = *before.Engine
		}
		if e := t.Engine; e != nil {
			c.grew(old.Turns, e.Turns, "turn", "%s of %s, of which %d achieved something", e.Name, e.Useful-old.Useful)
		}
	}
}

// pair visits the objects of two lists by id. One that is in only one list has nil for the other.
func pair[T any](then, now []T, id func(T) uint64, visit func(old, current *T)) {
	old := map[uint64]*T{}
	for i := range then {
		old[id(then[i])] = &then[i]
	}
	for i := range now {
		visit(old[id(now[i])], &now[i])
		delete(old, id(now[i]))
	}
	for i := range then {
		if old[id(then[i])] != nil {
			visit(&then[i], nil)
		}
	}
}

// ofObjects names the objects that came and went, and has compare look at the others.
func ofObjects[T any](c *changeList, then, now []T, identify func(T) (uint64, string), compare func(name string, old, current *T)) {
	name := func(object *T) string {
		_, name := identify(*object)
		return name
	}
	pair(then, now, func(object T) uint64 {
		id, _ := identify(object)
		return id
	}, func(old, current *T) {
		switch {
		case old == nil:
			c.add("%s was created", name(current))
		case current == nil:
			c.add("%s was destroyed", name(old))
		default:
			compare(name(current), old, current)
		}
	})
}

func (c *changeList) ofVerbs(then, now *inspect.Verbs) {
	ofObjects(c, then.CQs, now.CQs, func(cq inspect.CQ) (uint64, string) { return cq.ID, fmt.Sprint("CQ ", cq.ID) }, c.ofCQ)
	ofObjects(c, then.QPs, now.QPs, func(qp inspect.QP) (uint64, string) { return qp.ID, fmt.Sprint("QP ", qp.QPN) },
		func(name string, old, qp *inspect.QP) {
			c.ofState(name, old.State, qp.State)
			c.ofQueue(name, "send", old.Sends, qp.Sends)
			c.ofQueue(name, "receive", old.Recvs, qp.Recvs)
		})
	ofObjects(c, then.SRQs, now.SRQs, func(srq inspect.SRQ) (uint64, string) { return srq.ID, fmt.Sprint("SRQ ", srq.ID) },
		func(name string, old, srq *inspect.SRQ) { c.ofQueue(name, "receive", old.Recvs, srq.Recvs) })
	ofObjects(c, then.CMIDs, now.CMIDs, func(id inspect.CMID) (uint64, string) { return id.ID, fmt.Sprint("CM id ", id.ID) },
		func(name string, old, id *inspect.CMID) {
			if c.ofState(name, old.State, id.State); old.Unacked != id.Unacked {
				c.add("%s now has %s", name, words.Plural(id.Unacked, "un-acked event"))
			}
		})
	if old, memory := then.Memory, now.Memory; old.Count != memory.Count || old.Bytes != memory.Bytes {
		c.add("registered memory went from %d bytes in %s to %d in %d", old.Bytes, words.Plural(old.Count, "MR"), memory.Bytes, memory.Count)
	}
	c.grew(then.Memory.Failures, now.Memory.Failures, "registration", "%s failed")
}

func (c *changeList) ofState(name, old, state string) {
	if old != state {
		c.add("%s went from %s to %s", name, old, state)
	}
}

func (c *changeList) ofQueue(name, noun string, old, queue inspect.WorkQueue) {
	if queue.Posted > old.Posted {
		c.grew(old.Posted, queue.Posted, noun, "posted %s on %s, which has %d outstanding", name, queue.Outstanding)
	} else if queue.Outstanding != old.Outstanding {
		c.add("%s now has %s outstanding", name, words.Plural(queue.Outstanding, noun))
	}
}

func (c *changeList) ofCQ(name string, old, cq *inspect.CQ) {
	c.grew(old.EventsTaken, cq.EventsTaken, "event", "took %s of %s", name)
	c.grew(old.EventsAcked, cq.EventsAcked, "event", "acked %s of %s", name)
	c.grew(old.Completions, cq.Completions, "completion", "polled %s from %s", name)
	c.grew(old.Errors, cq.Errors, "failed completion", "polled %s from %s", name)
	switch {
	case cq.Armed && !old.Armed:
		c.add("%s is now armed", name)
	case old.Armed && !cq.Armed:
		c.add("%s is no longer armed", name)
	case cq.Arms > old.Arms:
		c.add("%s was armed again", name)
	}
	if old.Waiting != nil && cq.Waiting != nil && *old.Waiting != *cq.Waiting {
		c.add("%s now holds %s", name, words.Plural(*cq.Waiting, "unpolled completion"))
	}
}

// Request names a request in a sentence.
func Request(names *inspect.Snapshot, q inspect.Request) string {
	peer, tag := "rank "+inspect.PeerName(q.Peer), "tag "+inspect.TagName(q.Tag)
	if q.Peer == inspect.AnyRank {
		peer = "any rank"
	}
	switch q.Op {
	case inspect.Send:
		return fmt.Sprintf("a send to %s (%s)", peer, tag)
	case inspect.Recv, inspect.Probe:
		return fmt.Sprintf("a message from %s (%s)", peer, tag)
	}
	return q.Call + " on " + names.CommName(q.Comm)
}
