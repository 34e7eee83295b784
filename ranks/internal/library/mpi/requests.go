package mpi

import (
	"cmp"
	"slices"

	"mpistuck/inspect"
)

var opKinds = map[uint8]inspect.Op{
	opSend: inspect.Send, opRecv: inspect.Recv, opProbe: inspect.Probe, opCollective: inspect.Collective,
	opTransfer: inspect.Transfer, opWindowStart: inspect.WindowStart, opWindowWait: inspect.WindowWait,
	opWindowLock: inspect.WindowLock, opWindowAccess: inspect.WindowAccess,
}

// requests lists the pending requests, and then the operations of blocking calls.
func (t *tables) requests() []inspect.Request {
	pending := slices.DeleteFunc(t.ops, func(o op) bool { return opKinds[o.envelope.kind] == "" || o.envelope.flags&opInactive != 0 })
	slices.SortFunc(pending, func(a, b op) int { return cmp.Compare(a.order, b.order) })
	var requests []inspect.Request
	for _, o := range pending {
		request := t.request(o.envelope, o.call, o.site, o.since)
		if waiter := entry(t.threads, o.waiter); waiter != nil && waiter.mode != waitOutside &&
			(uint32(waiter.sequence) == o.waiterSequence || uint32(waiter.sequence) == waiter.inheritor && waiter.inherited == o.waiterSequence) {
			request.Waiter = int(waiter.tid)
		}
		requests = append(requests, request)
	}
	for i := range t.threads {
		slot := &t.threads[i]
		for _, own := range slot.own[:min(int(slot.ownCount), len(slot.own))] {
			if slot.mode != waitOutside && opKinds[own.kind] != "" {
				request := t.request(own, slot.call, slot.site, slot.since)
				request.Waiter = int(slot.tid)
				requests = append(requests, request)
			}
		}
	}
	return requests
}

func (t *tables) request(e envelope, call uint16, site, since uint64) inspect.Request {
	request := inspect.Request{
		Op: opKinds[e.kind], Call: t.name(call), Site: t.site(site), Stack: t.keepIndirect(site), Since: inspect.Stamp(since),
		Peer: t.worldRank(t.comm(e.comm), e.peer), Tag: max(int(e.tag), inspect.AnyTag), Bytes: e.bytes, Ordinal: e.ordinal,
		Synchronous: e.flags&opSynchronous != 0, Buffered: e.flags&opBuffered != 0, Cancelled: e.flags&opCancelled != 0,
		Exclusive: e.flags&opExclusive != 0, Granted: e.flags&opGranted != 0,
	}
	if e.kind == opProbe {
		request.Ordinal, request.Several = 0, e.ordinal != 0
	}
	if c := t.comm(e.comm); c != nil {
		request.Comm = inspect.CommID(c.id)
	}
	return request
}

// countBlockingSends adds to the ledger what the probe will add when those sends return. One that is
// just returning is counted twice, which can only make a receive look matched for that moment.
func (t *tables) countBlockingSends() {
	for i := range t.threads {
		slot, send := &t.threads[i], &t.threads[i].own[0]
		if slot.mode == waitOutside || slot.ownCount == 0 || send.flags&opUncounted == 0 || send.peer < 0 {
			continue
		}
		at := slices.IndexFunc(t.channels, func(c channel) bool {
			return c.comm == send.comm && c.peer == send.peer && c.direction == directionSent
		})
		if at < 0 {
			at, t.channels = len(t.channels), append(t.channels, channel{comm: send.comm, peer: send.peer, direction: directionSent})
		}
		sums, tag := &t.channels[at].tallies[inspect.TagBucket(int(send.tag))], uint64(send.tag)
		sums.count, sums.sum, sums.squares, sums.site = sums.count+1, sums.sum+tag, sums.squares+tag*tag, slot.site
		send.ordinal = sums.count
	}
}

func (t *tables) ledger() []inspect.Channel {
	type key struct {
		comm uint16
		peer int32
	}
	var ledger []inspect.Channel
	index := map[key]int{}
	for i := range t.channels {
		half := &t.channels[i]
		c := t.comm(half.comm)
		if c == nil {
			continue
		}
		at, known := index[key{half.comm, half.peer}]
		if !known {
			at, index[key{half.comm, half.peer}] = len(ledger), len(ledger)
			ledger = append(ledger, inspect.Channel{Comm: inspect.CommID(c.id), Peer: t.worldRank(c, half.peer)})
		}
		if half.direction == directionSent {
			ledger[at].Sent = t.tallies(half)
		} else {
			ledger[at].Received = t.tallies(half)
		}
	}
	slices.SortFunc(ledger, inspect.Channel.Compare)
	return ledger
}

func (t *tables) tallies(half *channel) []inspect.Tally {
	var tallies []inspect.Tally
	for bucket, sums := range half.tallies {
		if sums.count == 0 {
			continue
		}
		tally := inspect.Tally{Bucket: bucket, Count: sums.count, Sum: sums.sum, Squares: sums.squares, Site: t.site(sums.site), Stack: t.keepIndirect(sums.site)}
		if before := sums.earlierSite; before != 0 {
			tally.Tag, tally.Earlier = int(sums.tag), inspect.TalliedSend{Tag: int(sums.earlierTag), Site: t.site(before), Stack: t.keepIndirect(before)}
		}
		tallies = append(tallies, tally)
	}
	return tallies
}
