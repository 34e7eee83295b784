package sampler

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/lab"
)

func startRanks(t testing.TB, mpi lab.MPI, size int) []subject {
	job := lab.Start(t, mpi.Launch(size, mpi.Program(t, source("ranks.c"))...))
	job.Prints("ready", size)
	ranks, s := make([]subject, size), newSampler(t)
	for line := range strings.Lines(job.Output()) {
		var rank, pid int
		if n, _ := fmt.Sscanf(line, "rank %d is pid %d", &rank, &pid); n == 2 {
			ranks[rank] = subject{&lab.Job{PID: pid}, s, t}
		}
	}
	return ranks
}

func TestRanksAgreeWithElfutils(t *testing.T) {
	lab.EachMPI(t, func(t *testing.T, mpi lab.MPI) {
		for rank, s := range startRanks(t, mpi, 3) {
			call, mark := []string{"sleep", "MPI_Recv", "MPI_Barrier"}[rank], []string{"sleep", "recv", "barrier"}[rank]
			p := s.until("it is in "+call, func(p *Process) bool { return slices.Contains(functions(mainStack(p)), call) })
			wantFrames(t, mainStack(p), "ranks.c", "main@"+mark)

			// Both must see the same moment.
			must(t, syscall.Kill(s.PID, syscall.SIGSTOP))
			p = s.until("it stops", func(p *Process) bool {
				return !slices.ContainsFunc(p.Threads, func(t inspect.Thread) bool { return t.State != inspect.Stopped })
			})
			theirs := elfutilsAddresses(t, s.PID)
			for _, thread := range p.target.survey.Load().threads {
				frames, _, err := p.layout.walk(thread.id, copyResting(thread.id, thread.rest))
				var ours []uint64
				for _, f := range frames {
					ours = append(ours, f.PC)
				}
				if want := theirs[thread.TID]; err != nil || !slices.Equal(ours, want) {
					t.Errorf("rank %d: got %x (%v), eu-stack has %x", rank, ours, err, want)
				}
			}
		}
	})
}

func elfutilsAddresses(t *testing.T, pid int) map[int][]uint64 {
	output, err := exec.Command("eu-stack", "-q", "-p", strconv.Itoa(pid)).Output()
	must(t, err)
	addresses, tid := map[int][]uint64{}, 0
	for _, match := range regexp.MustCompile(`TID (\d+)|#\d+ +(0x\w+)`).FindAllStringSubmatch(string(output), -1) {
		if address, err := strconv.ParseUint(match[2], 0, 64); err == nil {
			addresses[tid] = append(addresses[tid], address)
		} else {
			tid, _ = strconv.Atoi(match[1])
		}
	}
	return addresses
}

func TestStepThatSpinsInMPIIsCancelled(t *testing.T) {
	lab.EachMPI(t, func(t *testing.T, mpi lab.MPI) {
		s := startRanks(t, mpi, 2)[1]
		receives := func(p *Process) bool { return slices.Contains(functions(mainStack(p)), "MPI_Recv") }
		s.until("it receives", receives)
		s.hold()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, err := s.StepLine(ctx, s.PID, s.PID, inTestdata); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		wantFrames(t, mainStack(s.wantHeld()), "ranks.c", "main@recv")
		s.release()
		s.until("it spins again", func(p *Process) bool { return p.State == inspect.Running && receives(p) })
	})
}
