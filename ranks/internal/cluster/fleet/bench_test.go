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
	rounds  [2]bytes.Buffer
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

// dump does what "mpistuck dump" does: it takes two rounds from every agent, and diagnoses them.
func (r *recital) dump(t testing.TB, size int) inspect.Diagnosis {
	f := Start(Options{Route: r, Hosts: r.hosts, Timing: Patient})
	f.AwaitAll(t.Context())
	defer f.Close()
	f.Watch("world", inspect.Job{Size: size})
	first := f.Sample(t.Context(), local.Request{})
	second := f.Sample(t.Context(), local.Request{})
	second.Follow(first)
	d := diagnose.Diagnose(second)
	if len(second.Ranks) != size || d.Verdict != inspect.Stuck {
		t.Fatalf("%d ranks were seen, the verdict is %s, and these nodes are missing: %v", len(second.Ranks), d.Verdict, second.Unreachable)
	}
	return d
}

func TestManySimulatedNodesGiveOneFindingAndTwoEdges(t *testing.T) {
	d := recite(simulated.Mismatch(3000, 1717)).dump(t, 3000)
	if len(d.Findings) != 1 || d.Findings[0].Culprits.String() != "1717" || d.Findings[0].Blocked.Len() != 2999 || len(d.Waits) != 2 {
		t.Errorf("got %+v", d)
	}
}

func BenchmarkMergeAndDiagnoseSimulatedRanks(b *testing.B) {
	var baseline float64
	for _, size := range []int{10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r := recite(simulated.Mismatch(size, size/3))
			var times []float64
			var peak uint64
			for range 3 {
				debug.FreeOSMemory()
				_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // forgets the peak so far
				began := time.Now()
				r.dump(b, size)
				times = append(times, time.Since(began).Seconds()*1000)
				self, _ := procfs.Self()
				status, _ := self.NewStatus()
				peak = max(peak, status.VmHWM)
			}
			if slices.Sort(times); baseline == 0 {
				baseline = times[1]
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(times[1], "ms")
			b.ReportMetric(times[1]/baseline, "x-10000-ranks")
			b.ReportMetric(float64(peak>>20), "MB")
			b.ReportMetric(float64(r.rounds[0].Len()/len(r.hosts)), "bytes/node-first-sample")
		})
	}
}
