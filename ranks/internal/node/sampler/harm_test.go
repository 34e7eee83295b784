package sampler

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/internal/lab"
	"mpistuck/ranks/internal/proc/perf"
	"mpistuck/ranks/internal/proc/task"
)

var soak = flag.Int("soak", 1, "how many times over to repeat the samples and kills")

func TestSamplesGoUnnoticed(t *testing.T) {
	for _, how := range []string{"doze", "signals", "churn", "orphan"} {
		t.Run(how, func(t *testing.T) {
			s := start(t, build(t, "busy.c"), how)
			// Two Samplers have two helpers, and so stand for two mpistucks.
			var both sync.WaitGroup
			for _, one := range []*Sampler{s.Sampler, newSampler(t)} {
				both.Go(func() { sampleOften(t, one, s.PID, 500**soak) })
			}
			both.Wait()
			if !s.isFree() {
				t.Error("it is still stopped or traced")
			}
			s.endsUnharmed()
		})
	}
}

func TestAThreadThatWasSeenWritingKeepsItsWritesWhole(t *testing.T) {
	s := start(t, build(t, "writer.c"))
	s.asleep()
	reader, err := strconv.Atoi(strings.Fields(s.Output())[1])
	must(t, err)
	must(t, syscall.Kill(reader, syscall.SIGUSR1))
	for range 200 {
		s.sample()
	}
	s.endsUnharmed()
}

func sampleOften(t *testing.T, s *Sampler, pid, times int) {
	ctx, whole := t.Context(), 0
	for range times {
		p, err := s.Sample(ctx, pid)
		if err != nil || p.State.Dead() {
			t.Errorf("got %+v, %v", p, err)
			return
		}
		for _, stack := range p.Stacks {
			if stack.Truncated == "" && slices.Contains(functions(stack), "repeat") {
				whole++
				break
			}
		}
	}
	if whole < times*9/10 {
		t.Errorf("only %d of %d samples have a whole stack", whole, times)
	}
}

func TestProcessThatExecsAndExits(t *testing.T) {
	s := start(t, build(t, "busy.c"), "exec")
	for range 300 * *soak {
		if p := s.sample(); p.State.Dead() {
			t.Fatal("it died")
		}
	}
	must(t, syscall.Kill(s.PID, syscall.SIGKILL))
	lab.Eventually(t, "it is gone", func() bool {
		_, err := s.Sample(patient(t), s.PID)
		return errors.Is(err, ErrGone)
	})
}

func TestZombie(t *testing.T) {
	command := exec.Command("true")
	must(t, command.Start())
	defer func() { _ = command.Wait() }()
	s := subject{&lab.Job{PID: command.Process.Pid}, newSampler(t), t}
	if p := s.until("it is a zombie", func(p *Process) bool { return p.State == inspect.Zombie }); len(p.Stacks)+len(p.Unobserved) > 0 {
		t.Errorf("got %+v", p)
	}
}

func TestKillingUsAtAnyMoment(t *testing.T) {
	for _, role := range []string{"sample", "hold", "instruction", "line"} {
		for _, program := range [][]string{{build(t, "busy.c"), "doze"}, {build(t, "busy.c"), "signals"}, {build(t, "steps.c"), "steps"}} {
			t.Run(role+"/"+program[1], func(t *testing.T) {
				s := start(t, program...)
				random := rand.New(rand.NewPCG(1, 2))
				for range 6 * *soak {
					killAtWork(t, role, s.PID, time.Duration(random.Int64N(int64(20*time.Millisecond))))
					lab.Eventually(t, "the process is free", s.isFree)
				}
				s.endsUnharmed()
			})
		}
	}
}

func killAtWork(t *testing.T, role string, pid int, after time.Duration) {
	command := roleCommand(t, nil, role, pid)
	output, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	reader := bufio.NewReader(output)
	first, _ := reader.ReadString('\n')
	time.Sleep(after)
	_ = command.Process.Kill()
	complaint, _ := reader.ReadString('\n')
	_ = command.Wait()
	if first != "at work\n" || complaint != "" {
		t.Fatalf("it said %q", first+complaint)
	}
}

