package report

import (
	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

type jsonRank struct {
	Rank       int              `json:"rank"`
	Host       string           `json:"host"`
	PID        int              `json:"pid"`
	Started    uint64           `json:"started_ticks"`
	Program    string           `json:"program,omitempty"`
	State      inspect.State    `json:"state"`
	Activity   inspect.Activity `json:"activity"`
	Probed     bool             `json:"probed"`
	Held       bool             `json:"held,omitempty"`
	Call       *jsonCall        `json:"call,omitempty"`
	At         jsonPlace        `json:"at,omitzero"`
	Progress   jsonProgress     `json:"progress,omitzero"`
	Requests   []jsonRequest    `json:"requests,omitzero"`
	MPI        *jsonMPI         `json:"mpi,omitempty"`
	Threads    []jsonThread     `json:"threads,omitempty"`
	Verbs      *jsonVerbs       `json:"verbs,omitempty"`
	Process    *jsonProcess     `json:"process,omitempty"`
	Profile    *jsonProfile     `json:"profile,omitempty"`
	Unobserved []jsonUnobserved `json:"unobserved"`
}

type jsonUnobserved struct {
	What string `json:"what"`
	Why  string `json:"why"`
	Fix  string `json:"fix,omitempty"`
}

type jsonCall struct {
	Name string `json:"name"`
	jsonPlace
	Age     *float64         `json:"age_seconds,omitempty"`
	Waits   inspect.WaitMode `json:"waits,omitempty"`
	Unknown int              `json:"unknown_requests,omitempty"`
}

type jsonProgress struct {
	*jsonEngine
	Progressed     *bool    `json:"progressed,omitempty"`
	Quiet          *float64 `json:"quiet_seconds,omitempty"`
	CallRate       *float64 `json:"calls_per_second,omitempty"`
	CompletionRate *float64 `json:"completions_per_second,omitempty"`
}

type jsonEngine struct {
	Engine     string              `json:"engine"`
	State      inspect.EngineState `json:"state,omitempty"`
	Turns      uint64              `json:"turns"`
	Useful     uint64              `json:"useful_turns"`
	Inside     bool                `json:"inside_turn"`
	Age        *float64            `json:"turn_age_seconds,omitempty"`
	TurnRate   *float64            `json:"turns_per_second,omitempty"`
	UsefulRate *float64            `json:"useful_turns_per_second,omitempty"`
}

type jsonRequest struct {
	Op   inspect.Op `json:"op"`
	Call string     `json:"call"`
	Peer *int       `json:"peer,omitempty"`
	Root *int       `json:"root,omitempty"`
	Tag  *int       `json:"tag,omitempty"`
	Comm *string    `json:"communicator,omitempty"`
	Size *int64     `json:"bytes,omitempty"`
	jsonPlace
	Age         *float64 `json:"age_seconds,omitempty"`
	Waiter      int      `json:"awaited_by,omitempty"`
	Ordinal     uint64   `json:"ordinal,omitempty"`
	Synchronous bool     `json:"synchronous,omitempty"`
	Buffered    bool     `json:"buffered,omitempty"`
	Cancelled   bool     `json:"cancelled,omitempty"`
	Exclusive   bool     `json:"exclusive,omitempty"`
	Granted     bool     `json:"granted,omitempty"`
}

type jsonMPI struct {
	Library   string          `json:"library,omitempty"`
	Phase     inspect.Phase   `json:"phase"`
	Multiple  bool            `json:"thread_multiple"`
	Calls     *uint64         `json:"calls,omitempty"`
	Completed *uint64         `json:"completed,omitempty"`
	Comms     []jsonCommState `json:"communicators,omitzero"`
	Ledger    []jsonChannel   `json:"ledger,omitzero"`
	Inexact   string          `json:"incomplete,omitempty"`
}

type jsonCommState struct {
	ID      string           `json:"id"`
	Entered uint64           `json:"collectives"`
	Recent  []jsonCollective `json:"recent"`
	Freed   bool             `json:"freed,omitempty"`
}

type jsonCollective struct {
	Call  string `json:"call"`
	Root  *int   `json:"root,omitempty"`
	Bytes *int64 `json:"bytes,omitempty"`
	jsonPlace
}

type jsonChannel struct {
	Comm     string      `json:"communicator"`
	Peer     int         `json:"peer"`
	Sent     []jsonTally `json:"sent"`
	Received []jsonTally `json:"received"`
}

type jsonTally struct {
	Bucket  int    `json:"tag_bucket"`
	Count   uint64 `json:"count"`
	Sum     uint64 `json:"tag_sum"`
	Squares string `json:"tag_square_sum"`
	jsonPlace
}

type jsonThread struct {
	TID         int           `json:"tid"`
	Name        string        `json:"name"`
	State       inspect.State `json:"state"`
	InState     float64       `json:"asleep_seconds,omitempty"`
	Wchan       string        `json:"wchan,omitempty"`
	CPU         float64       `json:"cpu_seconds"`
	CPUShare    *float64      `json:"cpu_share,omitempty"`
	Switches    uint64        `json:"context_switches"`
	Library     bool          `json:"started_by_mpi,omitempty"`
	Syscall     *jsonSyscall  `json:"syscall,omitempty"`
	Call        *jsonCall     `json:"call,omitempty"`
	Sequence    uint64        `json:"call_sequence,omitempty"`
	Polls       uint64        `json:"failed_polls,omitempty"`
	PollRate    float64       `json:"failed_polls_per_second,omitempty"`
	Progress    *jsonEngine   `json:"progress,omitempty"`
	Frames      []jsonFrame   `json:"frames,omitempty"`
	Truncated   string        `json:"frames_truncated,omitempty"`
	KernelStack []string      `json:"kernel_stack,omitempty"`
}

type jsonFrame struct {
	jsonPlace
	Library string `json:"library,omitempty"`
	Inlined bool   `json:"inlined,omitempty"`
}

type jsonSyscall struct {
	Name        string           `json:"name"`
	Timeout     *float64         `json:"timeout_seconds,omitempty"`
	Forever     bool             `json:"forever,omitempty"`
	Descriptors []jsonDescriptor `json:"descriptors,omitempty"`
	Lock        *jsonLock        `json:"lock,omitempty"`
}

type jsonDescriptor struct {
	FD     int    `json:"fd"`
	Target string `json:"target"`
}

type jsonLock struct {
	Kind    inspect.LockKind `json:"kind"`
	Address string           `json:"address,omitempty"`
	Owner   int              `json:"owner"`
}

func (r report) rank(rank *inspect.Rank, differences *page.Differences, owners map[inspect.Endpoint]int) jsonRank {
	lead := r.Lead(rank)
	at := r.Where(rank, lead)
	out := jsonRank{
		Rank: rank.Rank, Host: rank.Host, PID: rank.PID, Started: rank.Started, Program: rank.Program,
		State: rank.State, Activity: at.Activity, Probed: rank.Probed, Held: rank.Held,
		Call: r.call(rank, lead), At: place(at.Site), Progress: progress(rank, lead), Verbs: verbs(rank, owners), Process: r.process(rank, differences), Profile: r.profile(rank.Profile),
		Threads:    each(rank.Threads, func(t inspect.Thread) jsonThread { return r.thread(rank, &t) }),
		Unobserved: each(rank.Unobserved, func(u inspect.Unobserved) jsonUnobserved { return jsonUnobserved{u.What, u.Why, u.Fix} }),
	}
	if m := rank.MPI; m != nil {
		out.Requests = each(m.Requests, func(q inspect.Request) jsonRequest { return request(rank, q) })
		out.MPI = &jsonMPI{m.Library, m.Phase, m.Multiple, nil, nil, nil, nil, m.Inexact}
		if !rank.FromOutside() {
			out.MPI = &jsonMPI{m.Library, m.Phase, m.Multiple, &m.Calls, &m.Completed, each(m.Comms, commState), each(m.Ledger, channel), m.Inexact}
		}
	}
	return out
}

func (r report) call(rank *inspect.Rank, t *inspect.Thread) *jsonCall {
	at := r.Where(rank, t)
	call := jsonCall{Name: at.Call, jsonPlace: place(at.Site)}
	if t.Call != nil && t.Call.Name == at.Call {
		call.Age, call.Waits, call.Unknown = age(rank, t.Call.Since), t.Call.Waits, t.Call.Unknown
	}
	return known(at.Call != "", call)
}

// progress gives the engine of the leading thread, or else of the first that has one.
func progress(rank *inspect.Rank, lead *inspect.Thread) jsonProgress {
	trend := rank.Trend
	counted := trend.Known && (rank.MPI != nil || rank.Probed && rank.Verbs != nil)
	out := jsonProgress{
		engine(rank, lead), known(counted, trend.Progressed), known(counted, seconds(trend.Quiet)),
		known(counted && rank.MPI != nil && !rank.FromOutside(), trend.CallRate), known(counted && rank.Verbs != nil, trend.CompletionRate),
	}
	for i := 0; out.jsonEngine == nil && i < len(rank.Threads); i++ {
		out.jsonEngine = engine(rank, &rank.Threads[i])
	}
	return out
}

func engine(rank *inspect.Rank, t *inspect.Thread) *jsonEngine {
	e := t.Engine
	if e == nil {
		return nil
	}
	return &jsonEngine{
		e.Name, t.Trend.Engine, e.Turns, e.Useful, e.Inside, age(rank, e.Began),
		known(rank.Trend.Known, t.Trend.TurnRate), known(rank.Trend.Known, t.Trend.UsefulRate),
	}
}

func request(rank *inspect.Rank, q inspect.Request) jsonRequest {
	collective := q.Op == inspect.Collective
	return jsonRequest{
		Op: q.Op, Call: q.Call, Peer: known(!collective, q.Peer), Root: known(collective && q.Peer != inspect.NoRank, q.Peer),
		Tag: known(page.HasTag(q), q.Tag), Comm: known(q.Comm != 0, hex(q.Comm)), Size: known(q.Bytes >= 0, q.Bytes),
		jsonPlace: place(q.Site), Age: age(rank, q.Since), Waiter: q.Waiter, Ordinal: q.Ordinal,
		Synchronous: q.Synchronous, Buffered: q.Buffered, Cancelled: q.Cancelled, Exclusive: q.Exclusive, Granted: q.Granted,
	}
}

func commState(c inspect.CommState) jsonCommState {
	return jsonCommState{hex(c.ID), c.Entered, each(c.Recent, func(call inspect.CollectiveCall) jsonCollective {
		return jsonCollective{call.Call, known(call.Root != inspect.NoRank, call.Root), known(call.Bytes >= 0, call.Bytes), place(call.Site)}
	}), c.Freed}
}

func channel(c inspect.Channel) jsonChannel {
	tally := func(t inspect.Tally) jsonTally {
		return jsonTally{t.Bucket, t.Count, t.Sum, hex(t.Squares), place(t.Site)}
	}
	return jsonChannel{hex(c.Comm), c.Peer, each(c.Sent, tally), each(c.Received, tally)}
}

func (r report) thread(rank *inspect.Rank, t *inspect.Thread) jsonThread {
	stack := r.Stacks[t.Stack]
	return jsonThread{
		TID: t.TID, Name: t.Name, State: t.State, InState: seconds(t.Trend.InState), Wchan: t.Wchan,
		CPU: seconds(t.CPU), CPUShare: known(rank.Trend.Known, t.Trend.CPU), Switches: t.Switches, Library: t.Library,
		Syscall: syscall(t.Syscall), Call: r.call(rank, t), Sequence: t.Sequence, Polls: t.Polls, PollRate: t.Trend.PollRate,
		Progress: engine(rank, t), Truncated: stack.Truncated, KernelStack: t.KernelStack,
		Frames: each(stack.Frames, func(f inspect.Frame) jsonFrame { return jsonFrame{place(f), f.Library, f.Inlined} }),
	}
}

func syscall(call *inspect.Syscall) *jsonSyscall {
	if call == nil {
		return nil
	}
	out := &jsonSyscall{Name: call.Name, Forever: call.Forever}
	out.Descriptors = each(call.Descriptors, func(d inspect.Descriptor) jsonDescriptor { return jsonDescriptor{d.FD, d.Target} })
	if call.Timeout != nil {
		out.Timeout = new(call.Timeout.Seconds())
	}
	if lock := call.Lock; lock != nil {
		if out.Lock = (&jsonLock{Kind: lock.Kind, Owner: lock.Owner}); lock.Kind != inspect.FileLock {
			out.Lock.Address = hex(lock.Address)
		}
	}
	return out
}
