// Package fleet is the front end of the node agents. It starts them, replaces those that are lost,
// and joins what they report.
package fleet

import (
	"context"
	"slices"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/cluster/route"
)

// Timing is how long a Fleet waits for things.
type Timing struct {
	FirstAgent time.Duration // for any agent to start
	NextAgent  time.Duration // for the others, after the latest one
	Sending    time.Duration // extra, where the binary is sent first
	Stragglers time.Duration // for the others, where some nodes are enough to begin with
	Silence    time.Duration // for any word from an agent that was asked something
	Round      time.Duration // for a sample from an agent that says it is at work
	Replace    time.Duration // before a silent agent is replaced
	Retry      time.Duration // before a node that failed is tried again; it doubles each time
	Exit       time.Duration // for dismissed agents to exit
}

// Patient is the Timing for real clusters.
var Patient = Timing{
	FirstAgent: 20 * time.Second, NextAgent: 4 * time.Second, Sending: 20 * time.Second, Stragglers: time.Second,
	Silence: 5 * agent.Pulse, Round: 30 * time.Second, Replace: 15 * time.Second, Retry: 10 * time.Second, Exit: 3 * time.Second,
}

// Options say where a job is.
type Options struct {
	Route  route.Route
	Hosts  []string
	Down   map[string]string // hosts that are not worth waiting for, and why
	Timing Timing
	// These may be nil.
	Running  func(context.Context) bool // false once the scheduler says that the job is over
	Layout   func(ctx context.Context, world string) map[string]inspect.RankSet
	Progress func(answered, nodes int)
	Notice   func(text string)
}

// parallelStarts is below the point at which a jump host's sshd drops most new connections.
const parallelStarts = 24

// Fleet is the agents of one job.
type Fleet struct {
	Options
	peers   []*peer
	starts  chan struct{}
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	rounds  sync.Mutex // held for a whole round
	last    *inspect.Snapshot
	layout  map[string]inspect.RankSet
	inquiry inquiry
	over    bool // the scheduler has ended the job

	mutex    sync.Mutex // guards what follows, and all peers, endpoints and links
	changed  chan struct{}
	links    map[*link]bool
	machines map[string]*endpoint
	latency  time.Duration // of the first agent's start; 0 until then
	lively   time.Time     // when a node last showed any life
	number   uint64        // of the latest message
	round    uint64        // the number of the latest Survey or Sample
	orders   map[uint64]map[*endpoint]agent.Reply
	job      inspect.Job
	world    string
	noticed  bool
}

// peer is one host.
type peer struct {
	host     string
	endpoint *endpoint // its agent, if it has one that listens
	starting bool
	twin     bool   // it is another name for a host that has an agent
	send     bool   // the binary is not there
	why      string // it has no agent
	failures int
	retry    time.Time
	ranks    inspect.RankSet // as last known
}

// Start starts the agents, in the background. Each takes part in the rounds that begin after it is there.
func Start(options Options) *Fleet {
	f := &Fleet{
		Options: options, starts: make(chan struct{}, parallelStarts), changed: make(chan struct{}), lively: time.Now(),
		links: map[*link]bool{}, machines: map[string]*endpoint{}, orders: map[uint64]map[*endpoint]agent.Reply{},
	}
	f.life, f.end = context.WithCancel(context.Background())
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, host := range options.Hosts {
		p := &peer{host: host}
		if f.peers = append(f.peers, p); options.Down[host] != "" {
			f.fail(p, options.Down[host])
		}
	}
	f.start(slices.DeleteFunc(slices.Clone(f.peers), func(p *peer) bool { return p.failures > 0 }), mostSplits)
	f.workers.Go(f.keepAlive)
	return f
}

// AwaitAll returns once each node has answered or has been given up on for now.
func (f *Fleet) AwaitAll(ctx context.Context) { f.awaitStart(ctx, func() bool { return false }) }

// AwaitSome is AwaitAll, but returns soon after any node has answered.
func (f *Fleet) AwaitSome(ctx context.Context) {
	var first time.Time
	f.awaitStart(ctx, func() bool {
		if len(f.machines) == 0 || first.IsZero() {
			first = time.Now()
		}
		return time.Since(first) > f.Timing.Stragglers
	})
}

func (f *Fleet) awaitStart(ctx context.Context, enough func() bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	stop := f.showProgress()
	defer stop()
	await(ctx, f, f.peers, func(p *peer) bool {
		return !p.starting || time.Since(f.lively) > f.Timing.FirstAgent+f.Timing.Sending || enough()
	})
}

// await waits until each item is settled or ctx ends. It needs the mutex, and lets go of it meanwhile.
func await[T any](ctx context.Context, f *Fleet, items []T, settled func(T) bool) {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for _, item := range items {
		for !settled(item) && ctx.Err() == nil {
			changed := f.changed
			f.mutex.Unlock()
			select {
			case <-changed:
			case <-tick.C:
			case <-ctx.Done():
			}
			f.mutex.Lock()
		}
	}
}

func (f *Fleet) wake() {
	close(f.changed)
	f.changed = make(chan struct{})
}

// showProgress counts the nodes that have answered until stop is called, with the mutex.
func (f *Fleet) showProgress() (stop func()) {
	if f.Progress == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(f.life)
	report := func() {
		answered := map[*peer]bool{}
		for l := range f.links {
			for _, s := range l.endpoints {
				if s.greeted {
					answered[s.peer] = true
				}
			}
		}
		f.Progress(len(answered), len(f.peers))
	}
	report()
	go f.every(ctx, 100*time.Millisecond, report)
	return func() { cancel(); report() }
}

// every calls a function at intervals, with the mutex.
func (f *Fleet) every(ctx context.Context, interval time.Duration, call func()) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-tick.C:
			f.mutex.Lock()
			if ctx.Err() == nil {
				call()
			}
			f.mutex.Unlock()
		}
	}
}

func (f *Fleet) keepAlive() {
	const interval = agent.Abandoned / 6
	f.every(f.life, interval, func() {
		for l := range f.links {
			if time.Since(l.spoken) >= interval {
				l.send(agent.Message{Kind: agent.Alive})
			}
		}
	})
}

// Interactive returns the command that runs another on a host, in the user's terminal.
func (f *Fleet) Interactive(host string, command []string) []string {
	return f.Route.Interactive(host, command)
}

// Close dismisses the agents, which lets go of every rank.
func (f *Fleet) Close() {
	f.mutex.Lock()
	f.end()
	for l := range f.links {
		f.retire(l)
	}
	f.mutex.Unlock()
	f.workers.Wait()
}
