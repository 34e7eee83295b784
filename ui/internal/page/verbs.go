package page

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

func (d Detail) verbs(layer inspect.Layer) []Line {
	v := d.Rank.Verbs
	if v == nil {
		return nil
	}
	var lines []Line
	none := "This rank has registered no memory."
	switch layer {
	case inspect.RDMALayer:
		lines, none = d.rdma(v), "This rank has no QP and no CM id."
	case inspect.CQLayer:
		lines, none = d.cqs(v), "This rank has no completion queue."
	default:
		lines = d.memory(v)
	}
	if len(lines) == 0 && !d.Brief {
		return Note("%s", none)
	}
	return lines
}

// missing says how many objects a table lacks, and why.
func missing(noun string, omitted, untracked int) []Line {
	var lines []Line
	if omitted > 0 {
		lines = Note("... and %s that this summary leaves out", words.Plural(omitted, noun))
	}
	if untracked > 0 {
		lines = append(lines, Prose(Warn.Ofs("The probe had no room for %s.", words.Plural(untracked, noun))))
	}
	return lines
}

func (d Detail) rdma(v *inspect.Verbs) []Line {
	qps := slices.Clone(v.QPs)
	slices.SortStableFunc(qps, func(a, b inspect.QP) int { return cmp.Compare(qpInterest(b), qpInterest(a)) })
	owners := d.Snapshot.QPOwners()
	blocks := [][]Line{
		List(v.Calls, d.Rows, d.verbsCall),
		append(Table("un-acked event|blocks|count|age|thread|taken at", v.Events, d.Rows, d.event), missing("event", v.Omitted.Events, v.Untracked.Events)...),
		append(Table("QP|device|type|state|peer QP|sends|receives|peer", qps, d.Rows, func(qp inspect.QP) Line { return d.qp(qp, owners) }), missing("QP", v.Omitted.QPs, v.Untracked.QPs)...),
		append(Table("SRQ|device|receives|made at", v.SRQs, d.Rows, func(q inspect.SRQ) Line {
			return Row(Strong.Ofs("%d", q.ID), Plain.Of(q.Device), d.depth(q.Recvs, q.Unobserved), Plain.Of(q.Site.Place()))
		}), missing("SRQ", v.Omitted.SRQs, v.Untracked.SRQs)...),
		append(Table("CM id|state|local|peer|QP|last event|note", v.CMIDs, d.Rows, cmID), missing("CM id", v.Omitted.CMIDs, v.Untracked.CMIDs)...),
	}
	// A report has room only for the QPs that hold sends or errors.
	for i, qp := range qps[:min(len(qps), d.Rows/4)] {
		if !v.KernelOnly && (!d.Brief || i < 2 && qpInterest(qp) > 1) {
			blocks = append(blocks, d.qpDetail(qp, owners))
		}
	}
	if slices.ContainsFunc(qps, func(qp inspect.QP) bool { return qp.FromRing }) {
		blocks = append(blocks, Note("These were read from the adapter's rings. An unsignalled request may have been carried out already. An age runs from when mpistuck first saw the request."))
	}
	if lines := Join(blocks...); len(lines) > 0 {
		return Join(lines, d.ports())
	}
	return nil
}

func qpInterest(qp inspect.QP) int {
	switch {
	case qp.Failure != nil || qp.State == "ERR" || qp.State == "SQE":
		return 4
	case qp.Sends.Signalled > 0:
		return 3
	case qp.Unobserved != "":
		return 2
	case qp.PeerQPN != 0:
		return 1
	}
	return 0
}

func (d Detail) verbsCall(call inspect.VerbsCall) Line {
	line := Prose(Plain.Ofs("Thread %d is in ", call.Thread), Accent.Of(call.Name), Plain.Ofs("%s%s for %s",
		when(call.Destroys != "", fmt.Sprintf(" on %s %d", call.Destroys, call.Object)), words.At(call.Site), Age(d.Rank.Age(call.Since))))
	line.Site, line.Link = call.Site, Link{d.Rank.Rank, inspect.StackLayer, uint64(call.Thread)}
	return line
}

func (d Detail) event(e inspect.Event) Line {
	line := Row(Warn.Ofs("%s %s", e.Source, e.Name), Plain.Ofs("%s %d", e.On, e.Object), Plain.Of(words.Count(e.Count)),
		ageOf(d.Rank, e.Taken), Plain.Ofs("%d", e.Thread), Plain.Of(e.Site.Place()))
	line.Site = e.Site
	return line
}

// peer names a QP's owner, or else its address.
func peer(end inspect.Endpoint, owners map[inspect.Endpoint]int) Span {
	if rank, found := owners[end]; found {
		return Plain.Ofs("rank %d", rank)
	}
	return Faint.Of(end.Address)
}

func (d Detail) qp(qp inspect.QP, owners map[inspect.Endpoint]int) Line {
	state := Plain.Of(qp.State)
	if qp.State == "ERR" || qp.State == "SQE" {
		state.Tone = Bad
	}
	line := Row(Strong.Ofs("%d", qp.QPN), Plain.Of(qp.Device+when(qp.Port > 0, fmt.Sprint(":", qp.Port))), Plain.Of(qp.Type), state,
		Plain.Of(when(qp.PeerQPN != 0, fmt.Sprint(qp.PeerQPN))), d.depth(qp.Sends, qp.Unobserved),
		d.depth(qp.Recvs, qp.Unobserved), peer(inspect.Endpoint{Address: qp.Peer, QPN: qp.PeerQPN}, owners))
	if qp.SRQ != 0 {
		line.Spans[6] = Plain.Ofs("SRQ %d", qp.SRQ)
	}
	line.Object, line.Site = qp.ID, qp.Site
	return line
}

