package fleet

import (
	"fmt"
	"os"
	"slices"
	"time"

	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/cluster/route"
)

// One frozen node keeps srun from passing input to any, and hides the nodes to which it should
// have passed the launch on. So the nodes that did answer are started again together, and the silent
// ones in a few smaller groups, a bounded number of times.
const (
	mostSplits = 3
	splitWays  = 4
)

// start gives each peer an agent, in the background.
func (f *Fleet) start(peers []*peer, splits int) {
	if f.life.Err() != nil {
		return
	}
	byHost, hosts := map[string]*peer{}, map[bool][]string{}
	for _, p := range peers {
		p.starting, byHost[p.host], hosts[p.send] = true, p, append(hosts[p.send], p.host)
	}
	for send, same := range hosts {
		for _, group := range f.Route.Groups(same) {
			l := newLink(group, byHost, send)
			f.workers.Go(func() { f.open(l, splits) })
		}
	}
}

func (f *Fleet) open(l *link, splits int) {
	select {
	case f.starts <- struct{}{}:
		defer func() { <-f.starts }()
	case <-f.life.Done():
		return
	}
	conn, err := f.Route.Start(l.hosts, l.sent)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	defer f.wake()
	if err != nil {
		for _, s := range l.endpoints {
			f.fail(s.peer, "no agent could be started: "+err.Error())
		}
		return
	}
	l.conn, l.began, l.stirred, f.links[l] = conn, time.Now(), time.Now(), true
	go f.read(l)
	go l.write()
	await(f.life, f, l.endpoints, func(s *endpoint) bool {
		return s.greeted || s.ended != "" || l.closed || time.Since(l.stirred) > f.patience(l)
	})
	if f.life.Err() != nil {
		f.retire(l)
		return
	}
	f.settle(l, splits)
}

func (f *Fleet) patience(l *link) time.Duration {
	limit := f.Timing.FirstAgent
	if f.latency > 0 {
		limit = max(f.Timing.NextAgent+3*f.latency, l.conn.Patience) << min(l.endpoints[0].failures, 2)
	}
	if l.sent {
		limit += f.Timing.Sending
	}
	return limit
}

// settle decides what becomes of each node of a link that has had its time to start.
func (f *Fleet) settle(l *link, splits int) {
	var ready []*endpoint
	var silent, again []*peer
	blamed := false
	for _, s := range l.endpoints {
		switch {
		case s.version == agent.Version() && s.ended == "":
			ready = append(ready, s)
		case s.greeted || s.ended != "":
			if f.unfit(s) {
				again = append(again, s.peer)
			}
		case l.complaints.about(s.host) != "" || len(l.endpoints) == 1:
			blamed = true
			f.fail(s.peer, f.whySilent(s))
		default:
			silent = append(silent, s.peer)
		}
	}
	f.start(again, splits)
	if !blamed && len(silent) == 0 && !l.closed {
		f.admit(l, ready)
		return
	}
	f.retire(l)
	f.regroup(l, ready, silent, blamed, splits)
}

func (f *Fleet) regroup(l *link, ready []*endpoint, silent []*peer, blamed bool, splits int) {
	var together []*peer
	for _, s := range ready {
		together = append(together, s.peer)
	}
	hopeless := len(ready) == 0 && (l.closed || f.latency == 0) // it was refused, or the scheduler is down
	switch {
	case splits == 0:
		together, silent = nil, append(together, silent...)
	case blamed && l.closed: // the command gave up before the others had their chance
		together, silent = append(together, silent...), nil
	case len(silent) > 1 && !hopeless:
		for group := range slices.Chunk(silent, (len(silent)+splitWays-1)/splitWays) {
			f.start(group, splits-1)
		}
		silent = nil
	}
	f.start(together, splits-1)
	for _, p := range silent {
		f.fail(p, f.whySilent(l.byName[p.host]))
	}
}

func (f *Fleet) whySilent(s *endpoint) string {
	complaint := s.link.complaints.about(s.host)
	if complaint == "" && s.link.closed {
		complaint = s.link.complaints.latest()
	}
	if complaint != "" || s.link.closed {
		return explained("no agent could be started", complaint)
	}
	return fmt.Sprintf("no agent started within %s", time.Since(s.link.began).Round(time.Second))
}

func explained(what, detail string) string {
	if detail == "" {
		return what
	}
	return what + ": " + detail
}

// unfit deals with a node that answered, but has no agent of this version. It reports whether to
// send this binary there.
func (f *Fleet) unfit(s *endpoint) bool {
	mismatch := s.greeted && s.version != agent.Version()
	why := explained("its agent did not start", s.link.complaints.concerning(s))
	if mismatch {
		why = fmt.Sprintf("its mpistuck is version %s, and this one is %s", s.version, agent.Version())
	}
	switch path := os.Getenv(route.AgentVariable); {
	case path != "":
		f.fail(s.peer, fmt.Sprintf("%s; install this version there as %s, or unset %s", why, path, route.AgentVariable))
	case s.link.sent:
		f.fail(s.peer, fmt.Sprintf("%s; put mpistuck where the node can run it, and set %s to that path", why, route.AgentVariable))
	default:
		if s.send = true; mismatch && f.Notice != nil && !f.noticed {
			f.noticed = true
			f.Notice(fmt.Sprintf("%s: %s, so a copy of this one is used there", s.host, why))
		}
		return true
	}
	return false
}

// admit puts the agents of a link to work, and dismisses any others on it.
func (f *Fleet) admit(l *link, ready []*endpoint) {
	l.open = true
	for _, s := range ready {
		first := f.machines[s.machine]
		if s.starting, s.why, s.twin = false, "", first != nil && first.peer != s.peer; !s.twin {
			s.endpoint, f.machines[s.machine] = s, s
		}
	}
	f.dismissUnused(l, l.endpoints...)
	if f.world != "" {
		l.send(agent.Message{Kind: agent.Watch, World: f.world})
	}
}

func (f *Fleet) dismissUnused(l *link, endpoints ...*endpoint) {
	var names []string
	for _, s := range endpoints {
		if s.endpoint != s && s.greeted && s.ended == "" {
			names = append(names, s.host)
		}
	}
	if !slices.ContainsFunc(l.endpoints, func(s *endpoint) bool { return s.endpoint == s }) {
		f.retire(l)
	} else if len(names) > 0 {
		l.send(agent.Message{Kind: agent.Dismiss, Nodes: names})
	}
}

func (f *Fleet) fail(p *peer, why string) {
	const longest = 6 // doublings
	p.starting, p.endpoint, p.why = false, nil, why
	p.retry = time.Now().Add(f.Timing.Retry << min(p.failures, longest))
	p.failures++
}

// lose gives up on an agent that had been at work. A first loss is made good at once.
func (f *Fleet) lose(s *endpoint, why string) {
	if s.endpoint != s {
		return
	}
	if f.fail(s.peer, why); s.failures == 1 {
		s.retry = time.Time{}
	}
	f.dismissUnused(s.link, s)
}

// mend starts new agents in place of lost and long-silent ones.
func (f *Fleet) mend() {
	var fresh, failed []*peer
	for _, p := range f.peers {
		if s := p.endpoint; s != nil && s.overdue(f.Timing.Replace) {
			f.lose(s, f.whyMissing(p))
		}
		switch {
		case p.endpoint != nil || p.starting || p.twin || time.Now().Before(p.retry):
		case p.retry.IsZero():
			fresh = append(fresh, p)
		default:
			failed = append(failed, p)
		}
	}
	f.start(fresh, mostSplits)
	f.start(failed, 1)
}
