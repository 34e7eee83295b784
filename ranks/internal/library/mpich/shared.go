package mpich

import (
	"slices"

	"mpistuck/ranks/internal/library/queues"
)

// MPICH matches the messages within a node itself. It has two lists of requests for that, the posted and
// the unexpected, whose heads are neighbours among its variables.

// readShared reports whether the lists are known. They are not until some rank has had a request in one.
func (r *Rank) readShared() bool {
	var search func(at, word uint64) uint64
	if slices.ContainsFunc(r.requests, r.isHead) {
		pool := r.layout.requests.at + r.library.Bias
		first, count := r.word(pool), r.number(pool+8, 4)
		search = func(at, word uint64) uint64 {
			if !r.isRequest(word) || at-first < count*r.layout.requests.size || !r.isHead(word) { // the first requests are variables too
				return 0
			}
			slot, beside := at, r.word(at+8)
			if r.word(word+r.toComm) == 0 {
				slot, beside = at-8, r.word(at-8)
			}
			if beside != 0 && !r.isRequest(beside) { // another variable may point to such a request
				return 0
			}
			return slot
		}
	}
	heads := r.slot("lists", search)
	// Only a posted request has a communicator. The search may have met one as it went from one list to the other.
	if posted, unexpected := r.word(heads), r.word(heads+8); posted != 0 && r.word(posted+r.toComm) == 0 || unexpected != 0 && r.word(unexpected+r.toComm) != 0 {
		r.forget("lists")
		r.Partial = queues.Torn
		return true
	}
	beyond := len(r.Requests)
	for i, head := range []uint64{r.word(heads), r.word(heads + 8)} {
		list := r.list(head)
		if heads != 0 && head != 0 && list == nil {
			r.Partial = queues.Torn
		}
		for _, request := range list {
			e, awaited, valid := r.sharedEnvelope(request)
			switch {
			case i == 1:
				if r.listed[request] = -1; valid {
					r.addMessage(e, awaited)
				}
			case valid:
				r.addReceive(request, 0, e, beyond)
			default:
				r.Partial = queues.Torn
			}
		}
	}
	return heads != 0
}

// isHead leaves out the requests of a rank to itself on a communicator of one, which have other lists.
func (r *Rank) isHead(request uint64) bool {
	if _, listed := r.listed[request]; listed || r.int(request+toKind) != receiveKind || r.list(request) == nil {
		return false
	}
	e, _, valid := r.sharedEnvelope(request)
	return valid && e.on.Members.Len() > 1
}

// list returns the requests from a head on. A head's link backwards leads to the last, which has none forwards.
func (r *Rank) list(head uint64) []uint64 {
	const firstLinks, lastLinks = 64, 256
	for next := uint64(firstLinks); next <= lastLinks && r.isRequest(head); next += 8 {
		last, list := r.word(head+next+8), []uint64{head}
		for at := head; r.isRequest(last) && at != last && r.isRequest(r.word(at+next)) && r.word(r.word(at+next)+next+8) == at && len(list) <= len(r.requests); {
			at = r.word(at + next)
			list = append(list, at)
		}
		if list[len(list)-1] == last && r.word(last+next) == 0 {
			return list
		}
	}
	return nil
}

// sharedEnvelope reads an MPIDIG_req_t, in which the envelope follows a pointer, a header, a buffer, a
// count and a datatype. From 4.3 on, the source and tag are in the request's status.
func (r *Rank) sharedEnvelope(request uint64) (e envelope, awaited, valid bool) {
	const firstField, toSource, toTag, largestCount = 128, 8, 12, 1 << 48
	// Further up, a request may still hold what a netmod left there.
	for at := request + r.layout.requests.size - 16; at >= request+firstField; at -= 8 {
		extension, buffer, count, datatype := r.word(at-32), r.word(at-16), r.word(at-8), r.number(at, 4)
		if datatype&kindMask != datatypeKind || datatype < builtin || count > largestCount || extension%8 != 0 || !r.memory.Read(extension, make([]byte, 1)) {
			continue
		}
		status := request + r.toComm + toStatus
		context, source, tag := r.number(at+8, 2), r.int(status+toSource), r.int(status+toTag)
		if v := r.version(); v < version(4, 3) {
			source, tag = r.int(at+4), r.int(at+12)
		} else if v < version(5, 0) {
			context = r.number(at+4, 2)
		}
		e, valid = r.decode(context, source, tag)
		return e, buffer == 0 && count > 0, valid
	}
	return e, false, false
}
