package tables

import (
	"cmp"
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/verbs/internal/mlx5"
	"mpistuck/verbs/internal/words"
)

// QPFacts is what is needed to hold a QP against the kernel's view of it, and to act on it.
type QPFacts struct {
	HasFirstPSN bool
	FirstPSN    uint32 // the send PSN that the program set
	Global      bool   // it is addressed by GID, and not by LID
	GIDIndex    int

	// Direct means that the program drives it past libibverbs. Sends is then its ring, if that is known.
	Direct      bool
	Sends       mlx5.Ring
	OwnReceives uint32

	sendTail, recvTail uint64
}

// SRQFacts is what is needed to read the ring of an SRQ that the program drives itself.
type SRQFacts struct {
	Direct bool
	Ring   mlx5.Ring
	CQ     uint64 // on which its receives complete, or 0
}

func (h hardwareRing) ring() mlx5.Ring {
	return mlx5.Ring{Buffer: h.buffer, Doorbell: h.doorbell, Count: h.count, Stride: h.stride}
}

// Bits of enum ibv_qp_attr_mask.
const (
	attrAddress = 1 << 7
	attrSendPSN = 1 << 16
)

// SummarySends and summaryRecvs are what a summary keeps of a queue, beside its oldest signalled send.
const (
	SummarySends = 8
	summaryRecvs = 2
)

type memoryKey struct {
	device uint8
	lkey   uint32
}

func (r *reader) readQueues() {
	for _, srq := range live[srqRecord](r, unsafe.Offsetof(layout.srqs), kindSRQ, maxSrqs) {
		r.rank.SRQs = append(r.rank.SRQs, inspect.SRQ{
			ID: uint64(srq.object.id), Device: r.device(srq.object.device), Site: r.site(srq.object.site),
			Recvs: r.queue(&srq.recvs, srq.object.device, false), Unobserved: unobserved(srq.object.unobserved, &srq.recvs),
		})
		r.rank.SRQFacts = append(r.rank.SRQFacts, SRQFacts{srq.object.unobserved == unobservedDirect && srq.recvs.head == 0, srq.hardware.ring(), uint64(srq.cq)})
	}
	for _, qp := range live[qpRecord](r, unsafe.Offsetof(layout.qps), kindQP, maxQps) {
		r.rank.QPs = append(r.rank.QPs, r.qp(qp))
		r.rank.QPFacts = append(r.rank.QPFacts, QPFacts{
			HasFirstPSN: qp.mask&attrSendPSN != 0, FirstPSN: qp.firstPsn, Global: qp.global != 0,
			GIDIndex: int(qp.gidIndex), sendTail: qp.sends.tail, recvTail: qp.recvs.tail,
			Direct: qp.object.unobserved&unobservedDirect != 0 && qp.sends.head+qp.recvs.head == 0 && qp.hardware.doorbell != 0 || qp.type_ == typeDct,
			Sends:  qp.hardware.ring(), OwnReceives: qp.hardwareRecvs,
		})
	}
}

func (r *reader) qp(record *qpRecord) inspect.QP {
	qp := inspect.QP{
		ID: uint64(record.object.id), Device: r.device(record.object.device), Port: int(record.port), QPN: record.qpn,
		Type: words.QPTypes.Of(uint32(record.type_)), State: words.QPStates.Of(uint32(record.state)),
		Site: r.site(record.object.site), Created: inspect.Stamp(record.object.created), PeerQPN: record.peerQPN,
		RNRRetry: int(record.rnrRetry), Retries: int(record.retries), Timeout: int(record.timeout),
		SendCQ: uint64(record.sendCQ), RecvCQ: uint64(record.recvCQ), SRQ: uint64(record.srq),
		Sends:      r.queue(&record.sends, record.object.device, true),
		Recvs:      r.queue(&record.recvs, record.object.device, false),
		Unobserved: cmp.Or(unobserved(record.object.unobserved, &record.sends), unobserved(0, &record.recvs)),
	}
	if record.mask&attrAddress != 0 {
		qp.Peer = words.LID(uint64(record.peerLID))
		if record.global != 0 {
			qp.Peer = words.GID(record.peerGID)
		}
	}
	if record.failure.status != 0 {
		failed := record.failure.completion()
		qp.Failure = &failed
		if qp.Type == "RC" { // the other types survive a failed send
			qp.State = "ERR"
		}
	}
	return qp
}

