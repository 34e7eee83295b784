package checkup

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/proc/task"
)

func tracing(ctx context.Context) []Result {
	scope := -1
	if text, err := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); err == nil {
		scope, _ = strconv.Atoi(strings.TrimSpace(string(text)))
	}
	result := judgeYama(scope, mayTraceAnyone())
	if result.Status == Failed {
		return []Result{result}
	}
	if refusal := tryTracing(ctx); refusal != nil {
		return refusal
	}
	return []Result{result}
}

func mayTraceAnyone() bool {
	status, _ := task.ID{PID: os.Getpid(), TID: os.Getpid()}.Status()
	effective, _ := strconv.ParseUint(strings.Join(status.Field("CapEff"), ""), 16, 64)
	return effective&(1<<unix.CAP_SYS_PTRACE) != 0
}

// judgeYama takes a scope of -1 for a kernel without Yama.
func judgeYama(scope int, privileged bool) Result {
	const lower = "have root run: sysctl kernel.yama.ptrace_scope=0"
	setting := "Yama's ptrace_scope is " + strconv.Itoa(scope)
	switch {
	case scope < 0:
		return Result{OK, "the kernel has no Yama, so the stacks of your own jobs can be read", ""}
	case scope >= 3:
		return Result{Failed, setting + ", so no stack can be read; a job with the probe still shows its MPI calls and RDMA queues",
			`start jobs with "mpistuck run"; only a reboot with a lower scope brings the stacks back`}
	case scope == 0 || privileged:
		return Result{OK, setting + ", and the stacks of your jobs can be read", ""}
	case scope == 2:
		return Result{Failed, setting + ", so only root can read stacks; a job with the probe still shows its MPI calls and RDMA queues",
			`start jobs with "mpistuck run", run mpistuck as root, or ` + lower}
	case os.Getenv("MPISTUCK_ALLOW_PTRACE") == "0":
		return Result{Limited, setting + " and MPISTUCK_ALLOW_PTRACE is 0, so not even a job with the probe shows stacks", "unset MPISTUCK_ALLOW_PTRACE, or " + lower}
	}
	return Result{Limited, setting + ", so only a job with the probe shows stacks", `start jobs with "mpistuck run", or ` + lower}
}

// tryTracing samples a child, which finds what settings do not tell: a seccomp filter or a security module.
func tryTracing(ctx context.Context) []Result {
	child := exec.CommandContext(ctx, "cat")
	input, err := child.StdinPipe()
	if err != nil {
		return nil
	}
	output, err := child.StdoutPipe()
	if err != nil || child.Start() != nil {
		return nil
	}
	defer func() { _, _ = input.Close(), child.Wait() }()
	_, _ = input.Write([]byte{'\n'}) // once this has come back, it has started
	_, _ = output.Read(make([]byte, 1))
	if err := readOnce(child.Process.Pid); err != nil {
		return one(Failed, "a child process's memory cannot be read: "+err.Error(), "in a container, grant CAP_SYS_PTRACE; otherwise ask which security policy forbids ptrace")
	}
	return nil
}

func readOnce(pid int) error {
	id := task.ID{PID: pid, TID: pid}
	stat, err := id.Stat()
	if err == nil {
		_, err = id.ReadMemory(stat.StackStart, make([]byte, 1))
	}
	if errors.Is(err, fs.ErrPermission) {
		return id.ExplainDenial()
	}
	return err
}
