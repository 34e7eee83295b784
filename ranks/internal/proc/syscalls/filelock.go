package syscalls

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/task"
)

// fileLock recognises a wait for a lock that another process of this node holds on a file.
func (c Call) fileLock() *inspect.Lock {
	if c.Name == "fcntl" && int32(c.Args[1]) != unix.F_SETLKW {
		return nil
	}
	// A stat could hang with the file's server. Kernels before 5.14 leave the inode out.
	info := c.Thread.FDInfo(int(int32(c.Args[0])))
	_, rest, _ := strings.Cut(string(info), "\nino:")
	inode, _, _ := strings.Cut(rest, "\n")
	table, _ := task.ReadFile("/proc/locks", nil)
	if holder := holderIn(string(table), c.Thread.PID, strings.TrimSpace(inode)); holder > 0 {
		return &inspect.Lock{Kind: inspect.FileLock, Owner: holder}
	}
	return nil
}

// holderIn reads /proc/locks, which lists each lock's waiters under it, behind an arrow. The holder
// is -1 for a lock that belongs to an open file, and 0 if the waiter is not listed.
func holderIn(table string, waiter int, inode string) int {
	holder := 0
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		waits := slices.Contains(fields, "->")
		if waits {
			fields = fields[1:]
		}
		const pidField, fileField = 4, 5
		if len(fields) <= fileField {
			continue
		}
		pid, _ := strconv.Atoi(fields[pidField])
		if !waits {
			holder = pid
		} else if pid == waiter && (inode == "" || strings.HasSuffix(fields[fileField], ":"+inode)) {
			return holder
		}
	}
	return 0
}
