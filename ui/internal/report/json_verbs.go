package report

import "mpistuck/inspect"

// With only the kernel's lists, the fields that need the probe are nil, and so left out.

type jsonVerbs struct {
	KernelOnly  bool            `json:"kernel_only"`
	Completions *uint64         `json:"completions,omitempty"`
	QPs         []jsonQP        `json:"qps"`
	SRQs        []jsonSRQ       `json:"srqs"`
	CQs         []jsonCQ        `json:"cqs"`
	MRs         []jsonMR        `json:"mrs"`
	CMIDs       []jsonCMID      `json:"cm_ids"`
	Events      []jsonEvent     `json:"unacked_events,omitzero"`
	Calls       []jsonVerbsCall `json:"calls,omitzero"`
	Memory      jsonMemory      `json:"memory"`
	Omitted     jsonCounts      `json:"omitted,omitzero"`
	Untracked   jsonCounts      `json:"untracked,omitzero"`
}

type jsonCounts struct {
	QPs    int `json:"qps"`
	SRQs   int `json:"srqs"`
	CQs    int `json:"cqs"`
	MRs    int `json:"mrs"`
	CMIDs  int `json:"cm_ids"`
	Events int `json:"unacked_events"`
}

type jsonQP struct {
	ID               uint64       `json:"id"`
	QPN              uint32       `json:"qpn"`
	Device           string       `json:"device"`
	Port             int          `json:"port,omitempty"`
	Type             string       `json:"type"`
	State            string       `json:"state"`
	Local            string       `json:"local,omitempty"`
	Peer             string       `json:"peer,omitempty"`
	PeerQPN          uint32       `json:"peer_qpn,omitempty"`
	PeerRank         *int         `json:"peer_rank,omitempty"`
	FromRing         bool         `json:"from_ring,omitempty"`
	SendPSN          *uint32      `json:"send_psn,omitempty"`
	RecvPSN          *uint32      `json:"recv_psn,omitempty"`
	RNRRetry         *int         `json:"rnr_retry,omitempty"`
	Retries          *int         `json:"retry_count,omitempty"`
	Timeout          *int         `json:"timeout_exponent,omitempty"`
	SendCQ           uint64       `json:"send_cq,omitempty"`
	RecvCQ           uint64       `json:"recv_cq,omitempty"`
	SRQ              uint64       `json:"srq,omitempty"`
	OutstandingSends *int         `json:"outstanding_sends,omitempty"`
	OutstandingRecvs *int         `json:"outstanding_recvs,omitempty"`
	Sends            *jsonQueue   `json:"sends,omitempty"`
	Recvs            *jsonQueue   `json:"recvs,omitempty"`
	Failure          *jsonFailure `json:"first_error,omitempty"`
	Unobserved       string       `json:"unobserved,omitempty"`
	Age              *float64     `json:"age_seconds,omitempty"`
	jsonPlace
}

type jsonSRQ struct {
	ID          uint64     `json:"id"`
	Device      string     `json:"device"`
	Outstanding *int       `json:"outstanding_recvs,omitempty"`
	Recvs       *jsonQueue `json:"recvs,omitempty"`
	Unobserved  string     `json:"unobserved,omitempty"`
	FromRing    bool       `json:"from_ring,omitempty"`
	jsonPlace
}

type jsonQueue struct {
	Capacity   int               `json:"capacity"`
	Posted     uint64            `json:"posted"`
	Signalled  int               `json:"outstanding_signalled"`
	Unrecorded int               `json:"unrecorded,omitempty"`
	Refused    uint64            `json:"refused"`
	LastPost   *float64          `json:"last_post_age_seconds,omitempty"`
	Requests   []jsonWorkRequest `json:"requests"`
}

type jsonWorkRequest struct {
	WRID      string   `json:"wr_id"`
	Opcode    string   `json:"opcode"`
	Bytes     uint64   `json:"bytes"`
	Local     *string  `json:"local_address,omitempty"`
	Remote    *string  `json:"remote_address,omitempty"`
	Signalled bool     `json:"signalled"`
	Age       *float64 `json:"age_seconds,omitempty"`
	PeerRank  *int     `json:"peer_rank,omitempty"`
	PeerQPN   uint32   `json:"peer_qpn,omitempty"`
}

type jsonFailure struct {
	Status      string   `json:"status"`
	Meaning     string   `json:"meaning,omitempty"`
	Flushed     bool     `json:"flushed"`
	VendorError uint32   `json:"vendor_error"`
	QPN         uint32   `json:"qpn"`
	WRID        string   `json:"wr_id"`
	Age         *float64 `json:"age_seconds,omitempty"`
	Syndrome    uint8    `json:"syndrome,omitempty"`
}

