package verbs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
	"mpistuck/verbs/internal/kernel"
	"mpistuck/verbs/internal/mlx5"
	"mpistuck/verbs/internal/tables"
	"mpistuck/verbs/internal/words"
)

var (
	errNoCQ     = errors.New("the ring of its CQ is not known")
	errSharedCQ = errors.New("its CQ also serves other queues, so its used receives cannot be counted")
)

// rings is one look at the mlx5 rings of a process. Rings hold no times, so an age runs from the look
// that first saw the thing.
type rings struct {
	mlx5.Memory
	now     inspect.Stamp
	earlier *rings
	cqs     map[uint64]*ringCQ
	qps     map[uint64]*ringQP
}

type ringCQ struct {
	place mlx5.CQ
	mlx5.Completions
	err          error
	waitingSince inspect.Stamp
	failedAt     map[uint32]inspect.Stamp // by index
	newest       map[side]int             // in Entries
}

type side struct {
	qpn  uint32
	send bool
}

// ringQP has a QP's outstanding sends, of which the first block is at next.
type ringQP struct {
	requests []mlx5.Request
	next     uint16
}

// readRings fills in the queues that the program drives itself.
func (r *Reader) readRings(ctx context.Context, pid int, rank *tables.Rank, full bool) {
	if !slices.ContainsFunc(rank.CQFacts, func(f tables.CQFacts) bool { return f.Direct }) || mayHoldMemory(rank) {
		return
	}
	// A read that is given up on may still write to its own copy.
	own := *rank
	own.QPs, own.SRQs, own.CQs, own.Memory.MRs = slices.Clone(rank.QPs), slices.Clone(rank.SRQs), slices.Clone(rank.CQs), slices.Clone(rank.Memory.MRs)
	if _, err := bounded(ctx, r, processRead{"rings", pid}, func(context.Context) (bool, error) {
		earlier, _ := r.rings.LoadOrStore(pid, &rings{})
		look := &rings{Memory: func(address uint64, size int) []byte { return kernel.ReadMemory(pid, address, size) }, earlier: earlier.(*rings)}
		look.fill(&own, full)
		look.earlier = nil
		r.rings.Store(pid, look)
		return true, nil
	}); err == nil {
		*rank = own
	}
}

func (l *rings) fill(rank *tables.Rank, full bool) {
	l.now, l.cqs, l.qps = inspect.Stamp(probe.Now()), map[uint64]*ringCQ{}, map[uint64]*ringQP{}
	posted := make([]uint16, len(rank.QPFacts))
	for i, facts := range rank.QPFacts {
		if facts.Direct {
			_, posted[i], _ = l.Posted(facts.Sends)
		}
	}
	for i, facts := range rank.CQFacts {
		if cq := &rank.CQs[i]; facts.Direct && facts.Ring.Buffer != 0 {
			l.cqs[cq.ID] = l.readCQ(cq, facts.Ring)
			rank.Completions += cq.Completions
		}
	}
	inUse := map[uint32]bool{}
	for i, facts := range rank.QPFacts {
		if qp := &rank.QPs[i]; facts.Direct {
			qp.FromRing, qp.Unobserved = true, reason(errors.Join(l.readSends(qp, facts.Sends, posted[i], full), l.readReceives(qp, facts)))
			for _, request := range l.qps[qp.ID].all() {
				inUse[request.LKey] = true
			}
		}
	}
	for i, facts := range rank.SRQFacts {
		if srq := &rank.SRQs[i]; facts.Direct && facts.Ring.Buffer != 0 {
			srq.FromRing, srq.Unobserved = true, reason(l.readShared(srq, facts, rank))
		}
	}
	rank.KeysHidden = true // those of the receives
	for i := range rank.Memory.MRs {
		if mr := &rank.Memory.MRs[i]; mr.LKey != 0 && inUse[mr.LKey] {
			mr.Use = inspect.MRInUse
		}
	}
	for _, cq := range l.cqs {
		cq.Entries, cq.newest = nil, nil
	}
}

// reason is the first of some joined errors.
func reason(err error) string {
	if err == nil {
		return ""
	}
	first, _, _ := strings.Cut(err.Error(), "\n")
	return first
}

func (q *ringQP) all() []mlx5.Request {
	if q == nil {
		return nil
	}
	return q.requests
}

