package sampler

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mpistuck/inspect"
	"mpistuck/internal/lab"
	"mpistuck/ranks/internal/proc/task"
	"mpistuck/ranks/internal/proc/tracer"
)

func TestMain(m *testing.M) {
	tracer.ServeIfHelper()
	if role := os.Getenv(roleVariable); role != "" {
		play(role)
	}
	_ = os.Setenv("MPISTUCK_PERF", "0") // a stop is what can do harm, so that is the way tested, unless a test says otherwise
	os.Exit(m.Run())
}

func source(name string) string { return lab.Path("ranks/internal/node/sampler/testdata", name) }

// lineOf returns "file:line" for the line of a test program that ends in @mark.
func lineOf(t testing.TB, name, mark string) string {
	t.Helper()
	text, err := os.ReadFile(source(name))
	must(t, err)
	i := slices.IndexFunc(strings.Split(string(text), "\n"), func(line string) bool { return strings.HasSuffix(line, "@"+mark) })
	if i < 0 {
		t.Fatalf("%s has no mark %s", name, mark)
	}
	return fmt.Sprintf("%s:%d", name, i+1)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func build(t testing.TB, name string, flags ...string) string {
	t.Helper()
	lab.Real(t)
	compiler := map[string]string{".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}[filepath.Ext(name)]
	return lab.Compile(t, compiler, source(name), append([]string{"-pthread", "-Wall", "-Wextra", "-Werror"}, flags...)...)
}

// subject is a running test program, and a Sampler to look at it.
type subject struct {
	*lab.Job
	*Sampler
	t testing.TB
}

func start(t testing.TB, command ...string) subject {
	t.Helper()
	job := lab.Start(t, command)
	job.Prints("ready", 1)
	return subject{job, newSampler(t), t}
}

func newSampler(t testing.TB) *Sampler {
	s := New()
	t.Cleanup(s.Close)
	return s
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	t.Cleanup(cancel)
	return ctx
}

func (s subject) sample() *Process {
	s.t.Helper()
	p, err := s.Sample(patient(s.t), s.PID)
	must(s.t, err)
	return p
}

func (s subject) until(what string, holds func(*Process) bool) (p *Process) {
	s.t.Helper()
	lab.Eventually(s.t, what, func() bool {
		p = s.sample()
		return holds(p)
	})
	return p
}

// asleep waits until every thread has gone to sleep for good.
func (s subject) asleep() *Process {
	s.t.Helper()
	last := &Process{}
	return s.until("all threads sleep", func(p *Process) bool {
		still := slices.EqualFunc(p.Threads, last.Threads, func(a, b inspect.Thread) bool { return a.Switches == b.Switches })
		last = p
		return still && p.State == inspect.Sleeping
	})
}

// endsUnharmed relies on the program's own checks.
func (s subject) endsUnharmed() {
	s.t.Helper()
	_ = syscall.Kill(s.PID, syscall.SIGTERM)
	s.Finishes()
}

func (s subject) isFree() bool {
	ids, err := task.List(s.PID)
	must(s.t, err)
	return !slices.ContainsFunc(ids, func(id task.ID) bool {
		status, _ := id.Status()
		stat, _ := id.Stat()
		return status.Number("TracerPid") != 0 || stat.State == inspect.Stopped || stat.State == inspect.Traced
	})
}

func named(t testing.TB, p *Process, name string) inspect.Thread {
	t.Helper()
	i := slices.IndexFunc(p.Threads, func(thread inspect.Thread) bool { return thread.Name == name })
	if i < 0 {
		t.Fatalf("no thread is named %s", name)
	}
	return p.Threads[i]
}

// inTestdata says which frames are a test program's own.
func inTestdata(f inspect.Frame) bool { return filepath.Dir(f.File) == source("") }

// ownFrames lists the frames of the test program as "function file:line".
func ownFrames(stack inspect.Stack) (frames []string) {
	for _, f := range stack.Frames {
		if inTestdata(f) {
			frames = append(frames, f.Function+" "+f.Place())
		}
	}
	return frames
}

func functions(stack inspect.Stack) (names []string) {
	for _, f := range stack.Frames {
		names = append(names, f.Function)
	}
	return names
}

// wantFrames takes the expected frames as "function@mark".
func wantFrames(t testing.TB, stack inspect.Stack, file string, marks ...string) {
	t.Helper()
	var want []string
	for _, mark := range marks {
		function, mark, _ := strings.Cut(mark, "@")
		want = append(want, function+" "+lineOf(t, file, mark))
	}
	if got := ownFrames(stack); !slices.Equal(got, want) || stack.Truncated != "" {
		t.Errorf("got %q, want %q, in %q (%s)", got, want, functions(stack), stack.Truncated)
	}
}

func mainStack(p *Process) inspect.Stack { return p.Stacks[p.Threads[0].Stack] }

// eachBuild runs a subtest for each way of optimising.
func eachBuild(t *testing.T, test func(t *testing.T, flags ...string)) {
	for _, flags := range []string{"-O0", "-O2", "-O2 -fno-omit-frame-pointer -fstack-clash-protection -fcf-protection"} {
		t.Run(flags, func(t *testing.T) { test(t, strings.Fields(flags)...) })
	}
}
