package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// permissions let a few ranks share a small machine, even as root.
var permissions = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_mpi_yield_when_idle=1",
	"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
}

// settings also keep them to shared memory.
var settings = slices.Concat(permissions, []string{
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=^tcp,openib,ofi,uct", "OMPI_MCA_oob_tcp_if_include=lo",
	"UCX_TLS=self,sm", "HYDRA_IFACE=lo",
})

// Job is a demo that is running.
type Job struct {
	PID int
	// Ended is closed once the launcher has exited.
	Ended <-chan struct{}
	log   string
	stop  context.CancelFunc
}

// Start launches the demo under the probe of the mpistuck at self.
func (s *Stage) Start(self string) (*Job, error) {
	if s.source == "" {
		return s.launch([]string{"MPISTUCK=" + self}, "bash", s.fixture("scenarios/start"), s.Name)
	}
	return s.launch(settings, self, "run", "--", "nice", s.mpiexec, "-n", "4", s.program())
}

func (s *Stage) program() string { return filepath.Join(s.folder, s.Name) }

func (s *Stage) launch(env []string, words ...string) (*Job, error) {
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan struct{})
	job := &Job{Ended: ended, log: filepath.Join(s.folder, "output"), stop: stop}
	output, err := os.Create(job.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	launcher := s.command(ctx, words...)
	launcher.Env = append(os.Environ(), env...)
	launcher.Stdout, launcher.Stderr = output, output
	// A launcher passes SIGTERM on to its ranks, so they spin no longer than mpistuck lives.
	launcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	launcher.Cancel = func() error { return launcher.Process.Signal(syscall.SIGTERM) }
	launcher.WaitDelay = 30 * time.Second
	if err := launcher.Start(); err != nil {
		return nil, fmt.Errorf("the job did not start: %w", err)
	}
	job.PID = launcher.Process.Pid
	go func() {
		_ = launcher.Wait()
		close(ended)
	}()
	return job, nil
}

// Output is what the job has printed.
func (j *Job) Output() string {
	text, _ := os.ReadFile(j.log)
	return strings.TrimSpace(string(text))
}

// Stop ends the job, and waits for that.
func (j *Job) Stop() {
	j.stop()
	<-j.Ended
}
