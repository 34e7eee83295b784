// Package ranks reaches the ranks of a running job: it finds them, samples them and acts on them.
package ranks

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/logs"
	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/cluster/spread"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/local"
	"mpistuck/ranks/internal/node/order"
	"mpistuck/ranks/internal/proc/tracer"
)

// ServeIfHelper must be the first call in main. In a helper process it never returns.
func ServeIfHelper() {
	tracer.ServeIfHelper()
	agent.ServeIfAgent()
	spread.ServeIfKeeper()
}

// reach is a way to the ranks of a job.
type reach interface {
	// Sample takes one round, all of which begins after the call and ends before it returns.
	Sample(ctx context.Context, request local.Request) *inspect.Snapshot
	// Do carries out an order on the nodes that have its ranks. It may be called during a round.
	Do(ctx context.Context, o order.Order) (order.Answer, error)
	Close()
}

// Job is a running job that mpistuck is attached to.
type Job struct {
	reach   reach
	target  Target
	actor   actorState
	journal journal
	profile atomic.Int64 // a time.Duration

	mutex sync.Mutex // held for a whole round, so that rounds never overlap
	last  *inspect.Snapshot
}

// Attach finds a job, and starts an agent on each of its nodes unless it is all on this one. Nothing
// is done to its ranks yet.
func Attach(ctx context.Context, target Target) (*Job, error) {
	lap := logs.Laps("job", target.JobID, "pid", target.PID)
	found, err := find(ctx, target)
	lap("the list of jobs")
	if err != nil {
		return nil, err
	}
	if found.site != nil {
		agents, err := found.site.connect(ctx, target)
		if lap("the agents' first answers"); err == nil {
			return &Job{reach: agents, target: target}, nil
		}
		if found.local == nil || ctx.Err() != nil {
			return nil, err
		}
		if target.Notice != nil {
			target.Notice("only this node is shown: " + err.Error())
		}
	}
	return &Job{reach: local.New(local.Hostname(), found.local, finderOf(found.local)), target: target}, nil
}

func finderOf(job *discover.Job) local.Finder {
	id, pid := job.ID, job.PID
	return func(ctx context.Context) *discover.Job {
		table, _ := discover.Scan(ctx, func(_ discover.Table, p *discover.Process) bool { return p.UID == job.UID })
		jobs := discover.Whole(table.Around(pid))
		if at := slices.IndexFunc(jobs, func(j *discover.Job) bool { return j.ID == id }); at >= 0 {
			return jobs[at]
		}
		return nil
	}
}

// Sample observes every rank, and those in detail in full. Trends are since the sample before.
func (j *Job) Sample(ctx context.Context, detail inspect.RankSet) (*inspect.Snapshot, error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	lap := logs.Laps("detail", detail)
	s := j.reach.Sample(ctx, j.request(detail))
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	unexplained := s.Unseen()
	for _, known := range s.Unreachable {
		unexplained = unexplained.Without(known.Ranks)
	}
	if len(unexplained) > 0 {
		s.Unreachable = append(s.Unreachable, inspect.Unreachable{Host: "other nodes", Ranks: unexplained, Why: "they do not run on a node that mpistuck reached"})
	}
	lap("one round")
	logs.Gaps(s)
	s.Follow(j.last)
	j.journal.add(s)
	j.last = s
	return s.Claim(j.target.Own, j.target.Library), nil
}

// Profile has the ranks sampled lightly between the rounds, from the next one on. Each rank that moves then has
// a profile of the last span. A span of 0 turns that off.
func (j *Job) Profile(span time.Duration) { j.profile.Store(int64(span)) }

func (j *Job) request(detail inspect.RankSet) local.Request {
	return local.Request{Detail: detail, Record: j.journal.recording(), Profile: time.Duration(j.profile.Load())}
}

// commandOn returns the command that runs another on a rank's host, in the user's terminal.
func (j *Job) commandOn(host string, command []string) []string {
	if remote, is := j.reach.(interface {
		Interactive(host string, command []string) []string
	}); is {
		return remote.Interactive(host, command)
	}
	return command
}

// Close lets go of the job.
func (j *Job) Close() { j.reach.Close() }
