package agent

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/local"
	"mpistuck/ranks/internal/node/order"
)

// Source is the node that an agent serves. Only Do is called while another call is under way.
type Source interface {
	Survey(ctx context.Context) []Part
	Watch(ctx context.Context, world string)
	Sample(ctx context.Context, request local.Request) *inspect.Snapshot
	Do(ctx context.Context, o order.Order) (order.Answer, error)
	Close()
}

// Server is an agent.
type Server struct {
	Source    Source
	Node      string        // as the lines name it
	Machine   string        // the same for two agents that see the same processes
	Abandoned time.Duration // how long it outlives the last message
	Heard     func()        // if set, it is called on each message

	output  io.Writer
	writing sync.Mutex
	mirror  Mirror
	ranks   atomic.Pointer[inspect.RankSet] // as the front end last heard
	orders  sync.Map                        // number → context.CancelFunc
	busy    atomic.Int32
	stop    context.CancelFunc
}

// task is a message, and when it came.
type task struct {
	Message
	asked time.Time
}

// Serve answers the front end until that goes, dismisses the agent or falls silent.
func (s *Server) Serve(ctx context.Context, input io.Reader, output io.Writer) {
	ctx, s.stop = context.WithCancel(ctx)
	s.output = output
	s.ranks.Store(&inspect.RankSet{})
	s.write([]byte(Line{s.Node, Hello, Version() + " " + s.Machine}.String()))
	silence := time.AfterFunc(s.Abandoned, s.stop)
	defer silence.Stop()
	const backlog = 64
	tasks := make(chan task, backlog)
	go s.listen(ctx, input, tasks, silence)
	go s.work(ctx, tasks)
	go s.pulse(ctx)
	<-ctx.Done()
	// Orders get a moment to undo what they began. Close lets go of the ranks in any case.
	for limit := time.Now().Add(Pulse); s.busy.Load() > 0 && time.Now().Before(limit); {
		time.Sleep(5 * time.Millisecond)
	}
	s.Source.Close()
}

func (s *Server) listen(ctx context.Context, input io.Reader, tasks chan<- task, silence *time.Timer) {
	defer s.stop()
	var assembler Assembler
	for line := range Lines(input) {
		var message Message
		if line.Kind != More && line.Kind != Last {
			continue
		}
		if whole, err := assembler.Add(line, &message); err != nil {
			return
		} else if !whole {
			continue
		}
		if silence.Reset(s.Abandoned); s.Heard != nil {
			s.Heard()
		}
		s.dispatch(ctx, message, tasks)
	}
}

func (s *Server) dispatch(ctx context.Context, message Message, tasks chan<- task) {
	switch message.Kind {
	case Survey, Watch, Sample:
		select {
		case tasks <- task{message, time.Now()}:
		default: // a sample is stuck, and the front end has long since been told so
		}
	case Do:
		s.startOrder(ctx, message)
	case Cancel:
		if cancel, known := s.orders.Load(message.Number); known {
			cancel.(context.CancelFunc)()
		}
	case Dismiss:
		if len(message.Nodes) == 0 || slices.Contains(message.Nodes, s.Node) {
			s.stop()
		}
	}
}

func (s *Server) work(ctx context.Context, tasks <-chan task) {
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-tasks:
			if next.Kind == Sample && len(tasks) > 0 {
				continue // its round is over
			}
			s.busy.Add(1)
			s.perform(ctx, next)
			s.busy.Add(-1)
		}
	}
}

func (s *Server) perform(ctx context.Context, t task) {
	reply := Reply{Kind: t.Kind, Number: t.Number}
	switch t.Kind {
	case Watch:
		s.Source.Watch(ctx, t.World)
		return
	case Survey:
		reply.Parts = s.Source.Survey(ctx)
	case Sample:
		sample := s.Source.Sample(ctx, t.Request)
		s.ranks.Store(new(RanksOf(sample)))
		reply.Patch = s.mirror.Patch(sample, t.Request.Detail)
		if len(sample.History.Operations) > 0 {
			reply.Asked, reply.Answered = t.asked.UnixNano(), time.Now().UnixNano()
		}
	}
	// A sample that was cut short would show ranks as unobserved.
	if ctx.Err() == nil {
		s.reply(reply)
	}
}

// RanksOf returns the ranks that a Snapshot holds.
func RanksOf(s *inspect.Snapshot) inspect.RankSet {
	numbers := make([]int, len(s.Ranks))
	for i := range s.Ranks {
		numbers[i] = s.Ranks[i].Rank
	}
	return inspect.NewRankSet(numbers...)
}

// Overlap reports whether two sets share a rank.
func Overlap(a, b inspect.RankSet) bool { return a.Without(b).Len() < a.Len() }

func (s *Server) startOrder(ctx context.Context, message Message) {
	if message.Order == nil || !Overlap(*s.ranks.Load(), message.Order.Ranks) {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	s.orders.Store(message.Number, cancel)
	s.busy.Add(1)
	go func() {
		defer s.busy.Add(-1)
		defer s.orders.Delete(message.Number)
		defer cancel()
		answer, err := s.Source.Do(ctx, *message.Order)
		reply := Reply{Kind: Do, Number: message.Number, Answer: &answer}
		if err != nil {
			reply.Error = err.Error()
		}
		s.reply(reply)
	}()
}

// pulse lets the front end tell a slow node from a frozen one.
func (s *Server) pulse(ctx context.Context) {
	ticker := time.NewTicker(Pulse)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if s.busy.Load() > 0 {
				s.reply(Reply{Kind: Alive})
			}
		}
	}
}

func (s *Server) reply(reply Reply) {
	lines, err := Frame(s.Node, reply)
	if err != nil {
		lines = []byte(Line{s.Node, Ended, err.Error()}.String())
		defer s.stop()
	}
	s.write(lines)
}

// write gives each line a write of its own, which a pipe keeps whole whoever else writes to it.
func (s *Server) write(lines []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for line := range bytes.Lines(lines) {
		if _, err := s.output.Write(line); err != nil {
			s.stop()
			return
		}
	}
}
