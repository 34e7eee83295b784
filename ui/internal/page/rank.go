package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

// Detail lays out the layers of one rank.
type Detail struct {
	Snapshot *inspect.Snapshot
	Rank     *inspect.Rank
	Rows     int  // the most rows of one table
	Whole    bool // show library frames, and the stacks of helper threads
	// Brief leaves out what a report says once for all ranks, and layers with nothing to show.
	Brief bool
}

// Layers are the layers of a rank, from the program down.
var Layers = []inspect.Layer{
	inspect.StackLayer, inspect.ProgressLayer, inspect.MPILayer, inspect.RDMALayer, inspect.CQLayer, inspect.MemoryLayer,
	inspect.ProcessLayer,
}

// Layer returns the lines of one of Layers.
func (d Detail) Layer(layer inspect.Layer) []Line {
	var lines []Line
	switch layer {
	case inspect.StackLayer:
		lines = d.stacks()
	case inspect.ProgressLayer:
		lines = d.progress()
	case inspect.MPILayer:
		lines = d.mpi()
	case inspect.ProcessLayer:
		lines = d.process()
	default:
		lines = d.verbs(layer)
	}
	if d.Brief {
		return lines
	}
	if lines = Join(lines, d.gaps(layer, len(lines) == 0)); len(lines) == 0 {
		return Note("Not observed. %s", when(!d.Rank.Probed, ProbeHint))
	}
	return lines
}

// gapWords tell which layers a gap is about.
var gapWords = map[inspect.Layer][]string{
	inspect.StackLayer:    {"stack", "thread", "sys", "wchan", "line", "symbol"},
	inspect.ProgressLayer: {"progress", "sys", "probe"},
	inspect.MPILayer:      {"mpi", "probe"},
	inspect.RDMALayer:     {"rdma", "verbs", "qp", "work request", "cm ", "port"},
	inspect.CQLayer:       {"rdma", "verbs", "cq"},
	inspect.MemoryLayer:   {"rdma", "verbs", "memory", "registration", "limit"},
	inspect.ProcessLayer:  {"variable", "setting", "socket", "python"},
}

// gaps lists what was not seen of a layer. One that is empty with no reason of its own gets them all.
func (d Detail) gaps(layer inspect.Layer, empty bool) []Line {
	gaps := slices.DeleteFunc(slices.Clone(d.Rank.Unobserved), func(gap inspect.Unobserved) bool {
		return !slices.ContainsFunc(gapWords[layer], func(word string) bool { return strings.Contains(strings.ToLower(gap.What), word) })
	})
	if empty && len(gaps) == 0 {
		gaps = d.Rank.Unobserved
	}
	return Titled("Not observed", List(gaps, d.Rows, func(gap inspect.Unobserved) Line { return gapLine(gap, "") }))
}

func (d Detail) stacks() []Line {
	lead := d.Snapshot.Lead(d.Rank)
	if lead.TID == 0 {
		return nil
	}
	var blocks [][]Line
	var helpers []threads
	all := alike(d.Rank, func(t *inspect.Thread) any {
		return [...]any{t == lead, t.Stack, t.State, t.Name, syscallName(t), t.TID == d.gil()}
	})
	slices.SortStableFunc(all, func(a, b threads) int { return cmp.Compare(when(b[0] == lead, "lead"), when(a[0] == lead, "lead")) })
	for _, group := range all {
		if t := group[0]; t != lead && (len(blocks) >= d.Rows || !d.Whole && t.State != inspect.Uninterruptible && d.Snapshot.Stacks[t.Stack].IsRuntime()) {
			helpers = append(helpers, group)
		} else {
			blocks = append(blocks, d.thread(group))
		}
	}
	return Join(append(blocks, Table("other threads|name|state|in", helpers, d.Rows, func(group threads) Line {
		t := group[0]
		line := Row(Faint.Of(group.String()), Faint.Of(t.Name), Faint.Of(string(t.State)), Faint.Of(syscallName(t)))
		line.Object = uint64(t.TID)
		return line
	}))...)
}

// threads are some that look alike, and are shown as their first.
type threads []*inspect.Thread

func (g threads) String() string {
	return fmt.Sprint(g[0].TID) + when(len(g) > 1, " and "+words.Count(len(g)-1)+" like it")
}

// alike groups a rank's threads by what a view shows of them. Those for which that is nil are left out.
func alike(r *inspect.Rank, look func(*inspect.Thread) any) (groups []threads) {
	index := map[any]int{}
	for i := range r.Threads {
		key := look(&r.Threads[i])
		if _, seen := index[key]; !seen && key != nil {
			index[key], groups = len(groups), append(groups, nil)
		}
		if key != nil {
			groups[index[key]] = append(groups[index[key]], &r.Threads[i])
		}
	}
	return groups
}

func (d Detail) gil() int {
	if d.Rank.Process == nil {
		return 0
	}
	return d.Rank.Process.GIL
}

func syscallName(t *inspect.Thread) string {
	if t.Syscall == nil {
		return t.Wchan
	}
	return t.Syscall.Name
}

