package resources

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/task"
)

// pathArgument is the position of the path in the system calls that look one up. Where it is second,
// the first is the folder that it starts from.
var pathArgument = map[string]int{
	"open": 0, "creat": 0, "stat": 0, "lstat": 0, "access": 0, "unlink": 0, "rename": 0, "mkdir": 0, "chdir": 0, "statfs": 0, "truncate": 0,
	"openat": 1, "openat2": 1, "newfstatat": 1, "statx": 1, "faccessat": 1, "faccessat2": 1, "unlinkat": 1, "renameat": 1, "renameat2": 1, "mkdirat": 1,
}

// OnFile reports whether a thread is blocked on a file, and not on a device, socket or set of descriptors.
func OnFile(t *inspect.Thread) bool {
	if t.Syscall == nil {
		return false
	}
	if _, byPath := pathArgument[t.Syscall.Name]; byPath {
		return true
	}
	fds, name := t.Syscall.Descriptors, t.Syscall.Name
	return len(fds) == 1 && strings.HasPrefix(fds[0].Target, "/") && !strings.Contains(name, "poll") && !strings.Contains(name, "select") &&
		(!strings.HasPrefix(fds[0].Target, "/dev/") || strings.HasPrefix(fds[0].Target, "/dev/shm/"))
}

// Files names the files that threads are blocked on. It never touches their filesystems, which may
// be what hangs.
func Files(pid int, threads []inspect.Thread) []inspect.BlockedFile {
	mounts, _ := procfs.GetProcMounts(pid)
	var files []inspect.BlockedFile
	for i := range threads {
		t := &threads[i]
		if !OnFile(t) {
			continue
		}
		id, file := task.ID{PID: pid, TID: t.TID}, inspect.BlockedFile{TID: t.TID}
		var mount int
		if position, byPath := pathArgument[t.Syscall.Name]; byPath {
			file.Path = pathOf(id, position)
			mount = mountAbove(mounts, file.Path)
		} else {
			file.Path = t.Syscall.Descriptors[0].Target
			number := mountID(id, t.Syscall.Descriptors[0].FD)
			mount = slices.IndexFunc(mounts, func(m *procfs.MountInfo) bool { return m.MountID == number })
		}
		if mount >= 0 {
			file.Mount, file.Filesystem, file.Source = unescape(mounts[mount].MountPoint), mounts[mount].FSType, unescape(mounts[mount].Source)
		}
		if file.Path != "" {
			files = append(files, file)
		}
	}
	return files
}

func mountID(thread task.ID, fd int) int {
	info := thread.FDInfo(fd)
	return task.Status(info).Number("mnt_id")
}

func pathOf(thread task.ID, position int) string {
	rest, err := thread.Rest()
	if err != nil {
		return ""
	}
	text := make([]byte, unix.PathMax)
	n, _ := thread.ReadMemory(rest.Args[position], text)
	name := unix.ByteSliceToString(text[:n])
	if n == 0 || path.IsAbs(name) {
		return name
	}
	start := "cwd"
	if fd := int(int32(rest.Args[0])); position == 1 && fd != unix.AT_FDCWD {
		start = "fd/" + strconv.Itoa(fd)
	}
	from, _ := os.Readlink(thread.Path(start))
	return path.Join(from, name)
}

// mountAbove goes by the path's text, since following its links would touch the filesystem.
func mountAbove(mounts []*procfs.MountInfo, file string) int {
	best := -1
	for i, m := range mounts {
		holds := strings.HasPrefix(file+"/", strings.TrimSuffix(unescape(m.MountPoint), "/")+"/")
		if holds && (best < 0 || len(m.MountPoint) >= len(mounts[best].MountPoint)) {
			best = i
		}
	}
	return best
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
