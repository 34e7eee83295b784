package page

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

func (d Detail) cqs(v *inspect.Verbs) []Line {
	table := Table("CQ|device|size|armed|waiting|completions|errors|events|acked", v.CQs, d.Rows, d.cq)
	blocks := [][]Line{append(table, missing("CQ", v.Omitted.CQs, v.Untracked.CQs)...)}
	for _, cq := range v.CQs {
		telling := cq.Armed && !cq.FromRing || len(cq.Sleepers) > 0 || cq.Errors > 0 || cq.Unobserved != ""
		if len(blocks) <= d.Rows/4 && !v.KernelOnly && (telling || !d.Brief && len(cq.Recent) > 0) {
			blocks = append(blocks, d.cqDetail(cq))
		}
	}
	if slices.ContainsFunc(v.CQs, func(cq inspect.CQ) bool { return cq.FromRing }) {
		blocks = append(blocks, Note("Whether a CQ is armed, and how many completions wait, are inferred from its ring and the program's own record."))
	}
	return Join(blocks...)
}

func (d Detail) cq(cq inspect.CQ) Line {
	unknown := Faint.Of("?")
	armed, waiting, completions, failed := Plain.Of("no"), unknown, Plain.Of(words.Count(cq.Completions)), Plain.Of(words.Count(cq.Errors))
	taken, acked := Plain.Of(words.Count(cq.EventsTaken)), Plain.Of(words.Count(cq.EventsAcked))
	if cq.Armed {
		armed = Accent.Of("YES" + when(cq.SolicitedOnly, ", solicited only"))
	}
	if cq.Waiting != nil {
		waiting = Plain.Of(words.Count(*cq.Waiting))
		if *cq.Waiting > 0 {
			waiting.Tone = Warn
		}
	}
	if cq.FromRing && cq.Waiting == nil {
		completions = unknown
	}
	if cq.Errors > 0 {
		failed.Tone = Bad
	}
	if cq.Unobserved != "" || d.Rank.Verbs.KernelOnly {
		armed, completions, failed = unknown, unknown, unknown
	}
	if d.Rank.Verbs.KernelOnly {
		taken, acked = unknown, unknown
	} else if !cq.HasChannel {
		taken, acked = Faint.Of("-"), Faint.Of("-")
	}
	line := Row(Strong.Ofs("%d", cq.ID), Plain.Of(cq.Device), Plain.Of(words.Count(cq.Size)), armed, waiting, completions, failed, taken, acked)
	line.Object, line.Site = cq.ID, cq.Site
	return line
}

func (d Detail) cqDetail(cq inspect.CQ) []Line {
	head := Prose(Strong.Ofs("CQ %d", cq.ID), Plain.Of(when(len(cq.Recent) > 0, "  last calls: ")))
	head.Site = cq.Site
	for i, op := range cq.Recent {
		head.Spans = append(head.Spans, Faint.Of(when(i > 0, " → ")), Accent.Of(string(op.Kind)))
	}
	var body []Line
	if cq.Unobserved != "" {
		body = append(body, Prose(Warn.Ofs("Its polls and arms are unobserved: %s", cq.Unobserved)))
	}
	if cq.ArmedAfterLastPoll() {
		body = append(body, Prose(Warn.Of("Not polled since the arm: a completion that came before it raises no event.")))
	}
	if cq.EventQueued != nil && *cq.EventQueued {
		body = append(body, Prose(Plain.Ofs("Its channel, fd %d, holds an event that nobody has taken.", cq.Channel)))
	}
	recent := cq.Recent
	if d.Brief { // one turn of an event loop
		recent = recent[max(0, len(recent)-3):]
	}
	body = slices.Concat(body, List(cq.Sleepers, d.Rows, func(tid int) Line {
		line := Prose(Plain.Ofs("Thread %d sleeps in ibv_get_cq_event on its channel, fd %d.", tid, cq.Channel))
		line.Link = Link{d.Rank.Rank, inspect.StackLayer, uint64(tid)}
		return line
	}), List(cq.Failures, d.Rows, d.failure), Table("call|age|thread|at", recent, d.Rows, func(op inspect.CQOperation) Line {
		line := Row(Plain.Of(string(op.Kind)), ageOf(d.Rank, op.At), Plain.Ofs("%d", op.Thread), Plain.Of(op.Site.Place()))
		line.Site = op.Site
		return line
	}))
	return append([]Line{head}, Indent(body, 2)...)
}
