package discover

import (
	"os"
	"strconv"
	"strings"
)

// reuniteOrphans puts an MPI program that a wrapper left in the background beneath its launcher again.
// The kernel has given it another parent, but its output still goes to the launcher's pipes. A mere
// fork is left out: it is what remains of a rank that died.
func (t Table) reuniteOrphans() {
	var launchers map[string]*Process
	for _, p := range t {
		if !p.UsesMPI || p.forked {
			continue
		}
		l, isRank := t.launchOf(p)
		if !isRank {
			continue
		}
		if parent := t[l.first.Parent]; parent == nil || IsLauncher(parent.Name) || parent.Name == slurmShepherd {
			continue
		}
		if launchers == nil {
			launchers = t.launchersByPipe()
		}
		for _, fd := range []string{"2", "1"} {
			launcher := launchers[pipeOf(l.first.PID, fd)]
			if launcher != nil && launcher.Started <= l.first.Started && !t.Descends(launcher.PID, l.first.PID) && !t.Descends(l.first.PID, launcher.PID) {
				l.first.Parent = launcher.PID
				break
			}
		}
	}
}

// launchersByPipe has the pipes from which launchers and their daemons read their children's output.
func (t Table) launchersByPipe() map[string]*Process {
	launchers := map[string]*Process{}
	for _, p := range t {
		if !IsLauncher(p.Name) || len(p.Args) == 0 {
			continue
		}
		descriptors, _ := os.ReadDir("/proc/" + strconv.Itoa(p.PID) + "/fd")
		for _, fd := range descriptors {
			// The link's permissions are those with which the pipe was opened.
			info, err := fd.Info()
			if pipe := pipeOf(p.PID, fd.Name()); pipe != "" && err == nil && info.Mode()&0o200 == 0 && fd.Name() != "0" {
				launchers[pipe] = p
			}
		}
	}
	return launchers
}

func pipeOf(pid int, fd string) string {
	if target, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/fd/" + fd); strings.HasPrefix(target, "pipe:") {
		return target
	}
	return ""
}
