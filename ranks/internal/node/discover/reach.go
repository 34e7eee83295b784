package discover

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/internal/hostlist"
	"mpistuck/ranks/internal/proc/task"
)

// Launch is what a launcher on this machine shows of a job's other nodes.
type Launch struct {
	Launcher *Process
	World    string   // empty if it cannot be told
	Hosts    []string // those that it was given or has logged in to
	Sruns    []int    // the srun processes, of which it may be one
}

// Launches returns the outermost launchers at or beneath a process, or all of them for pid 0.
func (t Table) Launches(pid int) []*Launch {
	var launches []*Launch
	for _, p := range t.inOrder() {
		if len(p.Args) == 0 || pid != 0 && !t.Descends(p.PID, pid) {
			continue
		}
		at := slices.IndexFunc(launches, func(l *Launch) bool { return t.Descends(p.PID, l.Launcher.PID) })
		if at < 0 && IsLauncher(p.Name) {
			at, launches = len(launches), append(launches, &Launch{Launcher: p})
		}
		// A rank's own ssh leads anywhere.
		if _, inRank := t.launchOf(p); at >= 0 && (!inRank || IsLauncher(p.Name) || daemonWorld(p.Args) != "") {
			launches[at].add(p)
		}
	}
	return launches
}

func (l *Launch) add(p *Process) {
	switch {
	case p.Name == "srun":
		l.Sruns = append(l.Sruns, p.PID)
	case isRemoteShell(p.Name):
		l.Hosts = append(l.Hosts, destination(p.Args[1:])...)
	case p == l.Launcher:
		l.Hosts = append(l.Hosts, NamedHosts(p.Args, "/proc/"+strconv.Itoa(p.PID)+"/cwd")...)
	}
	l.World, l.Hosts = cmp.Or(l.World, daemonWorld(p.Args)), hostlist.Unique(l.Hosts)
}

// destination returns the host of an ssh command line.
func destination(args []string) []string {
	const takeValues = "BbcDEeFIiJLlmOoPpQRSWw"
	for i := 0; i < len(args); i++ {
		flags, isOption := strings.CutPrefix(args[i], "-")
		if !isOption {
			return slices.DeleteFunc([]string{args[i]}, func(host string) bool { return hostlist.Check(host) != nil })
		}
		if at := strings.IndexAny(flags, takeValues); at >= 0 && at == len(flags)-1 {
			i++
		}
	}
	return nil
}

// daemonWorld reads the World of the ranks from the command that starts a launcher's daemon. Open
// MPI numbers the ranks' job next after the daemons'.
func daemonWorld(args []string) string {
	words := strings.Fields(strings.NewReplacer(`"`, "", "'", "").Replace(strings.Join(args, " ")))
	if job, err := strconv.ParseUint(optionValue(words, "ess_base_jobid"), 10, 32); err == nil {
		return strconv.FormatUint(job+1, 10)
	}
	if name, found := strings.CutSuffix(optionValue(words, "ess_base_nspace"), "@0"); found {
		return name + "@1"
	}
	return hydraWorld(words)
}

// NamedHosts returns the hosts that a command line of mpirun or mpiexec names. Files are relative
// to the folder.
func NamedHosts(args []string, folder string) []string {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	hosts, _ := deadline.Run(ctx, func() ([]string, error) { return namedHosts(args, folder), nil })
	return hosts
}

func namedHosts(args []string, folder string) []string {
	var hosts []string
	for i := 1; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			if runnable(args[i], folder) && !slices.Contains(args[i:], ":") {
				break // the rest is the program's
			}
			continue
		}
		name, value, joined := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		var named []string
		switch name {
		case "H", "host", "hosts", "hostlist":
			named, _ = hostlist.Expand(value)
		case "f", "hostfile", "machinefile", "default-hostfile", "rankfile", "rf":
			// What is read from a pipe would be lost to the launcher.
			if info, err := os.Stat(within(folder, value)); err == nil && info.Mode().IsRegular() {
				named, _ = hostlist.ReadFile(within(folder, value))
			}
		}
		if hosts = append(hosts, named...); named != nil && !joined {
			i++
		}
	}
	return hostlist.Unique(hosts)
}

func within(folder, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return folder + "/" + path // not cleaned, since the folder may be a link
}

func runnable(word, folder string) bool {
	if strings.Contains(word, "/") {
		word = within(folder, word)
	}
	_, err := exec.LookPath(word)
	return err == nil
}

// Unstarted returns a job without ranks for a launcher that has run for a while, and now sleeps with
// none beneath it. Otherwise it returns nil.
func (t Table) Unstarted(l *Launch) *Job {
	const patience, moment = 2 * time.Second, 100 * time.Millisecond
	p := l.Launcher
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	main := task.ID{PID: p.PID, TID: p.PID}
	_, before := main.Usage(0)
	if len(l.Sruns) > 0 || time.Duration(now.Nano())-time.Duration(p.Started)*10*time.Millisecond < patience {
		return nil
	}
	time.Sleep(moment)
	if _, after := main.Usage(0); after != before {
		return nil
	}
	if rest, err := main.Rest(); err != nil || !rest.InSyscall() {
		return nil
	}
	return &Job{Job: inspect.Job{ID: LocalID(p.PID), PID: p.PID, Launcher: p.Name, Program: p.Name, User: UserName(p.UID)}, UID: p.UID, Local: true}
}
