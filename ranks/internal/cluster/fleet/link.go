package fleet

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/cluster/route"
)

// link is one command, such as an srun or an ssh, with the agents that it started.
type link struct {
	hosts      []string
	endpoints  []*endpoint
	byName     map[string]*endpoint
	sent       bool // the binary went with it
	conn       *route.Conn
	outbox     chan []byte
	complaints complaints

	began, stirred, spoken time.Time
	open, retired, closed  bool
}

// endpoint is one agent.
type endpoint struct {
	*peer
	link             *link
	number           int // among the link's endpoints
	greeted          bool
	version, machine string
	ended            string // its exit status, once it has one

	asked, heard time.Time // asked is the oldest question that no word has followed
	answered     uint64    // the latest round
	began        time.Time // of that round
	parts        []agent.Part
	sample       *inspect.Snapshot
	history      inspect.History // of the samples since the last merge
	clock        clock

	// Only its decoder uses these.
	assembler agent.Assembler
	mirror    agent.Mirror
	broken    bool
}

// overdue reports whether the agent has left a question without any word for that long.
func (s *endpoint) overdue(limit time.Duration) bool {
	return !s.asked.IsZero() && time.Since(s.asked) > limit
}

func newLink(hosts []string, peers map[string]*peer, send bool) *link {
	const backlog = 256
	l := &link{hosts: hosts, sent: send, byName: map[string]*endpoint{}, outbox: make(chan []byte, backlog)}
	for i, host := range hosts {
		l.byName[host] = &endpoint{peer: peers[host], link: l, number: i}
		l.endpoints = append(l.endpoints, l.byName[host])
	}
	return l
}

// send never blocks. What does not fit is dropped, since the agents are then not listening anyway.
func (l *link) send(message agent.Message) {
	lines, err := agent.Frame(agent.Unnamed, message)
	if err != nil || !l.open || l.retired {
		return
	}
	select {
	case l.outbox <- lines:
		l.spoken = time.Now()
	default:
	}
}

func (l *link) write() {
	for lines := range l.outbox {
		_, _ = l.conn.Input.Write(lines) // the reader notices the end
	}
	_ = l.conn.Input.Close()
}

// retire ends a link's input, on which its agents exit. Those that do not are killed, but only after
// the others have let go of their ranks.
func (f *Fleet) retire(l *link) {
	if l.retired {
		return
	}
	l.send(agent.Message{Kind: agent.Dismiss})
	l.retired = true
	close(l.outbox)
	f.workers.Go(func() {
		f.mutex.Lock()
		ctx, cancel := context.WithTimeout(context.Background(), f.Timing.Exit)
		defer cancel()
		orderly := !slices.ContainsFunc(l.endpoints, func(s *endpoint) bool { return !s.greeted && s.ended == "" })
		if orderly {
			await(ctx, f, l.endpoints, func(s *endpoint) bool { return l.closed || s.ended != "" || s.overdue(f.Timing.Silence) })
		}
		if !slices.ContainsFunc(l.endpoints, func(s *endpoint) bool { return s.ended == "" }) {
			await(ctx, f, []*link{l}, func(*link) bool { return l.closed })
		}
		closed := l.closed
		f.mutex.Unlock()
		if !closed {
			l.conn.Kill(orderly)
		}
		f.mutex.Lock()
		defer f.mutex.Unlock()
		if ctx, cancel = context.WithTimeout(context.Background(), f.Timing.Exit); orderly {
			await(ctx, f, []*link{l}, func(*link) bool { return l.closed })
		}
		cancel()
		delete(f.links, l)
	})
}

// endpointLine is a line from one agent.
type endpointLine struct {
	*endpoint
	agent.Line
}

// decode handles the lines of some endpoints, in their order.
func (f *Fleet) decode(lines <-chan endpointLine) {
	for next := range lines {
		if next.Kind == agent.More || next.Kind == agent.Last {
			f.readFrame(next.endpoint, next.Line)
			continue
		}
		f.mutex.Lock()
		f.readWord(next.endpoint, next.Line)
		f.mutex.Unlock()
	}
}

// read shares a link's endpoints among the cores, since one srun carries all the nodes of a job.
func (f *Fleet) read(l *link) {
	var decoders sync.WaitGroup
	queues := make([]chan endpointLine, min(len(l.endpoints), runtime.GOMAXPROCS(0)))
	for i := range queues {
		queues[i] = make(chan endpointLine, 64)
		decoders.Go(func() { f.decode(queues[i]) })
	}
	for line := range agent.Lines(l.conn.Output) {
		s := l.byName[line.Node]
		if !l.conn.Named && line.Kind != "" {
			s = l.endpoints[0]
		}
		if s != nil {
			queues[s.number%len(queues)] <- endpointLine{s, line}
		} else if line.Kind == "" {
			f.mutex.Lock()
			l.complaints.add(line.Rest)
			f.mutex.Unlock()
		}
	}
	for _, queue := range queues {
		close(queue)
	}
	decoders.Wait()
	_ = l.conn.Output.Close()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	l.closed = true
	if l.open {
		f.retire(l)
	}
	for _, s := range l.endpoints {
		f.lose(s, explained("the connection was lost", cmp.Or(l.complaints.about(s.host), l.complaints.latest())))
	}
	f.wake()
}

func (f *Fleet) readWord(s *endpoint, line agent.Line) {
	switch {
	case line.Kind == agent.Hello && !s.greeted:
		s.version, s.machine, _ = strings.Cut(shorten(line.Rest), " ")
		s.greeted = true
	case line.Kind == agent.Ended && s.ended == "":
		s.ended = cmp.Or(shorten(line.Rest), "?")
		f.lose(s, "its agent ended with status "+s.ended)
	default:
		return
	}
	s.link.stirred, f.lively = time.Now(), time.Now()
	f.latency = cmp.Or(f.latency, time.Since(s.link.began))
	f.wake()
}

// readFrame does the decoding without the mutex.
func (f *Fleet) readFrame(s *endpoint, line agent.Line) {
	if s.broken {
		return
	}
	var reply agent.Reply
	var sample *inspect.Snapshot
	whole, err := s.assembler.Add(line, &reply)
	if err == nil && whole && reply.Kind == agent.Sample {
		sample, err = s.mirror.Apply(reply.Patch)
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	s.asked, s.heard = time.Time{}, time.Now()
	if s.broken = err != nil; s.broken {
		f.lose(s, "its agent could not be understood: "+err.Error())
	} else if whole && s.endpoint == s {
		f.receive(s, reply, sample)
	}
	if whole || s.broken {
		f.wake()
	}
}

// complaints are the latest lines that were not the agents'. They may be a login's banner.
type complaints []string

func shorten(text string) string { return strings.TrimSpace(text[:min(len(text), 300)]) }

func (c *complaints) add(text string) {
	const most = 200
	if text = shorten(text); text != "" {
		*c = append((*c)[max(0, len(*c)-most):], text)
	}
}

// latest prefers a line that admits to an error.
func (c complaints) latest() string {
	for _, text := range slices.Backward(c) {
		if strings.Contains(text, "error") {
			return text
		}
	}
	if len(c) == 0 {
		return ""
	}
	return c[len(c)-1]
}

// about returns srun's complaint that it could not start a task on the host.
func (c complaints) about(host string) string {
	for _, text := range c {
		words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == ':' })
		if at := slices.Index(words, host); at > 0 && words[at-1] == "node" && strings.Contains(text, "error") {
			return text
		}
	}
	return ""
}

func (c complaints) concerning(s *endpoint) string {
	return cmp.Or(c.about(s.host), c.latest(), "its exit status was "+s.ended)
}
