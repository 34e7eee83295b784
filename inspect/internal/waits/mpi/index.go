package mpi

import (
	"slices"

	"mpistuck/inspect"
)

// A rank may have thousands of requests, each of which asks about all of its peer's. These answer at once.

// fewRequests is how many are quicker to go through than to index.
const fewRequests = 16

type requestKey struct {
	op inspect.Op
	Envelope
}

// hasPending reports whether a rank has a request of one kind that fits an envelope, whose From is the request's peer.
func (m *Matcher) hasPending(rank int, op inspect.Op, e Envelope) bool {
	requests := m.requests(m.job.At(rank))
	if len(requests) <= fewRequests {
		return slices.ContainsFunc(requests, func(q inspect.Request) bool { return q.Op == op && PatternOf(&q).fits(e) })
	}
	if m.pending[rank] == nil {
		m.pending[rank] = make(map[requestKey]bool, len(requests))
		for i := range requests {
			m.pending[rank][requestKey{requests[i].Op, PatternOf(&requests[i])}] = true
		}
	}
	for _, from := range []int{e.From, inspect.AnyRank} {
		if m.pending[rank][requestKey{op, Envelope{e.Comm, from, e.Tag}}] || m.pending[rank][requestKey{op, Envelope{e.Comm, from, inspect.AnyTag}}] {
			return true
		}
	}
	return false
}

type sendKey struct {
	rank int
	Envelope
}

// otherTagsAfter counts a rank's later pending sends that share a send's tally, and not its tag.
func (m *Matcher) otherTagsAfter(rank int, requests []inspect.Request, send *inspect.Request) int {
	key := sendKey{rank, PatternOf(send)}
	ordinals, known := m.otherTags[key]
	for i := 0; !known && i < len(requests); i++ {
		if q := &requests[i]; q.Op == inspect.Send && q.Comm == send.Comm && q.Peer == send.Peer && q.Tag != send.Tag && inspect.TagBucket(q.Tag) == inspect.TagBucket(send.Tag) {
			ordinals = append(ordinals, q.Ordinal)
		}
	}
	if !known {
		if slices.Sort(ordinals); len(requests) > fewRequests {
			m.otherTags[key] = ordinals
		}
	}
	upTo, _ := slices.BinarySearch(ordinals, send.Ordinal+1)
	return len(ordinals) - upTo
}