func (d Detail) thread(group threads) []Line {
	t, tone := group[0], Plain
	if t.State == inspect.Uninterruptible {
		tone = Bad
	}
	head := Prose(Strong.Ofs("Thread %s", group), Plain.Ofs(" %s: ", t.Name), tone.Of(commas(
		"state "+string(t.State)+when(t.Trend.InState > 0, " for "+Age(t.Trend.InState)),
		when(t.Wchan != "", "wchan "+t.Wchan),
		when(d.Rank.Trend.Known, fmt.Sprintf("%.0f%% CPU", 100*t.Trend.CPU)),
		when(t.TID == d.gil(), "holds the GIL"),
	)))
	head.Object = uint64(t.TID)
	body := d.syscall(t.Syscall)
	body = append(body, List(t.KernelStack, d.Rows, func(f string) Line { return Row(Warn.Of(f), Faint.Of("  kernel")) })...)
	frames := Frames(d.Snapshot.Stacks[t.Stack], d.Whole)
	body = append(body, List(frames, 2*d.Rows, func(l Line) Line { return l })...)
	return append([]Line{head}, Indent(body, 2)...)
}

func (d Detail) syscall(call *inspect.Syscall) []Line {
	if call == nil {
		return nil
	}
	line := Prose(Plain.Of("blocked in "), Accent.Of(call.Name))
	switch {
	case call.Forever:
		line.Spans = append(line.Spans, Warn.Of(" with no timeout"))
	case call.Timeout != nil:
		line.Spans = append(line.Spans, Plain.Ofs(" with a timeout of %v", *call.Timeout))
	}
	switch lock := call.Lock; {
	case lock == nil:
	case lock.Kind == inspect.Join:
		line.Spans = append(line.Spans, Warn.Ofs(", to join thread %d", lock.Owner))
	case lock.Kind == inspect.FileLock:
		line.Spans = append(line.Spans, Warn.Ofs(", for a lock that process %d holds", lock.Owner))
	default:
		line.Spans = append(line.Spans, Warn.Ofs(", for the %s at %#x that thread %d holds", lock.Kind, lock.Address, lock.Owner))
	}
	return append([]Line{line}, Indent(List(call.Descriptors, d.Rows, func(fd inspect.Descriptor) Line {
		return Row(Faint.Ofs("fd %d  ", fd.FD), Plain.Of(fd.Target))
	}), 2)...)
}

func (d Detail) progress() []Line {
	trend := d.Rank.Trend
	lines := Note("Rates need a second sample.")
	switch {
	case d.Rank.MPI == nil && d.Brief:
		lines = nil
	case trend.Progressed:
		lines = []Line{Prose(Good.Of("It completed communication since the last sample."))}
	case trend.Known && d.Rank.MPI == nil:
		lines = Note("Completed communication is not counted on this rank.")
	case trend.Known:
		lines = []Line{Prose(Warn.Ofs("No communication completed in the %s that it was watched.", Age(trend.Quiet)))}
	}
	if mpi := d.Rank.MPI; mpi != nil && !d.Rank.FromOutside() {
		lines = append(lines, Prose(Plain.Ofs("%s returned%s; %s completed.", words.Plural(mpi.Calls, "MPI call"),
			when(trend.Known, " ("+Rate(trend.CallRate)+")"), words.Plural(mpi.Completed, "operation"))))
	}
	groups := alike(d.Rank, func(t *inspect.Thread) any {
		if t.Engine == nil && t.Polls == 0 && (t != &d.Rank.Threads[0] || d.Brief) {
			return nil
		}
		return [...]any{t.Engine == nil, t.Polls == 0, t.Trend.Engine, t.Call != nil, t == &d.Rank.Threads[0]}
	})
	for _, group := range groups {
		lines = Join(lines, d.engine(group))
	}
	return lines
}

func (d Detail) engine(group threads) []Line {
	t := group[0]
	head := Prose(Strong.Ofs("Thread %s", group), Plain.Of(" has turned no progress engine that was observed"))
	head.Object = uint64(t.TID)
	known := d.Rank.Trend.Known
	var body []Line
	if e := t.Engine; e != nil {
		head.Spans = []Span{head.Spans[0], Plain.Of(" in "), Accent.Of(e.Name), Plain.Of(": "), d.engineState(t)}
		body = []Line{Prose(Plain.Ofs("%s%s, of which %s achieved something%s",
			words.Plural(e.Turns, "turn"), when(known, " ("+Rate(t.Trend.TurnRate)+")"), words.Count(e.Useful), when(known, " ("+Rate(t.Trend.UsefulRate)+")")))}
	}
	if t.Polls > 0 {
		body = append(body, Prose(Plain.Ofs("%s found nothing%s", words.Plural(t.Polls, "Test or Iprobe call"), when(known, " ("+Rate(t.Trend.PollRate)+")"))))
	}
	if !d.Brief {
		body = append(body, d.syscall(t.Syscall)...)
	}
	return append([]Line{head}, Indent(body, 2)...)
}

func (d Detail) engineState(t *inspect.Thread) Span {
	since := Age(d.Rank.Age(t.Engine.Began))
	switch {
	case t.Trend.Engine == inspect.EngineSpinning:
		return Plain.Of("spinning")
	case t.Trend.Engine == inspect.EngineInOneTurn:
		return Bad.Of("inside one turn for " + since)
	case t.Trend.Engine == inspect.EngineNotCalled:
		return Warn.Of("not being called; its last turn began " + since + " ago")
	case t.Engine.Inside:
		return Plain.Of("in a turn")
	}
	return Plain.Of("between turns")
}
