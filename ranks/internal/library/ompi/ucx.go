package ompi

import (
	"mpistuck/inspect"
	"mpistuck/ranks/internal/library/queues"
	"mpistuck/ranks/internal/library/ucx"
)

// The ucx PML fills a tag with 24 bits of the program's, 20 of source and 20 of context. The context is
// the communicator's index in the library's table.
const (
	contextBits = 20
	sourceBits  = 20
	contextMask = 1<<contextBits - 1
	sourceMask  = 1<<sourceBits - 1
)

// decodeUCX fails for a context or source that the rank does not have, and for a mask of another form.
func (r *Rank) decodeUCX(tag, mask uint64) (q queues.Request, valid bool) {
	on := r.commAt(r.byIndex[int(tag&contextMask)])
	if q = queues.Unaddressed(inspect.Recv, on, 0); on == nil || mask&contextMask != contextMask {
		return q, false
	}
	if mask>>(contextBits+sourceBits)&1 != 0 {
		q.Tag = int(int64(tag) >> (contextBits + sourceBits))
		q.Internal = int64(tag) < 0
	}
	switch mask >> contextBits & sourceMask {
	case 0:
		q.Peer = inspect.AnyRank
	case sourceMask:
		q.Peer = on.WorldRank(int(tag >> contextBits & sourceMask))
	}
	return q, q.Peer != inspect.OutsideRank || on.Foreign
}

func (r *Rank) readUCX(found *ucx.Queues) {
	torn := found.Torn
	for _, posted := range found.Posted {
		q, valid := r.decodeUCX(posted.Tag, posted.Mask)
		if q.Address, q.Sequence, torn = posted.Address, posted.Sequence, torn || !valid; valid {
			r.Requests = append(r.Requests, q)
		}
	}
	for _, m := range found.Unexpected {
		if q, valid := r.decodeUCX(m.Tag, ^uint64(0)); valid && !q.Internal { // one may be for a communicator that is yet to be made
			r.AddMessage(q.On, q.Peer, q.Tag, m.Awaited)
		}
	}
	if r.ucx, r.Traffic = found, found.Traffic; torn {
		r.Partial = queues.Torn
	}
}

// Pending looks a handle up. Under UCX, an ompi_request_t lies right after UCX's own request.
func (r *Rank) Pending(array uint64, i int) (*queues.Request, bool) {
	request := r.word(array + pointerSize*uint64(i))
	if r.classOf(request).name == "" {
		return nil, false
	}
	if !r.is(request, "ompi_request_t.req_state", "OMPI_REQUEST_ACTIVE") || r.get(request, "ompi_request_t.req_complete") == completed {
		return nil, true
	}
	if r.classOf(request).name == "mca_pml_ucx_persistent_request_t" { // it points at the one that carries it out
		request = r.word(request + r.Members["ompi_request_t"].Size)
	}
	on := r.commAt(r.get(request, "ompi_request_t.req_mpi_object"))
	if r.is(request, "ompi_request_t.req_type", "OMPI_REQUEST_COLL") && on != nil {
		return new(queues.Unaddressed(inspect.Collective, on, request)), true
	}
	begin, end, isSend := request, request+1, false
	if r.ucx != nil {
		if begin, isSend = r.ucx.Request(request); begin == 0 {
			return nil, false
		}
	}
	for i := range r.Requests {
		if at := r.Requests[i].Address; begin <= at && at < end {
			return &r.Requests[i], true
		}
	}
	return new(queues.Unaddressed(inspect.Send, on, request)), isSend
}
