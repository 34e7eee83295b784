// Package checkup looks at what this machine lets mpistuck observe.
package checkup

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// The statuses of a Result.
const (
	OK      = "ok"
	Limited = "limited"
	Absent  = "absent"
	Failed  = "failed"
)

// Result is one line of the checkup.
type Result struct{ Status, Found, Fix string }

// Check is one subject. Run may block.
type Check struct {
	Name string
	Run  func(context.Context) []Result
}

func one(status, found, fix string) []Result { return []Result{{status, found, fix}} }

// All returns the checks in the order in which they matter. buildProbe says how the probe was built, and what it lacks.
// installed names the machine's scheduler, if it has one.
func All(installed string, buildProbe func(context.Context) (notice string, lacks []string, err error)) []Check {
	return []Check{
		{"tracing", tracing},
		{"probe", func(ctx context.Context) []Result { return judgeProbe(buildProbe(ctx)) }},
		{"MPI", mpis},
		{"Python", python},
		{"scheduler", func(ctx context.Context) []Result { return scheduler(ctx, installed) }},
		{"RDMA", devices},
		{"memlock", memlock},
		{"transports", func(context.Context) []Result { return transports(os.DirFS("/sys/class")) }},
	}
}

// judgeProbe takes the fix from after the semicolon, where the probe's messages have it.
func judgeProbe(notice string, notes []string, err error) []Result {
	if err != nil {
		notes = []string{"it cannot be built: " + err.Error()}
	}
	var results []Result
	for _, text := range notes {
		found, fix := text, "set CC to a C compiler that works"
		if at := strings.LastIndex(text, "; "); at >= 0 {
			found, fix = text[:at], text[at+2:]
		}
		found, _, _ = strings.Cut(found, "\n")
		results = append(results, Result{Limited, found, fix})
	}
	if results == nil {
		return one(OK, cmp.Or(notice, "it is built, with its MPI and verbs halves"), "")
	}
	return results
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// ask returns what a program prints, which is nothing if it fails.
func ask(ctx context.Context, program string, args ...string) string {
	const patience = 20 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.WaitDelay = time.Second
	output, err := command.Output()
	if err != nil {
		return ""
	}
	return string(output)
}

func python(ctx context.Context) []Result {
	var minor int
	if _, err := fmt.Sscanf(ask(ctx, "python3", "--version"), "Python 3.%d", &minor); err != nil {
		return one(Absent, "there is no python3 on PATH", "load its module, if your jobs use Python")
	}
	if minor < 9 || minor > 14 {
		return one(Limited, fmt.Sprintf("the frames of Python 3.%d cannot be read", minor), "use Python 3.9 to 3.14")
	}
	return one(OK, fmt.Sprintf("the frames of Python 3.%d can be read", minor), "")
}
