package system

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
	"mpistuck/internal/words"
)

// processes finds the job's ranks by their pids and sockets.
type processes struct {
	job     *waits.Job
	byPID   map[process]*waits.Rank
	sockets map[string]*waits.Rank
}

type process struct {
	host string
	pid  int
}

func (p *processes) index() {
	if p.byPID != nil {
		return
	}
	p.byPID, p.sockets = map[process]*waits.Rank{}, map[string]*waits.Rank{}
	for r := range p.job.Seen() {
		p.byPID[process{r.Host, r.PID}] = r
		for i := 0; r.Process != nil && i < len(r.Process.Links); i++ {
			if s := r.Process.Links[i].Socket; s != nil {
				p.sockets[s.Remote+" "+s.Local] = r
			}
		}
		for i := 0; r.Process != nil && r.Process.Sockets != nil && i < len(r.Process.Sockets.List); i++ {
			p.sockets[r.Process.Sockets.List[i].Remote+" "+r.Process.Sockets.List[i].Local] = r
		}
	}
}

// chain puts a link in words, with the neighbours behind it.
type chain struct {
	*processes
	Cause
	host       string
	self       *waits.Rank // nil for a launcher
	neighbours []inspect.Neighbour
	passed     []int
	end        *waits.Rank // the rank that it leads to
}

func (p *processes) link(r *waits.Rank, t *inspect.Thread) (Cause, *waitgraph.Party) {
	if r.Process == nil || t.Trend.InState == 0 {
		return Cause{}, nil
	}
	at := slices.IndexFunc(r.Process.Links, func(l inspect.Link) bool { return l.TID == t.TID })
	if at < 0 {
		return Cause{}, nil
	}
	p.index()
	c := &chain{processes: p, host: r.Host, self: r, neighbours: r.Process.Neighbours}
	if c.begin(&r.Process.Links[at], r.Stack(t)); c.end == nil || c.end == r {
		return c.Cause, nil
	}
	return c.Cause, c.end.Party
}

// LauncherCause says what a launcher that has started no rank waits for.
func LauncherCause(j *waits.Job, node inspect.Node) Cause {
	first := node.Launcher[0]
	c := &chain{processes: &processes{job: j}, host: node.Host, neighbours: node.Launcher, passed: []int{first.PID}}
	if first.Link == nil || first.Link.Kind == inspect.ToChild && len(first.Link.PIDs) == 0 {
		return Cause{What: "unknown", Does: c.doing(first)}
	}
	c.begin(first.Link, j.Stacks[first.Thread.Stack])
	return c.Cause
}

func (c *chain) begin(l *inspect.Link, stack inspect.Stack) {
	switch c.What, c.Does = string(l.Kind), c.describe(l, stack); {
	case l.FD == 0 && !l.Writes:
		c.What, c.Advice = "stdin", "Give it its input, or redirect that from a file or from /dev/null. A launcher forwards input to rank 0 alone, unless it is told otherwise."
	case (l.FD == 1 || l.FD == 2) && l.Writes:
		c.What, c.Advice = "output", "Read the job's output, or redirect it to a file. A pager that waits for a key, or a terminal after ctrl-s, holds up all that write to it."
	case l.Kind == inspect.ToTerminal:
		c.What = "file"
	}
}

func (c *chain) describe(l *inspect.Link, stack inspect.Stack) string {
	pipe := "pipe"
	if strings.HasPrefix(l.Target, "/") {
		pipe = "FIFO " + l.Target
	}
	switch standard := l.FD == 0 && !l.Writes || (l.FD == 1 || l.FD == 2) && l.Writes; {
	case l.Kind == inspect.ToLauncher:
		return "waits for its launcher to answer, over PMI"
	case l.Kind == inspect.ToChild && len(l.PIDs) > 1:
		return fmt.Sprintf("waits for its %d child processes, among them %s", len(l.PIDs), c.other(l))
	case l.Kind == inspect.ToChild:
		return "waits for its child process " + c.other(l)
	case standard && l.Kind == inspect.ToTerminal && !c.forwarded(l):
		return map[bool]string{false: "waits for input from", true: "cannot write to"}[l.Writes] + " the terminal " + l.Target
	case standard && !l.Writes:
		return "waits for standard input from " + c.other(l)
	case l.Kind == inspect.ToSocket && !standard:
		return c.socket(l, stack)
	case l.FD < 0:
		return "waits for another process to open the " + pipe
	case l.Kind == inspect.ToTerminal && !standard:
		return "waits on the terminal " + l.Target
	case l.Writes && l.Kind == inspect.ToPipe:
		return "writes to a full " + pipe + ", which is not being read by " + c.other(l)
	case l.Writes:
		return "writes output that is not being read by " + c.other(l)
	}
	return "reads a " + pipe + ", to which nothing is written by " + c.other(l)
}

func (c *chain) neighbour(pid int) (inspect.Neighbour, bool) {
	at := slices.IndexFunc(c.neighbours, func(n inspect.Neighbour) bool { return n.PID == pid })
	if at < 0 {
		return inspect.Neighbour{}, false
	}
	return c.neighbours[at], true
}

func (c *chain) forwarded(l *inspect.Link) bool {
	return slices.ContainsFunc(l.PIDs, func(pid int) bool { n, _ := c.neighbour(pid); return n.Launcher })
}

