package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/node/local"
	"mpistuck/ranks/internal/node/order"
)

// ask sends a numbered message to the links of some agents.
func (f *Fleet) ask(endpoints []*endpoint, message agent.Message) {
	told := map[*link]bool{}
	for _, s := range endpoints {
		if !told[s.link] {
			told[s.link] = true
			s.link.send(message)
		}
	}
}

// expecting reports whether to go on waiting for an agent, from which a word is now due.
func (f *Fleet) expecting(s *endpoint) bool {
	return s.endpoint == s && f.life.Err() == nil && !s.overdue(f.Timing.Silence)
}

// remind starts the clock on an agent that owes an answer, from its last word.
func (s *endpoint) remind(since time.Time) {
	if s.asked.IsZero() {
		s.asked = since
		if s.heard.After(since) {
			s.asked = s.heard
		}
	}
}

// gather asks every agent, and waits for those that show any life. One that let the round before
// go by in silence is not waited for again.
func (f *Fleet) gather(ctx context.Context, message agent.Message) {
	var endpoints []*endpoint
	for _, p := range f.peers {
		if p.endpoint != nil {
			endpoints = append(endpoints, p.endpoint)
		}
	}
	f.number++
	f.round, message.Number = f.number, f.number
	began := time.Now()
	for _, s := range endpoints {
		s.began = began
	}
	f.ask(endpoints, message)
	ctx, cancel := context.WithTimeout(ctx, f.Timing.Round)
	defer cancel()
	await(ctx, f, endpoints, func(s *endpoint) bool {
		if s.answered == f.round {
			return true
		}
		s.remind(began)
		return !f.expecting(s)
	})
}

func (f *Fleet) receive(s *endpoint, reply agent.Reply, sample *inspect.Snapshot) {
	switch reply.Kind {
	case agent.Do:
		if answers := f.orders[reply.Number]; answers != nil {
			answers[s] = reply
		}
		return
	case agent.Survey:
		s.parts = slices.DeleteFunc(reply.Parts, func(p agent.Part) bool { return !p.Plausible() })
	case agent.Sample:
		if reply.Number == f.round {
			s.clock.observe(reply, s.began)
		}
		s.keepHistory(sample.History, reply)
		s.ranks, s.sample = agent.RanksOf(sample), sample
	default:
		return
	}
	// Only an answer to the present round counts, for only that was taken within it.
	if reply.Number == f.round {
		if s.answered > 0 && reply.Kind == agent.Sample {
			s.failures = 0
		}
		s.answered = f.round
	}
}

// Survey returns what each node that answers has of any job.
func (f *Fleet) Survey(ctx context.Context) (parts map[string][]agent.Part, missing []inspect.Unreachable) {
	f.rounds.Lock()
	defer f.rounds.Unlock()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.gather(ctx, agent.Message{Kind: agent.Survey})
	parts = map[string][]agent.Part{}
	for _, p := range f.peers {
		if p.endpoint != nil && p.endpoint.answered == f.round {
			parts[p.host] = p.endpoint.parts
		} else if !p.twin {
			missing = append(missing, inspect.Unreachable{Host: p.host, Why: f.whyMissing(p)})
		}
	}
	return parts, missing
}

// Watch chooses the job that Sample and Do are about.
func (f *Fleet) Watch(world string, job inspect.Job) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.world, f.job = world, job
	for l := range f.links {
		l.send(agent.Message{Kind: agent.Watch, World: world})
		for _, s := range l.endpoints {
			if at := slices.IndexFunc(s.parts, func(p agent.Part) bool { return p.World == world }); at >= 0 {
				s.ranks = s.parts[at].Ranks
			}
		}
	}
}

