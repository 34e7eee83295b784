package sampler

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/lab"
)

func (s subject) hold() {
	s.t.Helper()
	must(s.t, s.Hold(patient(s.t), s.PID))
}

func (s subject) wantHeld() *Process {
	s.t.Helper()
	p := s.sample()
	if !p.Held || p.Unobserved != nil || slices.ContainsFunc(p.Threads, func(t inspect.Thread) bool { return t.State != inspect.Traced || t.Stack == 0 }) {
		s.t.Fatalf("it is not held: %+v", p)
	}
	return p
}

func (s subject) release() {
	s.t.Helper()
	must(s.t, s.Release(patient(s.t), s.PID))
	if !s.isFree() {
		s.t.Fatal("it is still stopped or traced")
	}
}

func (s subject) stepLine() string {
	s.t.Helper()
	stack, err := s.StepLine(patient(s.t), s.PID, s.PID, inTestdata)
	must(s.t, err)
	return stack.Frames[0].Place()
}

func TestHoldAndRelease(t *testing.T) {
	for _, how := range []string{"doze", "signals", "churn"} {
		t.Run(how, func(t *testing.T) {
			s := start(t, build(t, "busy.c"), how)
			for range 100 * *soak {
				s.hold()
				if first, second := s.wantHeld(), s.wantHeld(); first.Threads[0].Stack != second.Threads[0].Stack {
					t.Fatal("it moved")
				}
				s.release()
			}
			s.hold()
			s.Close()
			s.endsUnharmed()
		})
	}
}

func TestHeldProcessCanBeKilled(t *testing.T) {
	s := start(t, build(t, "waits.c"))
	s.hold()
	must(t, syscall.Kill(s.PID, syscall.SIGKILL))
	s.Wait()
	if err := s.Hold(patient(t), s.PID); !errors.Is(err, ErrGone) {
		t.Errorf("got %v", err)
	}
}

func TestStepLine(t *testing.T) {
	eachBuild(t, func(t *testing.T, flags ...string) { stepRound(t, start(t, build(t, "steps.c", flags...))) })
	t.Run("without debug registers", func(t *testing.T) {
		s := start(t, build(t, "steps.c"), "greedy")
		s.Prints("took a debug register", 1)
		stepRound(t, s)
	})
}

// About one hold in two hundred meets the first instruction of the handler, which a system call has led to.
func TestAStepEndsWhereverItBegins(t *testing.T) {
	s := start(t, build(t, "steps.c", "-O2", "-fcf-protection"))
	for range 600 * *soak {
		s.hold()
		s.stepLine()
		s.release()
	}
	s.endsUnharmed()
}

func stepRound(t *testing.T, s subject) {
	if _, err := s.StepLine(patient(t), s.PID, s.PID, inTestdata); !errors.Is(err, ErrNotHeld) {
		t.Errorf("without a hold: %v", err)
	}
	s.hold()
	// Wherever it was caught, steps lead out to the loop in main.
	for range 2 {
		for s.stepLine() != lineOf(t, "steps.c", "recurse") {
			continue
		}
	}
	var got []string
	for at := ""; at != lineOf(t, "steps.c", "check"); got = append(got, at) {
		stack, err := s.StepLine(patient(t), s.PID, s.PID, inTestdata)
		must(t, err)
		at = stack.Frames[slices.Index(functions(stack), "main")].Place()
	}
	want := []string{lineOf(t, "steps.c", "inline"), lineOf(t, "steps.c", "ask"), lineOf(t, "steps.c", "raise"), lineOf(t, "steps.c", "check")}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	s.wantHeld()
	s.release()
	s.endsUnharmed()
}

func TestStepInstruction(t *testing.T) {
	for _, how := range []string{"signals", "churn"} {
		t.Run(how, func(t *testing.T) {
			s := start(t, build(t, "busy.c"), how)
			s.hold()
			places := map[inspect.StackID]bool{}
			for range 400 * *soak {
				stack, err := s.StepInstruction(patient(t), s.PID, s.PID)
				must(t, err)
				places[stack.ID()] = true
			}
			if len(places) < 3 {
				t.Errorf("it was seen in only %d places", len(places))
			}
			s.wantHeld()
			s.release()
			s.endsUnharmed()
		})
	}
}

func TestBlockedStepIsCancelled(t *testing.T) {
	s := start(t, build(t, "waits.c"))
	tid := named(t, s.asleep(), "epoll").TID
	s.hold()
	for _, step := range []func(context.Context) (inspect.Stack, error){
		func(ctx context.Context) (inspect.Stack, error) { return s.StepInstruction(ctx, s.PID, tid) },
		func(ctx context.Context) (inspect.Stack, error) { return s.StepLine(ctx, s.PID, tid, inTestdata) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() {
			_, err := step(ctx)
			result <- err
		}()
		s.until("the step blocks", func(p *Process) bool { return p.State == inspect.Sleeping })
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		p := s.wantHeld()
		wantFrames(t, p.Stacks[named(t, p, "epoll").Stack], "waits.c", "in_epoll@epoll", "start@start")
	}
	s.release()
	if s.asleep(); s.Output() != "ready\n" {
		t.Errorf("a thread woke: %s", s.Output())
	}
}

func TestReleaseEndsAStep(t *testing.T) {
	s := start(t, build(t, "waits.c"))
	s.asleep()
	s.hold()
	result := make(chan error)
	go func() {
		_, err := s.StepLine(t.Context(), s.PID, s.PID, inTestdata)
		result <- err
	}()
	s.until("the step blocks", func(p *Process) bool { return p.Held && p.State == inspect.Sleeping })
	s.release()
	if err := <-result; !errors.Is(err, ErrNotHeld) || s.asleep().Held || s.Output() != "ready\n" {
		t.Errorf("got %v, and the output %q", err, s.Output())
	}
}

func TestStepsCancelledAtAnyMoment(t *testing.T) {
	s := start(t, build(t, "steps.c"))
	s.hold()
	for i := range 200 * *soak {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%50)*40*time.Microsecond)
		_, err := s.StepLine(ctx, s.PID, s.PID, inTestdata)
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		s.wantHeld()
	}
	s.release()
	s.endsUnharmed()
}

func TestWakePoll(t *testing.T) {
	for _, how := range []string{"asleep", "held", "restarted"} {
		t.Run(how, func(t *testing.T) {
			s := start(t, build(t, "waits.c"))
			p := s.asleep()
			if how != "asleep" {
				s.hold()
			}
			if how == "restarted" {
				s.release()
				s.asleep()
			}
			for _, name := range []string{"read", "sleep", "mutex"} {
				if err := s.WakePoll(patient(t), s.PID, named(t, p, name).TID); !errors.Is(err, ErrNotPolling) {
					t.Errorf("%s: got %v", name, err)
				}
			}
			for _, name := range []string{"poll", "ppoll", "select", "epoll"} {
				must(t, s.WakePoll(patient(t), s.PID, named(t, p, name).TID))
			}
			must(t, s.Release(patient(t), s.PID))
			s.Prints("woke", 4)
			lab.Eventually(t, "the process is free", s.isFree)
			if want := "ready\n" + strings.Repeat("woke with 0\n", 4); s.Output() != want {
				t.Errorf("got %q", s.Output())
			}
		})
	}
}
