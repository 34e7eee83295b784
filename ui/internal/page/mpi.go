package page

import (
	"cmp"
	"fmt"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

func (d Detail) mpi() []Line {
	mpi := d.Rank.MPI
	if mpi == nil || d.Rank.FromOutside() {
		return d.mpiFromOutside()
	}
	requests := Table("pending|peer|tag|size|age|at|on|note", mpi.Requests, d.Rows, d.request)
	if len(requests) == 0 {
		requests = Note("No request is pending.")
	}
	lines := append(d.calls(), requests...)
	if mpi.Inexact != "" {
		lines = append(lines, Prose(Warn.Ofs("These tables may be incomplete: %s", mpi.Inexact)))
	}
	return Join(lines,
		Table("communicator|ranks|made at|collectives|the last", mpi.Comms, d.Rows, d.comm),
		Table("peer|sent|received|not yet received|on", mpi.Ledger, d.Rows, d.channel),
		Note("%s", commas(mpi.Library, string(mpi.Phase), when(mpi.Multiple, "MPI_THREAD_MULTIPLE"))))
}

// mpiFromOutside is what stacks, arguments and the library's queues tell of a rank without the probe.
func (d Detail) mpiFromOutside() []Line {
	lines := d.seenCalls()
	if at := d.Snapshot.Position(d.Rank); at.Call != "" && len(lines) == 0 && !d.Brief {
		lines = []Line{Prose(Plain.Of("The stack shows "), Accent.Of(at.Call), Plain.Of(words.At(at.Site)))}
	}
	if d.Rank.MPI == nil {
		return lines
	}
	return Join(lines, Table("pending|peer|tag|size|age|at|on|note", d.Rank.MPI.Requests, d.Rows, d.request))
}

var waitWords = map[inspect.WaitMode]string{
	inspect.WaitsForAny: "any one request is enough",
	inspect.Unmodelled:  "what it needs is not known",
}

func (d Detail) calls() []Line {
	var lines []Line
	groups := alike(d.Rank, func(t *inspect.Thread) any {
		if t.Call == nil || !t.InCall() && d.Rank.Trend.Known {
			return nil
		}
		return [...]any{t.Call.Name, t.Call.Site, t.Call.Unknown}
	})
	for _, group := range groups {
		t, verb := group[0], "is in"
		if t.Call.Waits == inspect.Polls {
			verb = "polls with"
		}
		notes := commas(waitWords[t.Call.Waits], when(t.Call.Unknown > 0, words.Plural(t.Call.Unknown, "awaited request")+" not seen to start"))
		line := Prose(Plain.Ofs("Thread %s %s ", group, verb), Accent.Of(t.Call.Name),
			Plain.Ofs("%s for %s", words.At(t.Call.Site), Age(d.Rank.Age(t.Call.Since))), Faint.Of(when(notes != "", " ("+notes+")")))
		line.Object, line.Site = uint64(t.TID), t.Call.Site
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		return Note("No thread is in an MPI call.")
	}
	return lines
}

// shortComm names a communicator in a table.
func (d Detail) shortComm(id inspect.CommID) string {
	comm, known := d.Snapshot.Comms[id]
	if !known {
		return "unknown"
	}
	return cmp.Or(comm.Name, comm.Origin+words.At(comm.Site)) + when(comm.Serial > 0, fmt.Sprint(" no. ", comm.Serial))
}

// HasTag reports whether a request is one that is matched by tag.
func HasTag(r inspect.Request) bool {
	return r.Op == inspect.Send || r.Op == inspect.Recv || r.Op == inspect.Probe
}

func (d Detail) request(r inspect.Request) Line {
	peer := inspect.PeerName(r.Peer)
	if r.Op == inspect.Collective {
		peer = when(r.Peer != inspect.NoRank, "root "+peer)
	}
	tone := Plain
	if r.Waiter != 0 {
		tone = Accent
	}
	line := Row(tone.Of(cmp.Or(r.Call, string(r.Op))), Strong.Of(peer), Plain.Of(when(HasTag(r), inspect.TagName(r.Tag))), Plain.Of(when(r.Bytes >= 0, words.Bytes(r.Bytes))),
		ageOf(d.Rank, r.Since), Plain.Of(r.Site.Place()), Plain.Of(d.shortComm(r.Comm)), Faint.Of(commas(
			when(r.Waiter != 0, "awaited"), when(r.Op == inspect.Collective, fmt.Sprint("#", r.Ordinal)),
			when(r.Synchronous, "synchronous"), when(r.Buffered, "buffered"), when(r.Cancelled, "cancelled"),
			when(r.Exclusive, "exclusive"), when(r.Granted, "granted"))))
	line.Site, line.Object = r.Site, uint64(r.Waiter)
	if r.Peer >= 0 {
		line.Link = Link{Rank: r.Peer, Layer: inspect.MPILayer}
	}
	return line
}

func (d Detail) comm(c inspect.CommState) Line {
	var last inspect.CollectiveCall
	if len(c.Recent) > 0 {
		last = c.Recent[len(c.Recent)-1]
	}
	line := Row(Plain.Of(d.shortComm(c.ID)+when(c.Freed, " (freed)")), Plain.Of(Ranks(d.Snapshot.Comms[c.ID].Members)),
		Plain.Of(when(d.Snapshot.Comms[c.ID].Name != "" && d.Snapshot.Comms[c.ID].Origin != "MPI_Init", d.Snapshot.Comms[c.ID].Site.Place())),
		Plain.Of(words.Count(c.Entered)), Plain.Of(last.Call+words.At(last.Site)))
	line.Site = last.Site
	return line
}

func (d Detail) channel(c inspect.Channel) Line {
	var unreceived Span
	if peer := d.Snapshot.Rank(c.Peer); peer != nil && peer.MPI != nil && peer.MPI.Inexact == "" {
		var taken uint64
		for _, other := range peer.MPI.Ledger {
			if other.Comm == c.Comm && other.Peer == d.Rank.Rank {
				taken = total(other.Received)
			}
		}
		// The two ranks are read at different moments, so the difference holds only while both are still.
		if sent := total(c.Sent); sent > taken && !peer.Trend.Progressed && !d.Rank.Trend.Progressed {
			unreceived = Warn.Ofs("%s by rank %d", words.Count(sent-taken), c.Peer)
		}
	}
	line := Row(Strong.Of(inspect.PeerName(c.Peer)), Plain.Of(words.Count(total(c.Sent))), Plain.Of(words.Count(total(c.Received))), unreceived, Plain.Of(d.shortComm(c.Comm)))
	if c.Peer >= 0 {
		line.Link = Link{Rank: c.Peer, Layer: inspect.MPILayer}
	}
	return line
}

func total(tallies []inspect.Tally) (count uint64) {
	for _, tally := range tallies {
		count += tally.Count
	}
	return count
}