type jsonCQ struct {
	ID            uint64            `json:"id"`
	Device        string            `json:"device"`
	Size          int               `json:"size"`
	Channel       *int              `json:"channel_fd,omitempty"`
	Armed         *bool             `json:"armed,omitempty"`
	SolicitedOnly *bool             `json:"solicited_only,omitempty"`
	Arms          *uint64           `json:"arms,omitempty"`
	EventsTaken   *uint64           `json:"events_taken,omitempty"`
	EventsAcked   *uint64           `json:"events_acked,omitempty"`
	Waiting       *int              `json:"waiting,omitempty"`
	EventQueued   *bool             `json:"event_queued,omitempty"`
	Sleepers      []int             `json:"sleepers,omitzero"`
	Recent        []jsonCQOperation `json:"recent,omitzero"`
	Completions   *uint64           `json:"completions,omitempty"`
	Errors        *uint64           `json:"errors,omitempty"`
	FromRing      bool              `json:"from_ring,omitempty"`
	Failures      []jsonFailure     `json:"error_completions,omitzero"`
	Unobserved    string            `json:"unobserved,omitempty"`
	jsonPlace
}

type jsonCQOperation struct {
	Kind   inspect.CQOperationKind `json:"op"`
	Thread int                     `json:"tid"`
	Age    *float64                `json:"age_seconds,omitempty"`
	jsonPlace
}

type jsonCMID struct {
	ID         uint64   `json:"id"`
	Device     string   `json:"device,omitempty"`
	State      string   `json:"state"`
	Local      string   `json:"local,omitempty"`
	Peer       string   `json:"peer,omitempty"`
	QPN        uint32   `json:"qpn,omitempty"`
	LastEvent  string   `json:"last_event,omitempty"`
	Unacked    *int     `json:"unacked_events,omitempty"`
	Destroying bool     `json:"destroying,omitempty"`
	Age        *float64 `json:"age_seconds,omitempty"`
	jsonPlace
}

type jsonEvent struct {
	Source inspect.EventSource `json:"source"`
	Name   string              `json:"name"`
	On     inspect.ObjectKind  `json:"object_kind"`
	Object uint64              `json:"object"`
	Count  uint64              `json:"count"`
	Thread int                 `json:"tid"`
	Age    *float64            `json:"age_seconds,omitempty"`
	jsonPlace
}

type jsonVerbsCall struct {
	Name     string             `json:"name"`
	Thread   int                `json:"tid"`
	Destroys inspect.ObjectKind `json:"object_kind,omitempty"`
	Object   uint64             `json:"object,omitempty"`
	Age      *float64           `json:"age_seconds,omitempty"`
	jsonPlace
}

// verbsOf converts one rank's verbs state.
type verbsOf struct {
	rank   *inspect.Rank
	probed bool
	owners map[inspect.Endpoint]int
}

func verbs(rank *inspect.Rank, owners map[inspect.Endpoint]int) *jsonVerbs {
	v := rank.Verbs
	if v == nil {
		return nil
	}
	of := verbsOf{rank, !v.KernelOnly, owners}
	out := &jsonVerbs{
		KernelOnly: v.KernelOnly, Completions: known(of.probed, v.Completions),
		QPs: each(v.QPs, of.qp), SRQs: each(v.SRQs, of.srq), CQs: each(v.CQs, of.cq), MRs: each(v.Memory.MRs, of.mr),
		CMIDs: each(v.CMIDs, of.cmID), Memory: of.memory(&v.Memory), Omitted: jsonCounts(v.Omitted), Untracked: jsonCounts(v.Untracked),
	}
	if of.probed {
		out.Events = each(v.Events, func(e inspect.Event) jsonEvent {
			return jsonEvent{e.Source, e.Name, e.On, e.Object, e.Count, e.Thread, age(rank, e.Taken), place(e.Site)}
		})
		out.Calls = each(v.Calls, func(c inspect.VerbsCall) jsonVerbsCall {
			return jsonVerbsCall{c.Name, c.Thread, c.Destroys, c.Object, age(rank, c.Since), place(c.Site)}
		})
	}
	return out
}

