// Package demo starts real jobs that hang, for the demos and the self-test, from the fixtures that are
// embedded in the binary.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Demo is a program that hangs.
type Demo struct {
	Name, About string
	// source is an MPI program under fixtures/. Without one it is a scenario, which needs RDMA devices.
	source string
}

// All lists the demos. The first is the default.
var All = []Demo{
	{"deadlock", "four ranks wait for each other in a ring of receives", "hangs/recv_ring.c"},
	{"collective-mismatch", "one rank enters a barrier while the others reduce", "hangs/barrier_in_branch.c"},
	{"message-mismatch", "a message went out with the wrong tag, 5,000 messages ago", "hangs/wrong_tag.c"},
	{"progress-asleep", "the progress engine sleeps in poll with no time limit", "scenarios/progress-asleep.c"},
	{"lost-wakeup", "a completion arrived just before its CQ was armed", ""},
	{"registration-exhausted", "a rank can register no more memory, while others hoard theirs", ""},
	{"unacked-event", "rdma_destroy_id waits for an event that was never acked", ""},
	{"uninterruptible-sleep", "a rank is in state D inside ibv_reg_mr", ""},
	{"receiver-not-ready", "a send is retried for ever, since no receive is posted", ""},
	{"qp-error", "a QP has failed, and its rank waits on", ""},
}

// Named returns the demo with that name.
func Named(name string) (Demo, bool) {
	at := slices.IndexFunc(All, func(d Demo) bool { return d.Name == name })
	return All[max(at, 0)], at >= 0
}

// Recording returns a trace of the demo, if there is one.
func (d Demo) Recording(fixtures fs.FS) ([]byte, error) {
	return fs.ReadFile(fixtures, path.Join("fixtures/traces/demos", d.Name+".trace"))
}

// Stage is a scratch folder with the fixtures and one demo's compiled program.
type Stage struct {
	Demo
	folder            string
	compiler, mpiexec string
}

// ErrNoMPI means that no demo can run on this machine.
var ErrNoMPI = errors.New("there is no mpicc and mpiexec on PATH")

// Prepare unpacks the fixtures and compiles the demo.
func (d Demo) Prepare(ctx context.Context, fixtures fs.FS) (*Stage, error) {
	compiler, noCompiler := exec.LookPath("mpicc")
	mpiexec, noLauncher := exec.LookPath("mpiexec")
	if noCompiler != nil || noLauncher != nil {
		return nil, ErrNoMPI
	}
	return d.prepareIn(ctx, "", fixtures, compiler, mpiexec)
}

func (d Demo) prepareIn(ctx context.Context, parent string, fixtures fs.FS, compiler, mpiexec string) (*Stage, error) {
	folder, err := os.MkdirTemp(parent, "mpistuck-demo-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that you can write to", err)
	}
	s := &Stage{d, folder, compiler, mpiexec}
	if err = os.CopyFS(folder, fixtures); err == nil {
		err = s.compile(ctx)
	}
	if err != nil {
		s.Remove()
		return nil, err
	}
	return s, nil
}

// Remove deletes the folder.
func (s *Stage) Remove() { _ = os.RemoveAll(s.folder) }

func (s *Stage) fixture(name string) string { return filepath.Join(s.folder, "fixtures", name) }

func (s *Stage) command(ctx context.Context, words ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Dir = s.folder
	return command
}

// run gives a command's own words as the error, if it fails.
func (s *Stage) run(ctx context.Context, words ...string) error {
	output, err := s.command(ctx, words...).CombinedOutput()
	if text := strings.TrimSpace(string(output)); err != nil && text != "" {
		return errors.New(strings.TrimPrefix(text, "start: "))
	}
	return err
}

func (s *Stage) compile(ctx context.Context) error {
	words := []string{s.compiler, "-g", "-pthread", "-o", s.Name, s.fixture(s.source), "-ldl"}
	if s.source == "" {
		words = []string{"bash", s.fixture("scenarios/start"), "--build", s.Name}
	}
	if err := s.run(ctx, words...); err != nil {
		return fmt.Errorf("its program does not compile here: %w", err)
	}
	return nil
}

// Lacks says what keeps the demo from running directly on this machine, if anything does.
func (s *Stage) Lacks(ctx context.Context) error {
	if s.source != "" {
		return nil
	}
	return s.run(ctx, "bash", s.fixture("scenarios/start"), "--check", s.Name)
}