// depth shows how many requests are outstanding on a queue.
func (d Detail) depth(q inspect.WorkQueue, unobserved string) Span {
	if unobserved != "" || d.Rank.Verbs.KernelOnly {
		return Faint.Of("unobserved")
	}
	if q.Capacity == 0 {
		return Plain.Of(words.Count(q.Outstanding))
	}
	return Plain.Ofs("%s %d/%d", gauge(float64(q.Outstanding), float64(q.Capacity), 5), q.Outstanding, q.Capacity)
}

func (d Detail) qpDetail(qp inspect.QP, owners map[inspect.Endpoint]int) []Line {
	head := Prose(Strong.Ofs("QP %d on %s", qp.QPN, qp.Device), Faint.Ofs("  %s", commas(
		when(qp.Site.Place() != "", "made"+words.At(qp.Site)),
		when(qp.SendCQ != 0, fmt.Sprint("send CQ ", qp.SendCQ)), when(qp.RecvCQ != 0, fmt.Sprint("receive CQ ", qp.RecvCQ)),
		when(qp.HasPSNs, fmt.Sprintf("next PSN %d out and %d in", qp.SendPSN, qp.RecvPSN)),
		when(qp.Type == "RC" && qp.RNRRetry == 7, "RNR retries for ever"))))
	head.Site, head.Hang = qp.Site, 2
	var body []Line
	if qp.Failure != nil {
		body = append(body, d.failure(*qp.Failure))
	}
	if qp.Unobserved != "" {
		body = append(body, Prose(Warn.Ofs("Its traffic is unobserved: %s", qp.Unobserved)))
	} else {
		body = append(body, d.workRequests("send", qp.Sends, d.Rows/4, owners)...)
		if !qp.FromRing {
			body = append(body, d.workRequests("receive", qp.Recvs, min(4, d.Rows/4), nil)...)
		}
	}
	return append([]Line{head}, Indent(body, 2)...)
}

func (d Detail) workRequests(noun string, q inspect.WorkQueue, most int, owners map[inspect.Endpoint]int) []Line {
	shown := q.Requests[:min(len(q.Requests), most)]
	lines := Table("outstanding|size|age|signalled|local|remote|wr_id|to", shown, most, func(w inspect.WorkRequest) Line {
		signalled := "no"
		if w.Signalled {
			signalled = "yes"
		}
		return Row(Accent.Of(w.Opcode), Plain.Of(words.Bytes(w.Bytes)), ageOf(d.Rank, w.Posted), Plain.Of(when(noun == "send", signalled)),
			address(w.Local), address(w.Remote), Faint.Ofs("%#x", w.WRID), peer(inspect.Endpoint{Address: w.Peer, QPN: w.PeerQPN}, owners))
	})
	if left := q.Outstanding - len(shown); left > 0 {
		lines = append(lines, Note("... and %s", words.Plural(left, "more "+noun))...)
	}
	if q.Refused > 0 {
		lines = append(lines, Prose(Warn.Ofs("%s could not be posted.", words.Plural(q.Refused, noun))))
	}
	return lines
}

func address(at uint64) Span { return Plain.Of(when(at != 0, fmt.Sprintf("%#x", at))) }

func (d Detail) failure(f inspect.FailedCompletion) Line {
	tone := Bad
	if f.Flushed {
		tone = Faint
	}
	return Item(tone.Of("✖ "), tone.Of(f.Status), Plain.Ofs(" on QP %d, %s ago (wr_id %#x%s)%s", f.QPN, Age(d.Rank.Age(f.At)), f.WRID,
		when(f.Syndrome != 0, fmt.Sprintf(", syndrome %#x", f.Syndrome))+when(f.VendorError != 0, fmt.Sprintf(", vendor error %#x", f.VendorError)), when(f.Meaning != "", ": "+f.Meaning)))
}

func cmID(id inspect.CMID) Line {
	line := Row(Strong.Ofs("%d", id.ID), Plain.Of(id.State), Plain.Of(id.Local), Plain.Of(id.Peer), Plain.Of(when(id.QPN != 0, fmt.Sprint(id.QPN))),
		Plain.Of(id.LastEvent), Warn.Of(commas(when(id.Destroying, "being destroyed"), when(id.Unacked > 0, words.Count(id.Unacked)+" un-acked"))))
	line.Site = id.Site
	return line
}

func (d Detail) ports() []Line {
	at := slices.IndexFunc(d.Snapshot.Nodes, func(n inspect.Node) bool { return n.Host == d.Rank.Host })
	if at < 0 {
		return nil
	}
	return List(d.Snapshot.Nodes[at].Ports, d.Rows, func(p inspect.Port) Line {
		state := Plain.Of(commas(p.State, p.Physical, p.LinkLayer, p.Rate))
		if p.State != "ACTIVE" {
			state.Tone = Bad
		}
		line := Prose(Strong.Ofs("Port %s:%d  ", p.Device, p.Number), state)
		for _, c := range p.Counters {
			if c.Trouble && c.Delta > 0 {
				line.Spans = append(line.Spans, Warn.Ofs("; %s rose by %s", c.Name, words.Count(c.Delta)))
			} else if c.Trouble {
				line.Spans = append(line.Spans, Faint.Ofs("; %s %s", c.Name, words.Count(c.Value)))
			}
		}
		line.Hang = 2
		return line
	})
}
