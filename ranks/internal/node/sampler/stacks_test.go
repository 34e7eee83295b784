package sampler

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"mpistuck/inspect"
)

func TestSleepersGetWholeStacksWithoutBeingStopped(t *testing.T) {
	eachBuild(t, func(t *testing.T, flags ...string) {
		s := start(t, build(t, "waits.c", flags...))
		before := s.asleep()
		s.Sampler = newSampler(t)
		p := s.sample()
		wantFrames(t, mainStack(p), "waits.c", "main@join")
		for _, thread := range p.Threads[1:] {
			want := []string{"in_" + thread.Name + "@" + thread.Name, "start@start"}
			inner := map[string][]string{"signal": {"handler@handler"}, "inline": {"inner@inner", "outer@outer"}}
			wantFrames(t, p.Stacks[thread.Stack], "waits.c", append(inner[thread.Name], want...)...)
		}
		if names := functions(p.Stacks[named(t, p, "signal").Stack]); !slices.Contains(names, "<signal handler called>") {
			t.Errorf("no signal frame in %q", names)
		}
		if names := functions(p.Stacks[named(t, p, "poll").Stack]); names[0] != "poll" {
			t.Errorf("poll goes by another name in %q", names)
		}
		if diff := cmp.Diff(before.Threads, s.sample().Threads); diff != "" || len(p.Threads) != 16 || p.Unobserved != nil {
			t.Errorf("%d threads, unobserved %v, and some have run:\n%s", len(p.Threads), p.Unobserved, diff)
		}
	})
}

func TestAThreadThatRunsBetweenTwoNapsHasWholeStacks(t *testing.T) {
	t.Setenv("MPISTUCK_PERF", "")
	s := start(t, build(t, "naps.c", "-O2"))
	for i := range 500 {
		p := s.sample()
		if names := functions(mainStack(p)); len(names) > 0 && !slices.Contains(names, "main") {
			t.Fatalf("sample %d has the stack %q", i, names)
		}
	}
}

func TestOtherWaysOfLinking(t *testing.T) {
	for _, flags := range []string{"-static", "-no-pie", "-gdwarf-4", "-gz", "-fno-asynchronous-unwind-tables", "-O2 -flto", "-fno-plt"} {
		t.Run(flags, func(t *testing.T) {
			p := start(t, build(t, "waits.c", strings.Fields(flags)...)).asleep()
			wantFrames(t, p.Stacks[named(t, p, "inline").Stack], "waits.c", "inner@inner", "outer@outer", "in_inline@inline", "start@start")
		})
	}
}

func TestCPlusPlusNames(t *testing.T) {
	eachBuild(t, func(t *testing.T, flags ...string) {
		stack := mainStack(start(t, build(t, "names.cpp", flags...)).asleep())
		wantFrames(t, stack, "names.cpp", "solver::Grid<double>::wait@wait", "solver::Grid<double>::exchange@exchange",
			"solver::(anonymous namespace)::relax@relax", "main@main")
	})
}

func TestFortranNames(t *testing.T) {
	eachBuild(t, func(t *testing.T, flags ...string) {
		stack := mainStack(start(t, build(t, "names.f90", flags...)).asleep())
		// The compiler's own main calls the program.
		stack.Frames = stack.Frames[:slices.Index(functions(stack), "main")]
		wantFrames(t, stack, "names.f90", "nap@nap", "solver::step@step", "heat@heat")
	})
}

func TestRunningThreadThroughTheVdso(t *testing.T) {
	s := start(t, build(t, "busy.c"), "spin")
	p := s.until("it is in the vdso", func(p *Process) bool { return mainStack(p).Frames[0].Library == "[vdso]" })
	wantFrames(t, mainStack(p), "busy.c", "microseconds@clock", "spin@spin", "repeat@repeat", "main@main")
	if thread := p.Threads[0]; p.State != inspect.Running || thread.Syscall != nil || thread.Wchan != "" {
		t.Errorf("state %s, thread %+v", p.State, thread)
	}
	s.until("it has used more CPU", func(later *Process) bool { return later.Threads[0].CPU > p.Threads[0].CPU })
}

