package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"
)

// Result is what a run of mpistuck left.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Run runs mpistuck to its end.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return RunCommand(t, nil, append([]string{Binary(t)}, args...)...)
}

// RunCommand runs a command to its end, with env added to Environment.
func RunCommand(t testing.TB, env []string, command ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	process := exec.CommandContext(ctx, command[0], command[1:]...)
	process.Env, process.Stdout, process.Stderr = append(Environment(), env...), &stdout, &stderr
	process.WaitDelay = time.Second
	if err := process.Run(); process.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("%q: %v\n%s", command, err, &stderr)
	}
	return Result{stdout.String(), stderr.String(), process.ProcessState.ExitCode()}
}

// Run runs an mpistuck command on the job.
func (j *Job) Run(command string, args ...string) Result {
	j.t.Helper()
	if command == "unblock" && !slices.Contains(args, "--dry-run") {
		j.Freed()
	}
	return Run(j.t, append([]string{command, "--pid", strconv.Itoa(j.PID)}, args...)...)
}

// Report is a JSON dump. It is declared apart from the product's types, as a user's script would.
type Report struct {
	Result `json:"-"`
	Schema int
	Job    struct {
		ID   string
		Size int
	}
	Verdict     string
	Findings    []Finding
	Ranks       []Rank
	Unreachable []struct {
		Host, Why string
		Ranks     []int
	}
}

// Finding is one of a Report's findings.
type Finding struct {
	Kind, Certainty, Summary string
	Culprits, Blocked        []int
	Evidence                 []string
	Remedies                 []struct{ Action string }
	Sites                    []Site
	Cause                    struct{ What, Detail string }
	Origin                   struct {
		Site
		Ranks               []int
		Path, Function, API string
	}
}

// Site is a line that a Finding points at.
type Site struct {
	File string
	Line int
}

// Rank is one of a Report's ranks.
type Rank struct {
	Rank, PID   int
	Host, State string
	Probed      bool
	Call        struct {
		Name, File string
		Line       int
		Age        float64 `json:"age_seconds"`
	}
	Progress struct {
		Turns      uint64
		Progressed bool
	}
	Requests []struct {
		Op        string
		Peer, Tag int
	}
	Threads []struct {
		TID    int
		Wchan  string
		Frames []struct {
			Function, File string
			Line           int
		}
	}
	Verbs      json.RawMessage
	Unobserved []struct{ What, Why string }
}

// Report decodes the output of "dump --format json". It is empty if the dump failed.
func (r Result) Report(t testing.TB) Report {
	t.Helper()
	report := Report{Result: r}
	if r.Status != 1 && r.Status != 2 {
		if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil {
			t.Fatalf("the dump is not JSON: %v\n%s%s", err, r.Stdout, r.Stderr)
		}
	}
	return report
}

// Dump takes one JSON dump of the job. The test fails if the job, or a later dump, refutes a proof in it.
func (j *Job) Dump(args ...string) Report {
	j.t.Helper()
	report := j.Run("dump", append([]string{"--format", "json"}, args...)...).Report(j.t)
	if report.Verdict == "progressing" {
		j.upholdProofs("the job is progressing", nil)
	}
	j.proofs = append(j.proofs, report.Proofs()...)
	return report
}

// DumpUntil takes short dumps until one satisfies the condition, and returns that one.
func (j *Job) DumpUntil(what string, holds func(Report) bool, args ...string) Report {
	j.t.Helper()
	for limit := time.Now().Add(Patience); ; time.Sleep(200*time.Millisecond + 3*pause) {
		report := j.Dump(append([]string{"--window", "300ms"}, args...)...)
		if report.Verdict != "" && holds(report) {
			if len(report.Findings) > 0 && !slices.Contains(args, "0") { // a window of 0 proves nothing
				j.upholdProofs("the answer is "+report.Findings[0].Summary, report.Findings)
			}
			return report
		}
		if j.Ended() || time.Now().After(limit) {
			text := j.Run("dump")
			j.t.Fatalf("no dump showed %s; the job now:\n%s%s", what, text.Stdout, text.Stderr)
		}
	}
}

// Finds waits until the first finding is of that kind, with exactly those culprits.
func (j *Job) Finds(kind string, culprits ...int) Report {
	j.t.Helper()
	return j.DumpUntil("the finding "+kind, func(r Report) bool {
		return len(r.Findings) > 0 && r.Findings[0].Kind == kind && slices.Equal(r.Findings[0].Culprits, culprits)
	})
}