func TestUninterruptibleSleep(t *testing.T) {
	s := start(t, build(t, "busy.c"), "freeze")
	p := s.until("it is in state D", func(p *Process) bool {
		return p.State == inspect.Uninterruptible && len(s.Processes()) == 2 && p.Threads[0].Syscall != nil
	})
	if frames := ownFrames(mainStack(p)); len(frames) != 3 || frames[0] != "freeze "+lineOf(t, "busy.c", "vfork") {
		t.Errorf("got %+v", mainStack(p))
	}
	if os.Geteuid() == 0 && !slices.Contains(p.Threads[0].KernelStack, "kernel_clone") {
		t.Errorf("kernel stack %q", p.Threads[0].KernelStack)
	}
	if missing := sampleAs(t, withoutMapFiles, s.PID).Unobserved; len(missing) != 1 || !strings.HasSuffix(missing[0].Fix, "/stack") {
		t.Errorf("without the right to the kernel stack: %+v", missing)
	}
	if err := s.Hold(patient(t), s.PID); err == nil || !strings.Contains(err.Error(), "uninterruptible") {
		t.Errorf("hold: %v", err)
	}
	lab.Eventually(t, "the process is free", s.isFree)
	must(t, syscall.Kill(s.Processes()[1], syscall.SIGKILL))
	s.Finishes()
}

// A real locked address space takes a frozen file system, so here the guard is occupied instead.
func TestBlockedReadsDoNotPileUp(t *testing.T) {
	s := start(t, build(t, "waits.c"))
	before := s.asleep()
	occupied := make(chan bool)
	go func() {
		_, _ = deadline.Guarded(t.Context(), &s.target(s.PID).inspecting, func() (any, error) { close(occupied); return <-t.Context().Done(), nil })
	}()
	<-occupied
	goroutines := runtime.NumGoroutine()
	for range 5 {
		var p *Process
		lab.Eventually(t, "the threads answer in time", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			p, _ = s.Sample(ctx, s.PID)
			return len(p.Threads) > 0
		})
		if len(p.Unobserved) != 1 || p.Threads[0].Stack != before.Threads[0].Stack || p.Threads[0].Wchan == "" {
			t.Errorf("got %+v", p)
		}
	}
	lab.Eventually(t, "no read is left waiting", func() bool { return runtime.NumGoroutine() <= goroutines })
}

func TestProcessUnderGDB(t *testing.T) {
	s := start(t, build(t, "busy.c"), "spin")
	lab.Start(t, []string{"gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-p", strconv.Itoa(s.PID), "-ex", "continue"})
	// A sample that met gdb's attach would keep it out.
	lab.Eventually(t, "gdb is attached", func() bool { return !s.isFree() })
	p := s.until("gdb runs it", func(p *Process) bool { return len(p.Unobserved) > 0 })
	if missing := p.Unobserved[0]; !strings.Contains(missing.Why, "traced by gdb") || missing.Fix == "" || p.State != inspect.Running {
		t.Errorf("got %+v", p)
	}
	if err := s.Hold(patient(t), s.PID); err == nil || !strings.Contains(err.Error(), "traced by gdb") {
		t.Errorf("hold: %v", err)
	}
}

// BenchmarkStop reports how long a running thread is stopped, as that thread measures it.
func TestARunningThreadIsNotStoppedWherePerfIsAllowed(t *testing.T) {
	t.Setenv("MPISTUCK_PERF", "")
	s := start(t, build(t, "gaps.c", "-O2"))
	if _, _, err := perf.Capture(patient(t), task.ID{PID: s.PID, TID: s.PID}, 4096, time.Time{}); errors.Is(err, perf.ErrUnavailable) {
		t.Log("this machine refuses perf_event_open, so the thread must be stopped")
		s.until("it is stopped", func(*Process) bool { return len(strings.Fields(s.Output())) > 1 })
		return
	}
	for range 50 {
		p := s.sample()
		if stack := p.Stacks[p.Threads[0].Stack]; !stack.Has("main") || stack.Truncated != "" {
			t.Fatalf("the stack is %+v", stack)
		}
	}
	// Its first output may fault a page in, which counts as a switch too.
	if stops := len(strings.Fields(s.Output())) - 1; stops > 5 {
		t.Errorf("it was stopped %d times", stops)
	}
}

// The longest gaps that the thread sees, one for each sample, are an upper bound on what a sample takes from it.
func BenchmarkStop(b *testing.B) {
	const samples = 1000
	for name, setting := range map[string]string{"perf": "", "ptrace": "0"} {
		b.Run(name, func(b *testing.B) {
			b.Setenv("MPISTUCK_PERF", setting)
			s := start(b, build(b, "gaps.c", "-O2"), "all")
			for range samples {
				s.sample()
				time.Sleep(time.Millisecond)
			}
			gaps := make([]float64, samples)
			for line := range strings.FieldsSeq(s.Output()) {
				if gap, err := strconv.ParseFloat(line, 64); err == nil {
					gaps = append(gaps, gap/1000)
				}
			}
			slices.Sort(gaps)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(gaps[len(gaps)-samples/2], "median-µs")
			b.ReportMetric(gaps[len(gaps)-samples/10], "p90-µs")
		})
	}
}