// interest is least for the process that most likely holds the others up. A pool's idle workers rest in its own code.
func (c *chain) interest(pid int) int {
	n, known := c.neighbour(pid)
	stack := c.job.Stacks[n.Thread.Stack]
	call, _ := stack.MPICall()
	script := slices.IndexFunc(stack.Frames, inspect.Frame.IsScript)
	rank := c.byPID[process{c.host, pid}]
	return slices.Index([]bool{
		call != "", rank != nil && rank != c.self, script >= 0 && stack.Frames[script].IsOwn(), n.Thread.State == inspect.Running,
		known && !slices.Contains(c.passed, pid), true,
	}, true)
}

// other names the process at the other end of a link, and says what that does.
func (c *chain) other(l *inspect.Link) string {
	if len(l.PIDs) == 0 {
		return "any process that can be seen"
	}
	pid := slices.MinFunc(l.PIDs, func(a, b int) int { return c.interest(a) - c.interest(b) })
	if c.end = c.byPID[process{c.host, pid}]; c.end != nil && c.end == c.self {
		c.Advice = "Read a child's output before waiting for its end, as subprocess's communicate does, and close the ends of a pipe that a process does not use."
		return fmt.Sprintf("rank %d itself", c.end.Number)
	} else if c.end != nil {
		return fmt.Sprint("rank ", c.end.Number)
	}
	n, known := c.neighbour(pid)
	if !known || slices.Contains(c.passed, pid) {
		return fmt.Sprint("pid ", pid)
	}
	c.passed = append(c.passed, pid)
	return fmt.Sprintf("pid %d (%s), which %s", pid, n.Command, c.doing(n))
}

func (c *chain) doing(n inspect.Neighbour) string {
	stack := c.job.Stacks[n.Thread.Stack]
	call, site := stack.MPICall()
	at := ""
	if site.Line > 0 && site.IsOwn() {
		c.Also, at = site, words.At(site)
	}
	switch state := n.Thread.State; {
	case strings.HasPrefix(call, "MPI_Init") && c.self != nil:
		c.Advice = `A child has its rank's variables, but is no rank, so MPI fails or hangs in it. In Python, import mpi4py only under "if __name__ == '__main__'".`
		return "starts MPI" + at + ", and is no rank"
	case state.Dead():
		return "has ended"
	case state == inspect.Stopped || state == inspect.Traced:
		c.Advice = cmp.Or(c.Advice, "Find out what stopped that process. SIGCONT lets it go on.")
		return "is stopped" + at
	case n.Link != nil && (n.Link.Kind != inspect.ToChild || len(n.Link.PIDs) > 0):
		return c.describe(n.Link, stack) + at
	case n.Launcher && n.Thread.Stack == 0:
		return "is the launcher"
	case n.Thread.Syscall != nil:
		return "is asleep in " + n.Thread.Syscall.Name + at
	case state == inspect.Running:
		return "is running" + at
	}
	return "is asleep" + at
}

func (c *chain) socket(l *inspect.Link, stack inspect.Stack) string {
	s := l.Socket
	switch {
	case s == nil:
		return "waits on a local socket"
	case s.State == "LISTEN":
		return "waits for a connection on " + s.Local
	}
	text := "waits on a TCP connection to " + s.Remote + " (" + SocketState(*s) + ")"
	if peer := c.sockets[s.Local+" "+s.Remote]; len(l.PIDs) > 0 {
		text += ", whose other end is " + c.other(l)
	} else if c.end = peer; peer != nil {
		text += fmt.Sprint(", whose other end is rank ", peer.Number)
	}
	if IsBroken(*s) {
		c.Advice = "Check the route to that address, and any firewall on the way."
	}
	if stack.Has("XOpenDisplay") && slices.ContainsFunc(stack.Frames, func(f inspect.Frame) bool { return strings.Contains(f.Library, "hwloc") }) {
		c.Advice = "hwloc's GL plugin takes whatever listens on ports 6000 to 6009 for an X display. Set HWLOC_COMPONENTS=-gl, or move that listener."
		return "has hwloc's GL plugin look for an X display, and " + text
	}
	return text
}

// IsBroken reports whether a connection's packets go unanswered.
func IsBroken(s inspect.Socket) bool { return s.Retries > 0 && (s.State == "SYN_SENT" || s.Unsent > 0) }

// SocketState is a connection's state, queues and retransmissions.
func SocketState(s inspect.Socket) string {
	text := s.State
	if s.Unsent > 0 && s.State != "SYN_SENT" {
		text += ", " + words.Plural(s.Unsent, "byte") + " unacknowledged"
	}
	if s.Unread > 0 {
		text += ", " + words.Plural(s.Unread, "byte") + " unread"
	}
	if s.Retries > 0 {
		text += ", " + words.Plural(s.Retries, "retransmission")
	}
	return text
}

func file(r *waits.Rank, t *inspect.Thread) (Cause, *waitgraph.Party) {
	for i := 0; r.Process != nil && t.Trend.InState > 0 && i < len(r.Process.Files); i++ {
		if f := r.Process.Files[i]; f.TID == t.TID && t.Syscall != nil && t.Syscall.Lock == nil {
			return Cause{What: "file", Does: fmt.Sprintf("waits in %s for the file %s (%s on %s)", t.Syscall.Name, f.Path, f.Filesystem, f.Mount)}, nil
		}
	}
	return Cause{}, nil
}