func (of verbsOf) qp(qp inspect.QP) jsonQP {
	seen, reliable := of.probed && qp.Unobserved == "", of.probed && qp.Type == "RC"
	out := jsonQP{
		ID: qp.ID, QPN: qp.QPN, Device: qp.Device, Port: qp.Port, Type: qp.Type, State: qp.State,
		Local: qp.Local, Peer: qp.Peer, PeerQPN: qp.PeerQPN, SendPSN: known(qp.HasPSNs, qp.SendPSN), RecvPSN: known(qp.HasPSNs, qp.RecvPSN),
		RNRRetry: known(reliable, qp.RNRRetry), Retries: known(reliable, qp.Retries), Timeout: known(reliable, qp.Timeout),
		SendCQ: qp.SendCQ, RecvCQ: qp.RecvCQ, SRQ: qp.SRQ,
		OutstandingSends: known(seen, qp.Sends.Outstanding), OutstandingRecvs: known(seen, qp.Recvs.Outstanding),
		Sends: known(seen, of.queue(qp.Sends, &qp)), Recvs: known(seen, of.queue(qp.Recvs, &inspect.QP{})),
		PeerRank: of.owner(inspect.Endpoint{Address: qp.Peer, QPN: qp.PeerQPN}), FromRing: qp.FromRing,
		Unobserved: qp.Unobserved, Age: age(of.rank, qp.Created), jsonPlace: place(qp.Site),
	}
	if qp.Failure != nil {
		out.Failure = new(of.failure(*qp.Failure))
	}
	return out
}

func (of verbsOf) srq(q inspect.SRQ) jsonSRQ {
	seen := of.probed && q.Unobserved == ""
	return jsonSRQ{q.ID, q.Device, known(seen, q.Recvs.Outstanding), known(seen, of.queue(q.Recvs, &inspect.QP{})), q.Unobserved, q.FromRing, place(q.Site)}
}

func (of verbsOf) owner(end inspect.Endpoint) *int {
	rank, found := of.owners[end]
	return known(found, rank)
}

func (of verbsOf) queue(q inspect.WorkQueue, qp *inspect.QP) jsonQueue {
	return jsonQueue{q.Capacity, q.Posted, q.Signalled, q.Unrecorded, q.Refused, age(of.rank, q.LastPost),
		each(q.Requests, func(w inspect.WorkRequest) jsonWorkRequest {
			return jsonWorkRequest{hex(w.WRID), w.Opcode, w.Bytes, address(w.Local), address(w.Remote), w.Signalled, age(of.rank, w.Posted), of.owner(qp.Destination(w)), w.PeerQPN}
		})}
}

func address(at uint64) *string { return known(at != 0, hex(at)) }

func (of verbsOf) failure(f inspect.FailedCompletion) jsonFailure {
	return jsonFailure{f.Status, f.Meaning, f.Flushed, f.VendorError, f.QPN, hex(f.WRID), age(of.rank, f.At), f.Syndrome}
}

func (of verbsOf) cq(cq inspect.CQ) jsonCQ {
	seen, events := of.probed && cq.Unobserved == "", of.probed && (cq.HasChannel || !cq.FromRing)
	out := jsonCQ{
		ID: cq.ID, Device: cq.Device, Size: cq.Size, Channel: known(cq.HasChannel, cq.Channel),
		Armed: known(seen, cq.Armed), SolicitedOnly: known(seen, cq.SolicitedOnly), Arms: known(seen && !cq.FromRing, cq.Arms), FromRing: cq.FromRing,
		EventsTaken: known(events, cq.EventsTaken), EventsAcked: known(events, cq.EventsAcked),
		Waiting: cq.Waiting, EventQueued: cq.EventQueued, Completions: known(seen && (cq.Waiting != nil || !cq.FromRing), cq.Completions), Errors: known(seen, cq.Errors),
		Unobserved: cq.Unobserved, jsonPlace: place(cq.Site),
	}
	if of.probed {
		out.Sleepers = append([]int{}, cq.Sleepers...)
	}
	if seen {
		out.Failures = each(cq.Failures, of.failure)
	}
	if seen && !cq.FromRing {
		out.Recent = each(cq.Recent, func(op inspect.CQOperation) jsonCQOperation {
			return jsonCQOperation{op.Kind, op.Thread, age(of.rank, op.At), place(op.Site)}
		})
	}
	return out
}

func (of verbsOf) cmID(id inspect.CMID) jsonCMID {
	return jsonCMID{
		id.ID, id.Device, id.State, id.Local, id.Peer, id.QPN, id.LastEvent,
		known(of.probed, id.Unacked), id.Destroying, age(of.rank, id.Created), place(id.Site),
	}
}