func (l *rings) readCQ(cq *inspect.CQ, place mlx5.CQ) *ringCQ {
	before := l.earlier.cqs[cq.ID]
	if before == nil || before.place.Ring != place.Ring || before.place.Interface != place.Interface {
		before = &ringCQ{place: place}
	}
	seen := &ringCQ{place: before.place, failedAt: map[uint32]inspect.Stamp{}, newest: map[side]int{}}
	seen.Completions, seen.err = l.ReadCQ(&seen.place)
	cq.FromRing, cq.Unobserved, cq.Armed, cq.SolicitedOnly = true, reason(seen.err), seen.Armed, seen.SolicitedOnly
	if seen.HasConsumer {
		cq.Completions, cq.Waiting = uint64(seen.Consumed), new(int(seen.Written-seen.Consumed))
	}
	if seen.HasConsumer && seen.Written != seen.Consumed {
		if seen.waitingSince = l.now; before.waitingSince != 0 && before.Consumed == seen.Consumed {
			seen.waitingSince = before.waitingSince
		}
		cq.WaitingSince = seen.waitingSince
	}
	const mostFailures = 5
	for i, e := range seen.Entries {
		if seen.newest[side{e.QPN, e.Send}] = i; e.Syndrome == 0 {
			continue
		}
		seen.failedAt[e.Index] = cmp.Or(before.failedAt[e.Index], l.now)
		if cq.Errors++; len(cq.Failures) < mostFailures {
			cq.Failures = append(cq.Failures, seen.failure(e))
		}
	}
	return seen
}

func (c *ringCQ) failure(e mlx5.CQE) inspect.FailedCompletion {
	status, meaning := words.Status(e.Status())
	return inspect.FailedCompletion{
		Status: status, Meaning: meaning, Flushed: e.Status() == words.Flushed, Syndrome: e.Syndrome,
		VendorError: uint32(e.Vendor), QPN: e.QPN, WRID: uint64(e.Counter), At: c.failedAt[e.Index],
	}
}

// last returns the newest CQE of one side of a QP. If that failed, it notes the error that began it.
func (c *ringCQ) last(qp *inspect.QP, send bool) (mlx5.CQE, bool) {
	newest, found := c.newest[side{qp.QPN, send}]
	if !found {
		return mlx5.CQE{}, false
	}
	for at := newest; at >= 0 && c.Entries[newest].Failed(); at-- {
		if e := c.Entries[at]; e.QPN == qp.QPN && e.Send == send {
			if !e.Failed() {
				break
			}
			if failure := c.failure(e); qp.Failure == nil || qp.Failure.Flushed {
				qp.Failure = &failure
			}
		}
	}
	if qp.Failure != nil && qp.Type == "RC" {
		qp.State = "ERR"
	}
	return c.Entries[newest], true
}

func (l *rings) cq(id uint64) (*ringCQ, error) {
	if cq := l.cqs[id]; cq != nil {
		return cq, cq.err
	}
	return nil, errNoCQ
}

func (l *rings) readSends(qp *inspect.QP, ring mlx5.Ring, posted uint16, full bool) error {
	if qp.Type == "DCT" {
		return nil
	}
	cq, err := l.cq(qp.SendCQ)
	switch {
	case !slices.Contains([]string{"RC", "UC", "UD", "DCI"}, qp.Type):
		return errors.New("the requests of its type are not decoded")
	case ring.Buffer == 0:
		return mlx5.ErrUnreadable
	case err != nil:
		return err
	}
	queue := mlx5.SendQueue{Ring: ring, QPN: qp.QPN, Addressed: qp.Type == "UD" || qp.Type == "DCI"}
	requests, err := l.outstanding(qp, queue, cq, posted)
	if err != nil {
		return err
	}
	now := &ringQP{requests, posted}
	l.qps[qp.ID], qp.Sends = now, inspect.WorkQueue{Capacity: int(ring.Count), Posted: uint64(posted), Outstanding: len(requests)}
	known := l.earlier.qps[qp.ID].all()
	for i := range requests {
		request := &requests[i]
		for len(known) > 0 && known[0].WRID != request.WRID {
			known = known[1:]
		}
		if request.Posted = l.now; len(known) > 0 {
			request.Posted = known[0].Posted
		}
		if i == 0 {
			now.next = uint16(request.WRID)
		}
		if request.Signalled {
			qp.Sends.Signalled++
		}
		if full || i < tables.SummarySends || request.Signalled && qp.Sends.Signalled == 1 {
			qp.Sends.Requests = append(qp.Sends.Requests, request.WorkRequest)
		}
		qp.Sends.LastPost = request.Posted
	}
	return nil
}

