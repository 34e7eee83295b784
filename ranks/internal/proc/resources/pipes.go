package resources

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/task"
)

// Pipes finds who else holds the pipes among a process's descriptors.
func (h *Holders) Pipes(pid int, descriptors []inspect.Descriptor) (pipes []inspect.Pipe) {
	for _, d := range descriptors {
		if !strings.HasPrefix(d.Target, "pipe:") {
			continue
		}
		pipe := inspect.Pipe{FD: d.FD}
		var own os.FileMode
		for _, end := range h.of(d.Target) {
			if end.pid == pid {
				own |= end.access
			} else {
				pipe.Holders = append(pipe.Holders, end.pid)
			}
		}
		pipe.Holders = slices.Compact(pipe.Holders)
		pipe.Private = own == readWrite && pipe.Holders == nil && madeByOwner(pid, d.FD)
		pipes = append(pipes, pipe)
	}
	return pipes
}

// readWrite is the mode of a link in /proc/PID/fd, which tells how its file is open.
const readWrite = 0o600

// Holders knows who has which file open. The first question reads the descriptors of every process that
// it may, so one serves all the ranks of a round.
type Holders struct {
	once sync.Once
	ends map[string][]end
}

type end struct {
	pid    int
	access os.FileMode
}

// master is added to a terminal's path to name its other side.
const master = " master"

func (h *Holders) of(target string) []end {
	h.once.Do(func() {
		h.ends = map[string][]end{}
		links, _ := filepath.Glob("/proc/[0-9]*/fd/*")
		for _, link := range links {
			target, _ := os.Readlink(link)
			info, err := os.Lstat(link)
			if err != nil || strings.HasPrefix(target, "anon_inode:") {
				continue
			}
			if path.Base(target) == "ptmx" {
				details, _ := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1))
				target = fmt.Sprint("/dev/pts/", task.Status(details).Number("tty-index"), master)
			}
			pid, _ := strconv.Atoi(strings.Split(link, "/")[2])
			h.ends[target] = append(h.ends[target], end{pid, info.Mode() & readWrite})
		}
	})
	return h.ends[target]
}

// madeByOwner is false for a pipe that was inherited from another user's process, such as a
// scheduler's daemon, whose descriptors cannot be read.
func madeByOwner(pid, fd int) bool {
	var process, pipe unix.Stat_t
	folder := "/proc/" + strconv.Itoa(pid)
	return unix.Stat(folder, &process) == nil && unix.Stat(folder+"/fd/"+strconv.Itoa(fd), &pipe) == nil && process.Uid == pipe.Uid
}
