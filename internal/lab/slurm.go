package lab

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Without a configuration, Slurm's commands search the site's DNS for one. No test may reach a
// Slurm but its own.
func init() { _ = os.Setenv("SLURM_CONF", os.DevNull) }

// Slurm is a real Slurm on loopback, with emulated nodes named n1, n2 and so on. Each has its own
// /tmp, so a job cannot see t.TempDir: use SharedFolder. Any number of clusters may run at once.
type Slurm struct{ folder string }

// NewSlurm starts a cluster, which the caller must stop. The settings are those of slurm-cluster.
func NewSlurm(nodes int, settings ...string) (*Slurm, error) {
	folder, err := sharedFolder()
	if err != nil {
		return nil, err
	}
	s := &Slurm{folder}
	up := exec.Command(Path("fixtures/lab/slurm-cluster"), "up", folder, strconv.Itoa(nodes))
	up.Env = append(slices.Concat(os.Environ(), settings), "LAB_PORT="+strconv.Itoa(freePorts(nodes+3)))
	if output, err := up.CombinedOutput(); err != nil {
		log, _ := os.ReadFile(filepath.Join(folder, "log", "slurmctld.log"))
		s.Stop()
		return nil, fmt.Errorf("starting Slurm, which takes root: %w\n%s%s", err, output, log)
	}
	return s, nil
}

// StartSlurm starts a cluster that lasts until the test ends.
func StartSlurm(t testing.TB, nodes int, settings ...string) *Slurm {
	t.Helper()
	s, err := NewSlurm(nodes, settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	return s
}

// Stop cancels every job, and removes the cluster.
func (s *Slurm) Stop() {
	_ = exec.Command(Path("fixtures/lab/slurm-cluster"), "down", s.folder).Run()
	_ = os.RemoveAll(s.folder)
}

// freePorts finds a run of unused ports, below those that the kernel hands out by itself.
func freePorts(count int) int {
	for {
		first, free := 10000+rand.IntN(20000), true
		for port := first; free && port < first+count; port++ {
			listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
			free = err == nil && listener.Close() == nil
		}
		if free {
			return first
		}
	}
}

func sharedFolder() (string, error) {
	if err := os.MkdirAll(Cache("shared"), 0o755); err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp(Cache("shared"), "")
	if err != nil {
		return "", err
	}
	return folder, os.Chmod(folder, 0o755)
}

// SharedFolder is like t.TempDir, but every emulated node and every user can write to it.
func SharedFolder(t testing.TB) string {
	t.Helper()
	folder, err := sharedFolder()
	if err == nil {
		err = os.Chmod(folder, 0o777|os.ModeSticky)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

// BetweenNodes lets Open MPI ranks on different emulated nodes talk, over loopback.
var BetweenNodes = []string{"OMPI_MCA_btl=^openib,ofi,uct", "OMPI_MCA_btl_tcp_if_include=lo"}

// Env holds the settings with which commands use this cluster. Its nodes have no sshd, and their names
// must not be looked up.
func (s *Slurm) Env() []string {
	return append([]string{"SLURM_CONF=" + filepath.Join(s.folder, "slurm.conf"), "MPISTUCK_SSH=false"}, BetweenNodes...)
}

// Command runs a command to its end, as on the login node.
func (s *Slurm) Command(t testing.TB, command ...string) Result {
	t.Helper()
	return RunCommand(t, s.Env(), command...)
}

// Run runs mpistuck on the login node.
func (s *Slurm) Run(t testing.TB, args ...string) Result {
	t.Helper()
	return s.Command(t, append([]string{Binary(t)}, args...)...)
}

// Daemon returns the pid of a node's slurmd, or with no name that of slurmctld.
func (s *Slurm) Daemon(t testing.TB, node string) int {
	t.Helper()
	name := "slurmctld.pid"
	if node != "" {
		name = "slurmd-" + node + ".pid"
	}
	text, _ := os.ReadFile(filepath.Join(s.folder, name))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return pid
}

// Batch is a batch job. It is cancelled when the test ends.
type Batch struct {
	ID     string
	Folder string // its working folder
	t      testing.TB
	slurm  *Slurm
}

// Submit submits a shell script at a low priority. The flags are sbatch's.
func (s *Slurm) Submit(t testing.TB, script string, flags ...string) *Batch {
	t.Helper()
	return s.SubmitAs(t, nil, script, flags...)
}

// SubmitAs is Submit through a command that changes the user or the environment.
func (s *Slurm) SubmitAs(t testing.TB, through []string, script string, flags ...string) *Batch {
	t.Helper()
	job := &Batch{Folder: SharedFolder(t), t: t, slurm: s}
	file := filepath.Join(job.Folder, "job.sh")
	if err := os.WriteFile(file, []byte("#!/bin/bash\nrenice -n 5 $$ >/dev/null\n"+script+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	options := []string{"sbatch", "--parsable", "--chdir", job.Folder, "--output", "output", "--open-mode", "append"}
	submitted := s.Command(t, slices.Concat(through, options, flags, []string{file})...)
	if job.ID = strings.TrimSpace(submitted.Stdout); submitted.Status != 0 {
		t.Fatalf("sbatch: %s", submitted.Stderr)
	}
	t.Cleanup(func() {
		s.Command(t, "scancel", job.ID)
		if t.Failed() {
			t.Logf("output of job %s:\n%s", job.ID, job.Output())
		}
	})
	return job
}

// Output is what the job has printed so far.
func (b *Batch) Output() string {
	text, _ := os.ReadFile(filepath.Join(b.Folder, "output"))
	return string(text)
}

// State is Slurm's word for the job's state, such as RUNNING, COMPLETED or FAILED.
func (b *Batch) State() string {
	state, _, _ := strings.Cut(b.slurm.Command(b.t, "squeue", "-h", "-t", "all", "-j", b.ID, "-o", "%T").Stdout, "\n")
	return state
}

// Ended reports whether the job is over.
func (b *Batch) Ended() bool {
	return !slices.Contains([]string{"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"}, b.State())
}

// Wait waits for the job to end, and returns its State.
func (b *Batch) Wait() string {
	b.t.Helper()
	Eventually(b.t, "job "+b.ID+" ends", b.Ended)
	return b.State()
}
