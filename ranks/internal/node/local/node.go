// Package local samples the ranks of one job that run on this machine, and passes orders to them.
package local

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
	"mpistuck/ranks/internal/library/unprobed"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/history"
	"mpistuck/ranks/internal/node/neighbours"
	"mpistuck/ranks/internal/node/sampler"
	"mpistuck/ranks/internal/proc/resources"
	"mpistuck/verbs"
)

const (
	// rankDeadline bounds the reading of one rank. What has not answered by then is unobserved.
	rankDeadline = 3 * time.Second
	// parallelRanks is well above the number of cores, since a reader mostly waits for a thread to stop.
	parallelRanks = 16
	// mostWaves keeps a sample within the front end's patience even if every rank uses its deadline.
	mostWaves = 8
	// slowestSearch is how rarely the processes are listed again for ranks that do not turn up.
	slowestSearch = 10 * time.Second
)

// Finder looks for the job afresh. It returns nil once the job is gone.
type Finder func(context.Context) *discover.Job

// Node is one job's ranks on this machine.
type Node struct {
	host       string
	find       Finder
	sampler    *sampler.Sampler
	verbs      *verbs.Reader
	stacks     stackCache
	unprobed   unprobed.Shared
	slots      slots
	code       callsite.Cache
	neighbours atomic.Pointer[neighbours.Round]
	interfaces []inspect.Interface
	profiler   profiler

	round sync.Mutex // held for a whole sample
	job   *discover.Job
	// When the watch began, and when ranks were last looked for.
	began, searched time.Time
	sampled         bool
	underWay        bool // some rank is past MPI_Init

	mutex   sync.Mutex
	members map[int]*member
}

// Hostname is this machine's short name.
func Hostname() string {
	name, _ := os.Hostname()
	short, _, _ := strings.Cut(name, ".")
	return short
}

// New begins to watch a job. find serves to pick up ranks that start later.
func New(host string, job *discover.Job, find Finder) *Node {
	n := &Node{host: host, find: find, sampler: sampler.New(), verbs: verbs.NewReader(), members: map[int]*member{}, began: time.Now()}
	n.beginRound()
	if n.adopt(job); !job.Local {
		n.interfaces = resources.Interfaces()
	}
	return n
}

func (n *Node) beginRound() {
	n.neighbours.Store(&neighbours.Round{Sampler: n.sampler, IsRank: n.isRank})
}

func (n *Node) spansNodes() bool {
	return len(n.interfaces) > 0
}

// Close lets go of every rank.
func (n *Node) Close() {
	n.setProfiling(false)
	for _, m := range n.all() {
		m.close()
	}
	n.sampler.Close()
}

func (n *Node) all() []*member {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return slices.SortedFunc(maps.Values(n.members), func(a, b *member) int { return a.rank - b.rank })
}

func (n *Node) member(rank int) *member {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.members[rank]
}

func (n *Node) adopt(job *discover.Job) {
	n.mutex.Lock()
	if n.job != nil {
		job.Size, job.Local = max(job.Size, n.job.Size), job.Local && job.Size >= n.job.Size
		job.Expected = job.Expected.Union(n.job.Expected)
	}
	n.job = job
	n.mutex.Unlock()
	for rank, p := range job.Members {
		n.offer(job, rank, p)
	}
}

func (n *Node) search(ctx context.Context) {
	n.searched = time.Now()
	if job := n.find(ctx); job != nil {
		n.adopt(job)
	}
}

// incomplete reports whether a rank may be missing, or another process may still stand in for one.
func (n *Node) incomplete() bool {
	members := n.all()
	return len(members) < max(n.job.Expected.Len(), 1) || slices.ContainsFunc(members, func(m *member) bool {
		stage, dead := m.progress()
		return stage < alone || dead && stage != joined
	})
}

// each calls read for that many ranks side by side, each with a deadline of its own.
func (n *Node) each(ctx context.Context, count int, read func(ctx context.Context, i int)) {
	var group errgroup.Group
	group.SetLimit(max(parallelRanks, count/mostWaves+1))
	for i := range count {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, rankDeadline)
			defer cancel()
			read(ctx, i)
			return nil
		})
	}
	_ = group.Wait()
}

// Request says what a sample is to hold.
type Request struct {
	Detail  inspect.RankSet // the ranks to observe in full
	Record  bool            // gather the operations since the sample before
	Profile time.Duration   // how far back the ranks' profiles reach; 0 for none
}

// Sample observes every rank once. Trends are left to the caller.
func (n *Node) Sample(ctx context.Context, request Request) *inspect.Snapshot {
	n.round.Lock()
	defer n.round.Unlock()
	if n.sampled && n.incomplete() && time.Since(n.searched) > min(slowestSearch, time.Since(n.began)/20) {
		n.search(ctx)
	}
	s := &inspect.Snapshot{
		Job: n.job.Job, Time: time.Now(), Stacks: map[inspect.StackID]inspect.Stack{}, Comms: map[inspect.CommID]inspect.Comm{},
		Nodes: []inspect.Node{{Host: n.host, Ports: n.verbs.BeginRound(ctx), Interfaces: n.interfaces}},
	}
	n.beginRound()
	n.setProfiling(request.Profile > 0)
	members := n.all()
	readings := make([]reading, len(members))
	n.each(ctx, len(members), func(ctx context.Context, i int) { readings[i] = n.readRank(ctx, members[i], request) })
	n.replaceEnded(ctx, readings, request)
	s.Job.Program = n.job.Program
	s.Job.Ended = true
	var histories []inspect.History
	for _, r := range readings {
		s.Ranks, histories = append(s.Ranks, r.Rank), append(histories, r.history)
		s.Job.Ended = s.Job.Ended && r.State.Dead()
		s.Job.Size = max(s.Job.Size, r.worldSize)
		maps.Copy(s.Stacks, r.stacks)
		for id, comm := range r.comms {
			s.AddComm(id, comm)
		}
	}
	if s.History = history.Merge(histories); len(members) == 0 {
		n.readLauncher(ctx, s)
	}
	underWay := slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool { return pastInit(s, &r) })
	if !underWay {
		n.doubtEnded(s)
	} else if !n.underWay {
		n.searched = time.Time{} // every rank has its real program now, so the next sample looks for it
	}
	if n.sampled, n.underWay = true, underWay; s.Job.Size == n.job.Size {
		n.addVanished(s)
	}
	return s
}

// addVanished accounts for the ranks that have no process. Once any rank is past MPI_Init they
// have all been started, so the missing ones have ended.
func (n *Node) addVanished(s *inspect.Snapshot) {
	missing := s.Unseen()
	missing = missing.Intersect(n.job.Expected)
	if len(missing) == 0 {
		return
	}
	if !n.underWay {
		s.Unreachable = append(s.Unreachable, inspect.Unreachable{Host: n.host, Ranks: missing, Why: "no process was found: not started yet, or ended before MPI_Init"})
		return
	}
	for rank := range missing.All() {
		s.Ranks = append(s.Ranks, inspect.Rank{
			Rank: rank, Host: n.host, State: inspect.Gone,
			Unobserved: []inspect.Unobserved{{What: "last state", Why: "the process ended before mpistuck attached"}},
		})
	}
	slices.SortFunc(s.Ranks, func(a, b inspect.Rank) int { return a.Rank - b.Rank })
}

func pastInit(s *inspect.Snapshot, r *inspect.Rank) bool {
	if r.MPI != nil {
		return r.MPI.Phase != inspect.NotStarted && r.MPI.Phase != inspect.Initializing
	}
	call := s.Position(r).Call
	return call != "" && !strings.HasPrefix(call, "MPI_Init")
}