func unobserved(reasons uint8, queue *workQueue) string {
	switch {
	case reasons&unobservedDirect != 0 && queue.head == 0:
		return whyDirect
	case queue.unmatched > 0:
		return whyUnmatched
	}
	return unobservedReason(reasons)
}

func (f failure) completion() inspect.FailedCompletion {
	status, meaning := words.Status(f.status)
	return inspect.FailedCompletion{
		Status: status, Meaning: meaning, Flushed: f.status == words.Flushed,
		VendorError: f.vendorError, QPN: f.qpn, WRID: f.wrID, At: inspect.Stamp(f.at),
	}
}

func (r *reader) queue(record *workQueue, device uint8, sends bool) inspect.WorkQueue {
	requests := r.outstanding(record)
	queue := inspect.WorkQueue{
		Capacity: int(record.capacity), Posted: record.head, Refused: uint64(record.refused),
		Outstanding: len(requests) + int(record.lost), Unrecorded: int(record.lost),
	}
	keep := summaryRecvs
	if sends {
		keep = SummarySends
	}
	r.rank.KeysHidden = r.rank.KeysHidden || record.lost > 0
	for i := range requests {
		request := &requests[i]
		signalled := !sends || request.flags&requestSignalled != 0
		if signalled {
			queue.Signalled++
		}
		if r.full || i < keep || signalled && queue.Signalled == 1 {
			queue.Requests = append(queue.Requests, r.request(request, sends))
		}
		// Neighbours mostly share a key, which saves thousands of map writes.
		if request.usesKey() && (i == 0 || request.lkey != requests[i-1].lkey || !requests[i-1].usesKey()) {
			r.keysInUse[memoryKey{device, request.lkey}] = true
		}
		r.rank.KeysHidden = r.rank.KeysHidden || request.flags&requestManyBuffers != 0
		queue.LastPost = r.widen(request.posted)
	}
	return queue
}

func (w *workRequest) usesKey() bool { return w.flags&requestInline == 0 && w.bytes > 0 }

// outstanding returns a ring's requests, oldest first.
func (r *reader) outstanding(queue *workQueue) []workRequest {
	size := uint64(queue.mask) + 1
	if queue.head <= queue.tail || size > largestRing || uint64(queue.ring)+size > maxRequests {
		return nil
	}
	// The head and the tail of a busy queue may have been read at different moments.
	count := min(queue.head-queue.tail, size, r.requestsLeft)
	r.requestsLeft -= count
	read := func(from, count uint64) []workRequest {
		offset := unsafe.Offsetof(layout.requests) + uintptr(uint64(queue.ring)+from)*unsafe.Sizeof(workRequest{})
		return probe.ReadTable[workRequest](r.section, offset, uint32(count), largestRing)
	}
	first := (queue.head - count) % size
	beforeWrap := min(count, size-first)
	return append(read(first, beforeWrap), read(0, count-beforeWrap)...)
}

func (r *reader) request(record *workRequest, isSend bool) inspect.WorkRequest {
	request := inspect.WorkRequest{
		WRID: record.wrID, Opcode: "receive", Bytes: uint64(record.bytes), Local: record.local,
		Signalled: true, Posted: r.widen(record.posted),
	}
	if isSend {
		request.Opcode, request.Signalled = words.Opcodes.Of(uint32(record.opcode)), record.flags&requestSignalled != 0
		if words.HasRemote(uint32(record.opcode)) {
			request.Remote = record.remote
		}
	}
	return request
}

// widen restores the high half of a tick from the last 49 days.
func (r *reader) widen(tick uint32) inspect.Stamp {
	latest := r.now + 60_000 // the rank goes on while it is read
	return inspect.Stamp(max(0, latest-int64(uint32(latest)-tick)))
}
