package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/cluster/agent"
)

// merge joins the samples of the present round. lost counts the nodes that have no agent.
func (f *Fleet) merge(began time.Time) (s *inspect.Snapshot, missing []inspect.Unreachable, lost int) {
	s = &inspect.Snapshot{Job: f.job, Time: began, Stacks: map[inspect.StackID]inspect.Stack{}, Comms: map[inspect.CommID]inspect.Comm{}}
	ranks := make([]hosted, 0, min(f.job.Size, 256*len(f.peers)))
	for _, p := range f.peers {
		if p.endpoint != nil {
			addHistory(&s.History, p.endpoint.history)
			p.endpoint.history = inspect.History{}
		}
		switch {
		case p.twin:
		case p.endpoint == nil || p.endpoint.answered != f.round || p.endpoint.sample == nil:
			if missing = append(missing, inspect.Unreachable{Host: p.host, Ranks: p.ranks, Why: f.whyMissing(p)}); p.endpoint == nil {
				lost++
			}
		default:
			ranks = addNode(s, ranks, p, p.endpoint.sample)
			p.endpoint.sample = nil
		}
	}
	// Should two nodes claim a rank, the one that has a process for it is right.
	slices.SortStableFunc(ranks, func(a, b hosted) int { return cmp.Or(a.Rank.Rank-b.Rank.Rank, min(b.PID, 1)-min(a.PID, 1)) })
	ranks = slices.CompactFunc(ranks, func(a, b hosted) bool { return a.Rank.Rank == b.Rank.Rank })
	s.Ranks = make([]inspect.Rank, len(ranks))
	for i, r := range ranks {
		s.Ranks[i] = *r.Rank
		s.Ranks[i].Host, s.Job.Size = r.peer.host, max(s.Job.Size, r.Rank.Rank+1)
	}
	agent.DetachBeneath(s)
	slices.SortStableFunc(s.History.Operations, func(a, b inspect.Operation) int { return a.Time.Compare(b.Time) })
	f.job.Size = s.Job.Size
	return s, missing, lost
}

type hosted struct {
	*inspect.Rank
	peer *peer
}

// addNode calls the node by the name under which it was reached, whatever it calls itself.
func addNode(s *inspect.Snapshot, ranks []hosted, p *peer, part *inspect.Snapshot) []hosted {
	s.Job.Size = max(s.Job.Size, part.Job.Size)
	for i := range part.Ranks {
		ranks = append(ranks, hosted{&part.Ranks[i], p})
	}
	for _, node := range part.Nodes {
		node.Host = p.host
		s.Nodes = append(s.Nodes, node)
	}
	for _, absent := range part.Unreachable {
		absent.Host = p.host
		s.Unreachable = append(s.Unreachable, absent)
	}
	maps.Copy(s.Stacks, part.Stacks)
	for id, comm := range part.Comms {
		s.AddComm(id, comm)
	}
	return ranks
}

// account lists the nodes that did not answer, with their ranks as far as those are known. A node
// that has none of the job's ranks does not matter.
func (f *Fleet) account(ctx context.Context, s *inspect.Snapshot, missing []inspect.Unreachable) {
	unseen := s.Unseen()
	s.Job.Ended = len(s.Ranks) > 0 && !slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool { return !r.State.Dead() })
	var unknown []inspect.Unreachable
	claim := func(node inspect.Unreachable) {
		if node.Ranks = node.Ranks.Intersect(unseen); len(node.Ranks) > 0 {
			s.Unreachable, unseen = append(s.Unreachable, node), unseen.Without(node.Ranks)
		}
	}
	reported := s.Unreachable
	s.Unreachable = nil
	for _, node := range slices.Concat(missing, reported) {
		if len(node.Ranks) == 0 && len(unseen) > 0 {
			node.Ranks = f.placed(ctx)[node.Host]
		}
		if claim(node); len(node.Ranks) == 0 {
			unknown = append(unknown, node)
		}
	}
	for _, host := range f.Hosts {
		if len(unseen) > 0 {
			claim(inspect.Unreachable{Host: host, Ranks: f.placed(ctx)[host], Why: noProcess})
		}
	}
	if len(unseen) > 0 {
		s.Unreachable = append(s.Unreachable, share(unseen, unknown)...)
	}
	s.Job.Ended = s.Job.Ended && len(s.Unreachable) == 0
}

const noProcess = "no process was found: it has ended, has not started yet, or cannot be read"

// placed asks the scheduler, once, where it put the ranks.
func (f *Fleet) placed(ctx context.Context) map[string]inspect.RankSet {
	if f.layout == nil && f.Layout != nil {
		f.layout = map[string]inspect.RankSet{}
		maps.Copy(f.layout, f.Layout(ctx, f.world))
	}
	return f.layout
}

// share gives ranks to the nodes that were never seen. Of several it cannot tell which has which.
func share(ranks inspect.RankSet, nodes []inspect.Unreachable) []inspect.Unreachable {
	switch len(nodes) {
	case 0:
		return []inspect.Unreachable{{Host: "an unknown node", Ranks: ranks, Why: noProcess + ", or runs on a node that was not asked"}}
	case 1:
		nodes[0].Ranks = ranks
		return nodes
	}
	hosts := make([]string, len(nodes))
	for i, node := range nodes {
		hosts[i] = node.Host
	}
	return append(nodes, inspect.Unreachable{Host: hostlist.Compress(hosts), Ranks: ranks, Why: "these ranks are on nodes that never answered"})
}

// remains is the last state of a job that has ended, and has taken its agents with it.
func (f *Fleet) remains() *inspect.Snapshot {
	s := agent.Detach(f.last)
	s.Time, s.History, s.Unreachable, s.Job.Ended = time.Now(), inspect.History{}, nil, true
	for i := range s.Ranks {
		r := &s.Ranks[i]
		r.State, r.Held = inspect.Gone, false
		for j := range r.Threads {
			r.Threads[j].State = inspect.Gone
		}
	}
	f.over = true
	return s
}

// clock tells how far a node's wall clock is from this one, from the exchange that was quickest.
type clock struct {
	offset, delay time.Duration
	known         bool
}

func (c *clock) observe(reply agent.Reply, asked time.Time) {
	if reply.Answered == 0 {
		return
	}
	there, back := asked.Sub(time.Unix(0, reply.Asked)), time.Since(time.Unix(0, reply.Answered))
	offset, delay := there+(back-there)/2, (back - there).Abs()
	if stepped := (offset - c.offset).Abs() > delay+c.delay; !c.known || delay < c.delay || stepped {
		*c = clock{offset, delay, true}
	}
}

// keepHistory holds on to operations even from a sample that came too late for its round.
func (s *endpoint) keepHistory(history inspect.History, reply agent.Reply) {
	offset := s.clock.offset
	if !s.clock.known {
		offset = time.Since(time.Unix(0, reply.Answered))
	}
	history.Operations = slices.Clone(history.Operations)
	for i := range history.Operations {
		history.Operations[i].Time = history.Operations[i].Time.Add(offset)
	}
	addHistory(&s.history, history)
}

// addHistory keeps one line of the log, since nodes write only that events are missing, and all alike.
func addHistory(sum *inspect.History, more inspect.History) {
	if len(sum.Log) == 0 && len(more.Log) > 0 {
		sum.Log = []inspect.LogEntry{{Time: time.Now(), Text: more.Log[0].Text}}
	}
	sum.Operations, sum.Lost = append(sum.Operations, more.Operations...), sum.Lost+more.Lost
}
