package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/node/discover"
	"mpistuck/ranks/internal/node/local"
	"mpistuck/ranks/internal/node/order"
)

// ServeIfAgent never returns in a process that was started as an agent.
func ServeIfAgent() {
	if len(os.Args) < 2 || os.Args[1] != Flag {
		return
	}
	source := &machine{slurmNode: os.Getenv("SLURMD_NODENAME")}
	name := source.slurmNode
	if len(os.Args) > 2 && os.Args[2] == Unnamed || name == "" {
		name, source.slurmNode = Unnamed, ""
	}
	// The first message comes only when every agent has started, so none still needs the file.
	tidy := sync.OnceFunc(func() {
		if self, err := os.Executable(); err == nil && strings.HasPrefix(filepath.Base(self), CopyPrefix) {
			_ = os.Remove(self)
		}
	})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	server := Server{Source: source, Node: name, Machine: source.identity(), Abandoned: Abandoned, Heard: tidy}
	server.Serve(ctx, os.Stdin, os.Stdout)
	stop()
	tidy()
	_, _ = fmt.Print(Line{name, Ended, "0"})
	os.Exit(0)
}

// machine is the Source of a real node.
type machine struct {
	slurmNode string // set if Slurm started the agent
	surveyed  []*discover.Job
	world     string
	node      atomic.Pointer[local.Node] // nil until a rank is found
}

func (m *machine) identity() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pids, _ := os.Readlink("/proc/self/ns/pid")
	sum := sha256.Sum256(fmt.Append(boot, pids, discover.Namespaces(os.Getpid()), local.Hostname(), m.slurmNode))
	return fmt.Sprintf("%.8x", sum)
}

func (m *machine) scan(ctx context.Context) []*discover.Job {
	user := os.Geteuid()
	table, _ := discover.Scan(ctx, func(_ discover.Table, p *discover.Process) bool { return p.UID == user || user == 0 })
	return table.Parts(m.slurmNode)
}

func (m *machine) Survey(ctx context.Context) []Part {
	m.surveyed = m.scan(ctx)
	var parts []Part
	for _, job := range m.surveyed {
		ranks := inspect.NewRankSet(slices.Collect(maps.Keys(job.Members))...)
		parts = append(parts, Part{Job: job.Job, World: job.World, Marks: job.Marks, Ranks: ranks})
	}
	return parts
}

func (m *machine) Watch(_ context.Context, world string) {
	m.world = world
	m.takeUp(m.pick(m.surveyed))
}

func (m *machine) pick(jobs []*discover.Job) *discover.Job {
	if at := slices.IndexFunc(jobs, func(j *discover.Job) bool { return j.World == m.world }); at >= 0 {
		return jobs[at]
	}
	return nil
}

func (m *machine) find(ctx context.Context) *discover.Job { return m.pick(m.scan(ctx)) }

func (m *machine) takeUp(job *discover.Job) {
	if job != nil && m.node.Load() == nil {
		name := m.slurmNode
		if name == "" {
			name = local.Hostname()
		}
		m.node.Store(local.New(name, job, m.find))
	}
}

func (m *machine) Sample(ctx context.Context, request local.Request) *inspect.Snapshot {
	if m.node.Load() == nil {
		m.takeUp(m.find(ctx))
	}
	if n := m.node.Load(); n != nil {
		return n.Sample(ctx, request)
	}
	return &inspect.Snapshot{Time: time.Now()}
}

func (m *machine) Do(ctx context.Context, o order.Order) (order.Answer, error) {
	if n := m.node.Load(); n != nil {
		return n.Do(ctx, o)
	}
	return order.Answer{}, errors.New("no rank of the job runs here")
}

func (m *machine) Close() {
	if n := m.node.Load(); n != nil {
		n.Close()
	}
}
