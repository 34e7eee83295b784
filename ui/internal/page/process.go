package page

import (
	"cmp"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

func (d Detail) process() []Line {
	p := d.Rank.Process
	if p == nil {
		return nil
	}
	others := Differ(d.Snapshot).Of(d.Rank)
	return Join(
		List(p.Files, d.Rows, blockedFile),
		d.python(p.Python),
		d.variables(p.Variables, others),
		d.library(others),
		d.settings(others),
		d.sockets(p.Sockets),
	)
}

func blockedFile(f inspect.BlockedFile) Line {
	line := Prose(Plain.Ofs("Thread %d is blocked on ", f.TID), Accent.Of(f.Path),
		Plain.Of(when(f.Mount != "", ", on "+f.Filesystem+" from "+f.Source+", mounted at "+f.Mount)))
	line.Object = uint64(f.TID)
	return line
}

func (d Detail) python(threads []inspect.PythonThread) []Line {
	var blocks [][]Line
	if d.Rank.MPI != nil && d.Rank.MPI.Exception != nil {
		e := d.Rank.MPI.Exception
		blocks = append(blocks, append([]Line{Prose(Bad.Ofs("Uncaught %s: ", e.Type), Plain.Of(e.Message))}, Indent(Frames(d.Snapshot.Stacks[e.Stack], d.Whole), 2)...))
	}
	for _, t := range threads[:min(len(threads), d.Rows)] {
		if thread := d.Rank.Thread(t.TID); thread != nil && slices.ContainsFunc(d.Snapshot.Stacks[thread.Stack].Frames, inspect.Frame.IsScript) {
			continue // only an early recording has them apart
		}
		title := "Python stack" + when(t.TID != 0, Plain.Ofs(" of thread %d", t.TID).String())
		blocks = append(blocks, Titled(title, Indent(Table("|", t.Frames, d.Rows, func(f inspect.Frame) Line {
			line := Row(Plain.Of(f.Function), Faint.Of(f.Place()))
			line.Site = f
			return line
		}), 2)))
	}
	return Join(blocks...)
}

func (d Detail) variables(frames []inspect.FrameVariables, others Comparison) []Line {
	var blocks [][]Line
	for i, f := range frames[:min(len(frames), d.Rows)] {
		type row struct {
			inspect.Variable
			elsewhere []Alternative
		}
		var differing, alike []row
		for _, v := range f.Variables {
			if r := (row{v, others.Variable(i, v)}); len(r.elsewhere) > 0 {
				differing = append(differing, r)
			} else if !d.Brief || !v.Address && v.Value != "" {
				alike = append(alike, r)
			}
		}
		table := Table("variable|type|value|differs", append(differing, alike...), d.Rows, func(r row) Line {
			value := Plain.Of(r.Value)
			if r.Value == "" {
				value = Faint.Of("optimised out")
			}
			return Row(Plain.Of(r.Name), Faint.Of(r.Type), value, Warn.Of(alternatives(r.elsewhere)))
		})
		if block := Titled("Variables of "+f.Frame.Function+words.At(f.Frame), Indent(table, 2)); block != nil {
			block[0].Site = f.Frame
			blocks = append(blocks, block)
		}
	}
	return Join(blocks...)
}

// alternatives writes what other ranks have, as "7 on 0-2; 9 on 3".
func alternatives(list []Alternative) string {
	const most = 3
	var parts []string
	for _, a := range list[:min(len(list), most)] {
		parts = append(parts, cmp.Or(a.Value, `""`)+" on "+Ranks(a.Ranks))
	}
	return strings.Join(parts, "; ") + when(len(list) > most, "; ...")
}

func (d Detail) library(others Comparison) []Line {
	p, elsewhere := d.Rank.Process, others.Library()
	if p.LibraryPath == "" {
		return nil
	}
	return []Line{Prose(Plain.Of("MPI library: "+libraryName(p)), Warn.Of(when(len(elsewhere) > 0, "; differs: "+alternatives(elsewhere))))}
}

func (d Detail) settings(others Comparison) []Line {
	all := others.Settings()
	differing := slices.DeleteFunc(slices.Clone(all), func(s ComparedSetting) bool { return len(s.Elsewhere) == 0 })
	alike := slices.DeleteFunc(all, func(s ComparedSetting) bool { return len(s.Elsewhere) > 0 })
	return Table("setting|value|differs", append(differing, alike...), d.Rows, func(s ComparedSetting) Line {
		return Row(Plain.Of(s.Name), Plain.Of(s.Value), Warn.Of(alternatives(s.Elsewhere)))
	})
}

func (d Detail) sockets(sockets *inspect.Sockets) []Line {
	if sockets == nil {
		return nil
	}
	list := sockets.List
	if d.Brief {
		list = slices.DeleteFunc(slices.Clone(list), func(s inspect.Socket) bool { return s.Unsent+s.Unread == 0 && s.State != "SYN_SENT" })
	} else if len(list) == 0 {
		return Note("It has no TCP socket.")
	}
	queued := func(bytes uint64) Span {
		if bytes > 0 {
			return Warn.Of(words.Bytes(bytes))
		}
		return Faint.Of("0")
	}
	table := Table("TCP socket|local|remote|state|unsent|unread", list, d.Rows, func(s inspect.Socket) Line {
		return Row(Plain.Ofs("fd %d", s.FD), Plain.Of(s.Local), Plain.Of(s.Remote), Plain.Of(s.State), queued(s.Unsent), queued(s.Unread))
	})
	if sockets.Omitted > 0 && !d.Brief {
		table = append(table, Note("%s with shorter queues not read.", words.Plural(sockets.Omitted, "socket"))...)
	}
	return table
}

// seenCalls is what takes the place of the probe's word on the MPI layer.
func (d Detail) seenCalls() []Line {
	p := d.Rank.Process
	if p == nil {
		return nil
	}
	var lines []Line
	for _, c := range p.Calls {
		lines = append(lines, List(c.Awaits, d.Rows, func(a inspect.Awaited) Line {
			line := Prose(Plain.Ofs("Thread %d waits in ", c.TID), Accent.Of(c.Call.Name), Plain.Of(" for "+d.awaited(a)+"."))
			line.Object, line.Site = uint64(c.TID), c.Call.Site
			return line
		})...)
	}
	return Join(lines, Table("unexpected messages|from|tag|on", p.Unexpected, d.Rows, func(m inspect.Message) Line {
		return Row(Warn.Of(words.Count(m.Count)), Plain.Of(inspect.PeerName(m.From)), Plain.Of(inspect.TagName(m.Tag)), Plain.Of(d.Snapshot.CommName(m.Comm)))
	}))
}

func (d Detail) awaited(a inspect.Awaited) string {
	comm, peer := d.Snapshot.CommName(a.Comm), "rank "+inspect.PeerName(a.Peer)
	if a.Peer == inspect.AnyRank {
		peer = "any rank"
	}
	switch a.Op {
	case inspect.Collective:
		return commas("the members of "+comm, when(a.Peer >= 0, "with root "+inspect.PeerName(a.Peer)), when(len(a.Partners) > 0, "just now for "+a.Partners.Phrase()))
	case inspect.Send:
		return commas(peer+" to take tag "+inspect.TagName(a.Tag), "on "+comm)
	}
	return commas("tag "+inspect.TagName(a.Tag)+" from "+peer, "on "+comm, when(a.Matched, "which has begun to arrive"))
}