// outstanding returns the sends that have no CQE. One completes the request that it names, and all before it.
func (l *rings) outstanding(qp *inspect.QP, queue mlx5.SendQueue, cq *ringCQ, posted uint16) ([]mlx5.Request, error) {
	state := qp.State
	if e, found := cq.last(qp, true); found {
		// UCX resets a failed DCI once it has read the error, and a new QP may get an old one's number.
		if e.Failed() && cq.HasConsumer && int32(cq.Consumed-e.Index) > 0 && state != "ERR" && (qp.Type == "DCI" || qp.Failure.Flushed) {
			qp.Failure, qp.State = nil, state
			return nil, errors.New("its last completion is an error that was read, and it may have been reset since")
		}
		if _, latest, _ := l.Posted(queue.Ring); e.Counter-posted < latest-posted { // it was posted after the look began
			return nil, nil
		}
		if qp.Failure != nil && queue.Addressed {
			if failed, _ := l.Sends(queue, uint16(qp.Failure.WRID), posted, false); len(failed) > 0 {
				qp.Failure.To = qp.Destination(failed[0].WorkRequest)
			}
		}
		return l.Sends(queue, e.Counter, posted, true)
	}
	before, then := l.earlier.qps[qp.ID], l.earlier.cqs[qp.SendCQ]
	if before != nil && then != nil && cq.HasConsumer && int(cq.Written-then.Written) <= len(cq.Entries) { // no CQE was missed
		return l.Sends(queue, before.next, posted, false)
	}
	requests, err := l.Sends(queue, 0, posted, false)
	if !cq.Whole && (err != nil || slices.ContainsFunc(requests, func(r mlx5.Request) bool { return r.Signalled })) {
		return nil, mlx5.ErrOverwritten
	}
	return requests, err
}

// available sets how many receives the adapter can still use. The doorbell is read after the CQ, so a
// ring that moves never seems emptier than it is.
func (l *rings) available(queue *inspect.WorkQueue, ring mlx5.Ring, size, used, modulus uint32) error {
	posted, _, err := l.Posted(ring)
	left := (uint32(posted) - used) % min(modulus, 1<<16)
	*queue = inspect.WorkQueue{Capacity: int(size), Posted: uint64(posted), Outstanding: int(min(left, size))}
	return err
}

func (l *rings) readReceives(qp *inspect.QP, facts tables.QPFacts) error {
	cq, err := l.cq(qp.RecvCQ)
	if err != nil && facts.OwnReceives > 0 {
		return err
	}
	if err != nil {
		return nil
	}
	e, found := cq.last(qp, false)
	switch {
	case facts.OwnReceives == 0:
		return nil
	case found:
		return l.available(&qp.Recvs, facts.Sends, facts.OwnReceives, uint32(e.Counter)+1, 1<<16)
	case cq.Whole:
		return l.available(&qp.Recvs, facts.Sends, facts.OwnReceives, 0, 1<<16)
	}
	return mlx5.ErrOverwritten
}

// readShared takes each CQE for one used receive, which holds where the CQ serves nothing else.
func (l *rings) readShared(srq *inspect.SRQ, facts tables.SRQFacts, rank *tables.Rank) error {
	if facts.CQ == 0 { // no QP has ever taken from it
		return l.available(&srq.Recvs, facts.Ring, facts.Ring.Count, 0, 1<<16)
	}
	cq, err := l.cq(facts.CQ)
	if err != nil {
		return err
	}
	for i, known := range rank.QPFacts {
		qp := &rank.QPs[i]
		if qp.SendCQ == facts.CQ && qp.Type != "DCT" || qp.RecvCQ == facts.CQ && (known.OwnReceives > 0 || qp.SRQ != 0 && qp.SRQ != srq.ID) {
			return errSharedCQ
		}
	}
	modulus := uint32(1 << 16)
	if !cq.HasConsumer {
		modulus = 2 * cq.place.Count
	}
	if modulus <= facts.Ring.Count || slices.ContainsFunc(cq.Entries, func(e mlx5.CQE) bool { return e.Send }) {
		return errSharedCQ
	}
	return l.available(&srq.Recvs, facts.Ring, facts.Ring.Count, cq.Written, modulus)
}