func (f *Fleet) whyMissing(p *peer) string {
	switch s := p.endpoint; {
	case s == nil && p.why == "":
		return "its agent is still starting"
	case s == nil:
		return p.why
	case s.overdue(f.Timing.Silence):
		return fmt.Sprintf("its agent has not answered for %s", time.Since(s.asked).Round(time.Second))
	case s.began.IsZero():
		return "its agent has only just started"
	}
	return "its agent was too slow to take a sample"
}

// Sample takes one round on all nodes. Those that do not answer in time are listed, and left out.
func (f *Fleet) Sample(ctx context.Context, request local.Request) *inspect.Snapshot {
	f.rounds.Lock()
	defer f.rounds.Unlock()
	if f.over {
		return f.remains()
	}
	f.mutex.Lock()
	began := time.Now()
	f.gather(ctx, agent.Message{Kind: agent.Sample, Request: request})
	s, missing, lost := f.merge(began)
	f.mutex.Unlock()
	if f.last != nil && f.Running != nil && f.inquiry.due(lost) && !f.Running(ctx) {
		return f.remains()
	}
	f.account(ctx, s, missing)
	if f.last = s; len(s.Unreachable) > 0 {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.mend()
	}
	return s
}

// inquiry spares the scheduler a question in every round while a node stays down.
type inquiry struct {
	lost         int
	since, asked time.Time
}

// due reports whether to ask if the job has ended, now that so many nodes have no agent.
func (q *inquiry) due(lost int) bool {
	if lost != q.lost {
		*q = inquiry{lost: lost, since: time.Now()}
	}
	if lost == 0 || time.Since(q.asked) < min(time.Minute, time.Since(q.since)/4) {
		return false
	}
	q.asked = time.Now()
	return true
}

// Do carries out an order on the nodes that have its ranks. The Answer holds those that obeyed, even
// if others did not.
func (f *Fleet) Do(ctx context.Context, o order.Order) (order.Answer, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var endpoints []*endpoint
	var failures []error
	for _, p := range f.peers {
		switch {
		case !agent.Overlap(p.ranks, o.Ranks):
		case p.endpoint == nil || !f.expecting(p.endpoint) || p.endpoint.answered == 0:
			failures = append(failures, fmt.Errorf("%s: %s", p.host, f.whyMissing(p)))
		default:
			endpoints = append(endpoints, p.endpoint)
		}
	}
	replies := f.order(ctx, endpoints, o)
	var answer order.Answer
	for _, s := range endpoints {
		reply, replied := replies[s]
		if reply.Answer != nil {
			answer.Merge(*reply.Answer)
		}
		switch {
		case !replied:
			failures = append(failures, fmt.Errorf("%s: %s, so it may or may not have acted", s.host, f.whyMissing(s.peer)))
		case reply.Error != "":
			failures = append(failures, fmt.Errorf("%s: %s", s.host, reply.Error))
		}
	}
	if len(failures) > 0 && ctx.Err() != nil {
		return answer, ctx.Err()
	}
	return answer, errors.Join(failures[:min(len(failures), 5)]...)
}

func (f *Fleet) order(ctx context.Context, endpoints []*endpoint, o order.Order) map[*endpoint]agent.Reply {
	f.number++
	number, replies, began := f.number, map[*endpoint]agent.Reply{}, time.Now()
	f.orders[number] = replies
	defer delete(f.orders, number)
	settled := func(s *endpoint) bool {
		if _, replied := replies[s]; replied {
			return true
		}
		s.remind(began)
		return !f.expecting(s)
	}
	f.ask(endpoints, agent.Message{Kind: agent.Do, Number: number, Order: &o})
	bounded, cancel := context.WithTimeout(ctx, f.Timing.Round)
	defer cancel()
	await(bounded, f, endpoints, settled)
	if len(replies) < len(endpoints) {
		f.ask(endpoints, agent.Message{Kind: agent.Cancel, Number: number})
		grace, cancel := context.WithTimeout(f.life, f.Timing.Exit)
		defer cancel()
		await(grace, f, endpoints, settled)
	}
	return maps.Clone(replies)
}
