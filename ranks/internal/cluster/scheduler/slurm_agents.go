package scheduler

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/cluster/agent"
	"mpistuck/ranks/internal/cluster/route"
)

func (a *allocation) componentOf(host string) int {
	return slices.IndexFunc(a.components, func(c component) bool { return slices.Contains(c.hosts, host) })
}

// Name is part of Route.
func (*allocation) Name() string { return "srun" }

// Groups is part of Route.
func (a *allocation) Groups(hosts []string) [][]string {
	if !a.hetero {
		return [][]string{hosts}
	}
	groups := make([][]string, len(a.components))
	for _, host := range hosts {
		at := max(a.componentOf(host), 0)
		groups[at] = append(groups[at], host)
	}
	return slices.DeleteFunc(groups, func(group []string) bool { return len(group) == 0 })
}

// stepName begins the name of each step of mpistuck's.
const stepName = "mpistuck-"

// srun starts one task on each host, beside the job's own steps and without taking from them. No
// task's end, and no node's, ends the others.
func (a *allocation) srun(name string, hosts []string) []string {
	n := strconv.Itoa(len(hosts))
	args := []string{
		"srun", "--jobid=" + a.number, "--job-name=" + name, "--overlap", "--mpi=none", "--quiet", "--chdir=/",
		"--nodes=" + n, "--ntasks=" + n, "--ntasks-per-node=1", "--nodelist=" + hostlist.Compress(hosts),
		"--mem=0", "--gres=none", "--no-kill", "--kill-on-bad-exit=0", "--wait=0",
	}
	if a.site().declinesVNI() {
		args = append(args, "--network=no_vni")
	}
	if a.hetero {
		args = append(args, "--het-group="+strconv.Itoa(a.componentOf(hosts[0])))
	}
	return args
}

// Start is part of Route.
func (a *allocation) Start(hosts []string, send bool) (*route.Conn, error) {
	tag := strings.ToLower(rand.Text()[:12])
	args, program := a.srun(stepName+tag, hosts), route.AgentCommand("$SLURMD_NODENAME")
	var files []*os.File
	if send {
		// By a descriptor, it can be read whoever srun runs as and wherever the file lies.
		self, err := os.Open(route.Self)
		if err != nil {
			return nil, err
		}
		defer func() { _ = self.Close() }()
		files, program = []*os.File{self}, []string{"--bcast=/tmp/" + agent.CopyPrefix + tag, "/proc/self/fd/3", agent.Flag}
	}
	command := exec.Command(args[0], append(args[1:], program...)...)
	command.Env, command.Dir, command.ExtraFiles = a.environment(), "/", files
	a.asOwner(command)
	conn, err := route.Run(command)
	if err != nil {
		return nil, err
	}
	kill := conn.Kill
	conn.Named, conn.Kill = true, func(heard bool) {
		// While a node has not answered, only srun can end the step, which it does once it gives up.
		if a.cancel(stepName + tag) {
			time.AfterFunc(time.Minute, func() { kill(heard) })
		} else {
			_ = command.Process.Signal(syscall.SIGTERM)
		}
	}
	return conn, nil
}

// asOwner lets root start a step in another user's job, which Slurm allows only to that user. They
// can read that srun's environment, so it gets little of root's.
func (a *allocation) asOwner(command *exec.Cmd) {
	if os.Geteuid() != 0 || a.uid == 0 {
		return
	}
	credential := &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}
	if account, err := user.LookupId(strconv.Itoa(a.uid)); err == nil {
		groups, _ := account.GroupIds()
		for _, group := range groups {
			if gid, err := strconv.ParseUint(group, 10, 32); err == nil {
				credential.Groups = append(credential.Groups, uint32(gid))
			}
		}
	}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
	command.Env = append(a.sharedVariables(), "HOME=/")
}

func (a *allocation) sharedVariables() []string {
	return append(slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return !slices.Contains([]string{"PATH", "LD_LIBRARY_PATH", "TERM"}, name) && !findsSlurm(name)
	}), a.settings()...)
}

// cancel kills the step of that name, and reports whether there is one.
func (a *allocation) cancel(name string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	output, _ := a.ask(ctx, "squeue", "--noheader", "--steps", "--user="+strconv.Itoa(a.uid), "--format=%i|%j")
	for _, row := range rows(output, 2) {
		// scancel takes an id without a step for the whole job.
		if id := slurmID.FindStringSubmatch(row[0]); row[1] == name && id != nil && id[3] != "" && id[3] != "batch" {
			_, err := a.ask(ctx, "scancel", row[0])
			return err == nil
		}
	}
	return false
}

// Interactive is part of Route.
func (a *allocation) Interactive(host string, command []string) []string {
	prefix := []string{"env"}
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); isSlurmOption(setting) {
			prefix = append(prefix, "-u", name)
		}
	}
	if prefix = append(prefix, a.settings()...); os.Geteuid() == 0 && a.uid != 0 {
		prefix = slices.Concat([]string{"env", "-i"}, a.sharedVariables(), []string{"setpriv", "--reuid=" + strconv.Itoa(a.uid), "--regid=" + strconv.Itoa(a.gid), "--init-groups"})
	}
	return slices.Concat(prefix, a.srun(stepName+"terminal", []string{host}), []string{"--pty"}, command)
}

// Broadcast copies a file to every node of a Slurm job. It starts no step, so the job's own keep
// their numbers.
func Broadcast(ctx context.Context, job, from, to string) error {
	_, err := cluster("").ask(ctx, "sbcast", "--jobid="+job, from, to)
	return err
}