func TestSyscalls(t *testing.T) {
	s := start(t, build(t, "waits.c"))
	check := func(p *Process) {
		for name, want := range map[string]string{
			"sleep": "clock_nanosleep minutes", "poll": "poll forever 3=pipe", "ppoll": "ppoll minutes 3=pipe",
			"select": "pselect6 forever 3=pipe", "epoll": "epoll_wait 13m20s 3=pipe", "read": "read forever 3=pipe",
			"mutex": "futex forever mutex of app", "robust": "futex forever mutex of app", "inherit": "futex forever mutex of app",
			"condition": "futex forever", "app": "futex forever join of sleep", "large": "pause forever",
		} {
			thread := named(t, p, name)
			// After an interruption these two hold the time that is left, and not the time that was given.
			got := summary(p, thread.Syscall)
			if name == "sleep" || name == "ppoll" {
				got = regexp.MustCompile(`\d+m\d+s`).ReplaceAllString(got, "minutes")
			}
			if got != want || thread.Wchan == "" {
				t.Errorf("%s: got %q in %q, want %q", name, got, thread.Wchan, want)
			}
		}
	}
	first := s.asleep()
	check(first)
	for name, want := range map[string]time.Duration{"sleep": 1000 * time.Second, "ppoll": 900500 * time.Millisecond} {
		if got := named(t, first, name).Syscall.Timeout; got == nil || *got != want {
			t.Errorf("%s: got a timeout of %v, want %v", name, got, want)
		}
	}

	// After a stop the kernel shows poll and sleep as restart_syscall.
	must(t, s.Hold(patient(t), s.PID))
	must(t, s.Release(patient(t), s.PID))
	check(s.asleep())
	if s.Output() != "ready\n" {
		t.Errorf("a thread woke: %s", s.Output())
	}
}

func summary(p *Process, call *inspect.Syscall) string {
	words := []string{call.Name}
	if call.Forever {
		words = append(words, "forever")
	}
	if call.Timeout != nil {
		words = append(words, call.Timeout.Truncate(time.Second).String())
	}
	for _, d := range call.Descriptors {
		kind, _, _ := strings.Cut(d.Target, ":")
		words = append(words, strconv.Itoa(d.FD)+"="+kind)
	}
	for _, thread := range p.Threads {
		if call.Lock != nil && call.Lock.Owner == thread.TID {
			words = append(words, string(call.Lock.Kind), "of", thread.Name)
		}
	}
	return strings.Join(words, " ")
}

func TestStoppedProcessStaysStopped(t *testing.T) {
	s := start(t, build(t, "busy.c"), "spin")
	s.until("it spins", func(p *Process) bool { return slices.Contains(functions(mainStack(p)), "repeat") })
	must(t, syscall.Kill(s.PID, syscall.SIGSTOP))
	p := s.until("it stops", func(p *Process) bool { return p.State == inspect.Stopped })
	if !slices.Contains(ownFrames(mainStack(p)), "main "+lineOf(t, "busy.c", "main")) {
		t.Errorf("got %+v", mainStack(p))
	}
	must(t, s.Hold(patient(t), s.PID))
	must(t, s.Release(patient(t), s.PID))
	s.until("it is stopped again", func(p *Process) bool { return p.State == inspect.Stopped })
	must(t, syscall.Kill(s.PID, syscall.SIGCONT))
	s.endsUnharmed()
}

func TestLocate(t *testing.T) {
	s := start(t, build(t, "waits.c", "-O2"))
	p := s.asleep()
	thread := p.target.survey.Load().threads[slices.IndexFunc(p.Threads, func(t inspect.Thread) bool { return t.Name == "inline" })]
	frames, _, err := p.layout.walk(thread.id, copyResting(thread.id, thread.rest))
	must(t, err)
	s.Kill()
	got := inspect.Stack{Frames: p.Locator(t.Context())(frames[1].PC)}
	wantFrames(t, got, "waits.c", "inner@inner", "outer@outer", "in_inline@inline")
	if !got.Frames[0].Inlined || got.Frames[2].Inlined || p.Locator(t.Context())(0) != nil || p.Locator(t.Context())(9)[0] != (inspect.Frame{Offset: 8}) {
		t.Errorf("got %+v, and %+v for a wild address", got, p.Locator(t.Context())(9))
	}
}
