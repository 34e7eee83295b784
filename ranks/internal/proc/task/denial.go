package task

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// Denial says why the kernel keeps us from a thread, and what to do about it.
type Denial struct{ Why, Fix string }

func (d *Denial) Error() string { return d.Why + "; " + d.Fix }

// rights is what decides whether we may trace a thread.
type rights struct {
	us, owner  int
	ownerName  string
	tracer     int
	tracerName string
	yama       int
}

// ExplainDenial finds out why tracing the thread, or reading its memory, was refused.
func (id ID) ExplainDenial() *Denial {
	status, _ := id.Status()
	r := rights{us: os.Geteuid(), owner: status.Number("Uid"), tracer: status.Number("TracerPid")}
	r.ownerName = "#" + strconv.Itoa(r.owner)
	if owner, err := user.LookupId(strconv.Itoa(r.owner)); err == nil {
		r.ownerName = owner.Username
	}
	if r.tracer != 0 {
		r.tracerName, _ = ID{r.tracer, r.tracer}.read("comm")
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	r.yama, _ = strconv.Atoi(strings.TrimSpace(string(scope)))
	return r.explain(id.PID)
}

func (r rights) explain(pid int) *Denial {
	switch {
	case r.us != 0 && r.owner != r.us:
		return &Denial{
			"the process belongs to user " + r.ownerName,
			fmt.Sprintf("as that user or as root, run: mpistuck dump --pid %d", pid),
		}
	case r.tracer != 0:
		return &Denial{
			fmt.Sprintf("it is already traced by %s (pid %d)", r.tracerName, r.tracer),
			"detach that debugger, or end the other mpistuck's hold",
		}
	case r.yama >= 3:
		return &Denial{"Yama's ptrace_scope is 3, which forbids all tracing", "only a reboot with a lower scope lifts that"}
	case r.yama == 2 && r.us != 0:
		return &Denial{"Yama's ptrace_scope is 2", "run mpistuck as root, or have root run: sysctl kernel.yama.ptrace_scope=0"}
	case r.yama == 1 && r.us != 0:
		return &Denial{
			"Yama's ptrace_scope is 1",
			`start the job with "mpistuck run", or have root run: sysctl kernel.yama.ptrace_scope=0`,
		}
	}
	return &Denial{
		"the process is not dumpable, or a security policy forbids ptrace",
		"run mpistuck as root; in a container, grant CAP_SYS_PTRACE",
	}
}
