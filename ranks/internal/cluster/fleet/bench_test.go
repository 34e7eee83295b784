package fleet

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/internal/simulated"
	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/cluster/route"
	"mpistuck/ranks/internal/node/local"
)

// recital is a Route like one srun, whose agents have their answers ready. So only the front end's
// work is measured.
type recital struct {
	route.SSH
	hosts   []string
	rounds  [4]bytes.Buffer // two for a dump, and two refreshes
	failure error
}

func recite(s *inspect.Snapshot) *recital {
	const perNode = 64
	r := &recital{}
	for ranks := range slices.Chunk(s.Ranks, perNode) {
		part, mirror := *s, agent.Mirror{}
		part.Ranks, r.hosts = ranks, append(r.hosts, ranks[0].Host)
		for i := range ranks {
			ranks[i].Trend, ranks[i].Threads[0].Trend = inspect.Trend{}, inspect.ThreadTrend{}
		}
		for round := range r.rounds {
			sample := agent.Detach(simulated.Later(&part, round))
			for i := range sample.Ranks {
				spinner := &sample.Ranks[i].Threads[0]
				sample.Ranks[i].Now, spinner.CPU = sample.Ranks[i].Now+inspect.Stamp(1000*round), time.Duration(round)*time.Second
				spinner.Engine = &inspect.Engine{Name: spinner.Engine.Name, Turns: uint64(round*1e6 + i)}
				if round > 1 && sample.Ranks[i].Rank%1000 == 0 {
					spinner.Name = fmt.Sprint("solver ", round)
				}
			}
			lines, err := agent.Frame(ranks[0].Host, agent.Reply{Kind: agent.Sample, Number: uint64(round + 1), Patch: mirror.Patch(sample, nil)})
			if r.rounds[round].Write(lines); err != nil {
				r.failure = err
			}
		}
	}
	return r
}

func (r *recital) Groups(hosts []string) [][]string { return [][]string{hosts} }

func (r *recital) Start([]string, bool) (*route.Conn, error) {
	heard, input := io.Pipe()
	output, said := io.Pipe()
	everyone := func(kind string, rest func(host string) string) {
		var lines bytes.Buffer
		for _, host := range r.hosts {
			lines.WriteString(agent.Line{Node: host, Kind: kind, Rest: rest(host)}.String())
		}
		_, _ = lines.WriteTo(said)
	}
	go func() {
		everyone(agent.Hello, func(host string) string { return agent.Version() + " " + host })
		var assembler agent.Assembler
		for line := range agent.Lines(heard) {
			var message agent.Message
			if whole, _ := assembler.Add(line, &message); whole && message.Kind == agent.Sample {
				_, _ = said.Write(r.rounds[message.Number-1].Bytes())
			}
		}
		everyone(agent.Ended, func(string) string { return "0" })
		_ = said.Close()
	}()
	return &route.Conn{Input: input, Output: output, Named: true, Kill: func(bool) {}}, r.failure
}

// watch takes two rounds from every agent and diagnoses them, as "mpistuck dump" does. Each call of refresh does so
// for one more round, as the live view does, in which one rank in a thousand has changed.
func (r *recital) watch(t testing.TB, size int) (first inspect.Diagnosis, refresh func() inspect.Diagnosis, end func()) {
	f := Start(Options{Route: r, Hosts: r.hosts, Timing: Patient})
	f.AwaitAll(t.Context())
	f.Watch("world", inspect.Job{Size: size})
	last := f.Sample(t.Context(), local.Request{})
	refresh = func() inspect.Diagnosis {
		s := f.Sample(t.Context(), local.Request{})
		s.Follow(last)
		last = s
		d := diagnose.Diagnose(s)
		if len(s.Ranks) != size || d.Verdict != inspect.Stuck {
			t.Fatalf("%d ranks were seen, the verdict is %s, and these nodes are missing: %v", len(s.Ranks), d.Verdict, s.Unreachable)
		}
		return d
	}
	return refresh(), refresh, f.Close
}

func TestManySimulatedNodesGiveOneFindingAndTwoEdges(t *testing.T) {
	d, refresh, end := recite(simulated.Mismatch(3000, 1717)).watch(t, 3000)
	defer end()
	for _, d := range []inspect.Diagnosis{d, refresh(), refresh()} {
		if len(d.Findings) != 1 || d.Findings[0].Culprits.String() != "1717" || d.Findings[0].Blocked.Len() != 2999 || len(d.Waits) != 2 {
			t.Errorf("got %+v", d)
		}
	}
}

func TestASimulatedHaloIsOneDeadlock(t *testing.T) {
	d, _, end := recite(simulated.Halo(8)).watch(t, 512)
	defer end()
	if len(d.Findings) != 1 || d.Findings[0].Kind != inspect.Deadlock || d.Findings[0].Culprits.String() != "0-511" {
		t.Errorf("got %+v", d.Findings)
	}
}

func BenchmarkMergeAndDiagnoseSimulatedRanks(b *testing.B) {
	for _, side := range []int{22, 46, 100} {
		size := side * side * side
		for _, shape := range []struct {
			name string
			make func() *inspect.Snapshot
		}{
			{"collective", func() *inspect.Snapshot { return simulated.Mismatch(size, size/3) }},
			{"ring", func() *inspect.Snapshot { return simulated.Ring(size) }},
			{"halo", func() *inspect.Snapshot { return simulated.Halo(side) }},
		} {
			b.Run(fmt.Sprint(shape.name, "/", size), func(b *testing.B) { measure(b, recite(shape.make()), size) })
		}
	}
}

func measure(b *testing.B, r *recital, size int) {
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // forgets the peak so far
	began := time.Now()
	_, refresh, end := r.watch(b, size)
	defer end()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(began).Seconds()*1000, "ms-dump")
	self, _ := procfs.Self()
	status, _ := self.NewStatus()
	b.ReportMetric(float64(status.VmHWM>>20), "MB-dump")
	began = time.Now()
	refresh()
	refresh()
	b.ReportMetric(time.Since(began).Seconds()*1000/2, "ms-refresh")
	b.ReportMetric(float64(r.rounds[0].Len()/len(r.hosts)), "bytes/node-first-sample")
}
