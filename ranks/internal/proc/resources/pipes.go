package resources

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
)

// Pipes finds who else holds the pipes among a process's descriptors. It reads the descriptors of
// every process that it may, so it is for the rare rank that needs it.
func Pipes(pid int, descriptors []inspect.Descriptor) (pipes []inspect.Pipe) {
	var ends map[string][]pipeEnd
	for _, d := range descriptors {
		if !strings.HasPrefix(d.Target, "pipe:") {
			continue
		}
		if ends == nil {
			ends = pipeEnds()
		}
		pipe := inspect.Pipe{FD: d.FD}
		var own os.FileMode
		for _, end := range ends[d.Target] {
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

type pipeEnd struct {
	pid    int
	access os.FileMode
}

func pipeEnds() map[string][]pipeEnd {
	ends := map[string][]pipeEnd{}
	links, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, "pipe:") {
			end := pipeEnd{}
			end.pid, _ = strconv.Atoi(strings.Split(link, "/")[2])
			if info, err := os.Lstat(link); err == nil {
				end.access = info.Mode() & readWrite
			}
			ends[target] = append(ends[target], end)
		}
	}
	return ends
}

// madeByOwner is false for a pipe that was inherited from another user's process, such as a
// scheduler's daemon, whose descriptors cannot be read.
func madeByOwner(pid, fd int) bool {
	var process, pipe unix.Stat_t
	folder := "/proc/" + strconv.Itoa(pid)
	return unix.Stat(folder, &process) == nil && unix.Stat(folder+"/fd/"+strconv.Itoa(fd), &pipe) == nil && process.Uid == pipe.Uid
}
