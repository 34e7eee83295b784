package lab

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait for a condition. It is long because the guest is slow. LAB_PATIENCE
// shortens it, to see a failure sooner.
var Patience = func() time.Duration {
	given, _ := time.ParseDuration(os.Getenv("LAB_PATIENCE"))
	return cmp.Or(given, 2*time.Minute)
}()

// pause is the time between two looks at a condition. In the guest a look costs so much that it
// would starve the job.
var pause = map[bool]time.Duration{false: 20 * time.Millisecond, true: 150 * time.Millisecond}[os.Getenv(inGuest) != ""]

// Eventually waits until the condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(Patience); !holds(); time.Sleep(pause) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Job is a command that a test started. It is killed with all its descendants when the test ends.
type Job struct {
	PID    int
	Folder string // its working folder
	t      testing.TB
	done   chan struct{}
	status int
	proofs []Finding // that dumps have given since the job was last freed
}

// Probed returns the command with the probe turned on. The flags are those of "mpistuck run".
func Probed(t testing.TB, command []string, flags ...string) []string {
	t.Helper()
	return slices.Concat([]string{Binary(t), "run"}, flags, []string{"--"}, command)
}

// A session folder of its own keeps Open MPI jobs that start together from racing for one.
const sessionFolder = "OMPI_MCA_orte_tmpdir_base="

// Start starts a command in a folder of its own, with env added to Environment.
func Start(t testing.TB, command []string, env ...string) *Job {
	t.Helper()
	job := &Job{Folder: t.TempDir(), t: t, done: make(chan struct{})}
	output, err := os.Create(filepath.Join(job.Folder, "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = output.Close() }()
	process := exec.Command(command[0], command[1:]...)
	process.Dir, process.Stdout, process.Stderr = job.Folder, output, output
	process.Env = slices.Concat(Environment(), []string{sessionFolder + job.Folder}, env)
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	job.PID = process.Process.Pid
	go func() {
		_ = process.Wait()
		job.status = process.ProcessState.ExitCode()
		close(job.done)
	}()
	t.Cleanup(func() {
		job.Kill()
		if t.Failed() {
			t.Logf("output of %q:\n%s", command, job.Output())
		}
	})
	return job
}

// Output is what the job has printed so far.
func (j *Job) Output() string {
	text, _ := os.ReadFile(filepath.Join(j.Folder, "output"))
	return string(text)
}

// Prints waits until the job has printed the text that many times.
func (j *Job) Prints(text string, times int) {
	j.t.Helper()
	Eventually(j.t, "the job prints "+text, func() bool {
		ended := j.Ended()
		printed := strings.Count(j.Output(), text) >= times
		if ended && !printed {
			j.t.Fatalf("the job ended with status %d before it printed %q", j.status, text)
		}
		return printed
	})
}

// Ended reports whether the command has exited.
func (j *Job) Ended() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// Wait returns the job's exit status.
func (j *Job) Wait() int {
	j.t.Helper()
	Eventually(j.t, "the job ends", j.Ended)
	return j.status
}

// Finishes waits for the job to exit with status 0, and returns its output.
func (j *Job) Finishes() string {
	j.t.Helper()
	if status := j.Wait(); status != 0 {
		j.t.Fatalf("the job exited with status %d", status)
	}
	j.upholdProofs("the job has finished", nil)
	return j.Output()
}

// Processes lists the command and its descendants, parents first.
func (j *Job) Processes() []int {
	if j.Ended() {
		return nil
	}
	pids := []int{j.PID}
	for i := 0; i < len(pids); i++ {
		lists, _ := filepath.Glob("/proc/" + strconv.Itoa(pids[i]) + "/task/*/children")
		for _, list := range lists {
			text, _ := os.ReadFile(list)
			for field := range bytes.FieldsSeq(text) {
				child, _ := strconv.Atoi(string(field))
				pids = append(pids, child)
			}
		}
	}
	return pids
}

// Kill ends the job at once, and removes the shared memory that its ranks would have removed.
func (j *Job) Kill() {
	var shared []string
	pids := j.Processes()
	for _, pid := range pids {
		mapped, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/map_files/*")
		for _, link := range mapped {
			if path, _ := os.Readlink(link); strings.HasPrefix(path, "/dev/shm/") {
				shared = append(shared, path)
			}
		}
	}
	// Parents go first, or a pool would replace its workers.
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	<-j.done
	for _, path := range shared {
		_ = os.Remove(path)
	}
}
