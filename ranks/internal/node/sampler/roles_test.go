package sampler

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"
)

// Some tests need a Sampler in a process of its own, to kill it or to give it fewer rights. This
// variable makes the test binary into one.
const roleVariable = "SAMPLER_TEST_ROLE"

func roleCommand(t *testing.T, wrapper []string, role string, pid int) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	words := append(wrapper, self, strconv.Itoa(pid))
	command := exec.Command(words[0], words[1:]...)
	command.Env, command.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	return command
}

// withoutMapFiles takes from root the rights that other users never have.
var withoutMapFiles = func() []string {
	if os.Geteuid() != 0 {
		return nil
	}
	return []string{"setpriv", "--bounding-set=-sys_admin,-checkpoint_restore"}
}()

func sampleAs(t *testing.T, wrapper []string, pid int) *Process {
	t.Helper()
	output, err := roleCommand(t, wrapper, "print", pid).Output()
	must(t, err)
	var p Process
	must(t, json.Unmarshal(output, &p))
	return &p
}

func play(role string) {
	pid, _ := strconv.Atoi(os.Args[1])
	s, ctx := New(), context.Background()
	if role == "print" {
		p, _ := s.Sample(ctx, pid)
		_ = json.NewEncoder(os.Stdout).Encode(p)
		os.Exit(0)
	}
	for round := 0; ; round++ {
		if err := act(ctx, s, role, pid); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		if round == 0 {
			fmt.Println("at work")
		}
	}
}

func act(ctx context.Context, s *Sampler, role string, pid int) error {
	if role == "sample" {
		_, err := s.Sample(ctx, pid)
		return err
	}
	err := s.Hold(ctx, pid)
	switch {
	case err != nil:
	case role == "hold":
		time.Sleep(time.Millisecond)
		err = s.Release(ctx, pid)
	case role == "instruction":
		_, err = s.StepInstruction(ctx, pid, pid)
	case role == "line":
		_, err = s.StepLine(ctx, pid, pid, inTestdata)
	}
	return err
}
