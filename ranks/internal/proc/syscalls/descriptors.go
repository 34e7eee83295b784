package syscalls

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strconv"

	"mpistuck/inspect"
)

const (
	maxDescriptors = 1024    // that are listed with their targets
	maxSetSize     = 1 << 20 // the kernel's usual ceiling on open files
)

// IsPoll reports whether the call waits on a set of descriptors, and returns 0 when its time is up.
func (c Call) IsPoll() bool {
	return (&inspect.Syscall{Name: c.Name}).IsPoll()
}

// Sets returns the addresses and the size of the bit sets that a select was given.
func (c Call) Sets() (addresses []uint64, size uint64) {
	size = (min(uint64(uint32(c.Args[0])), maxSetSize) + 7) / 8
	if c.Name != "select" && c.Name != "pselect6" || size == 0 {
		return nil, 0
	}
	return slices.DeleteFunc(slices.Clone(c.Args[1:4]), func(address uint64) bool { return address == 0 }), size
}

func (c Call) descriptors() []int {
	switch c.Name {
	case "poll", "ppoll":
		return c.polled()
	case "select", "pselect6":
		return c.selected()
	case "epoll_wait", "epoll_pwait", "epoll_pwait2":
		return c.watched()
	case "read", "write", "readv", "writev", "pread64", "pwrite64", "preadv", "pwritev", "preadv2", "pwritev2",
		"recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg", "accept", "accept4", "connect",
		"ioctl", "fcntl", "flock", "fsync", "fdatasync", "ftruncate", "fallocate", "getdents64", "sendfile",
		"splice", "io_uring_enter":
		return []int{int(int32(c.Args[0]))}
	}
	return nil
}

func (c Call) polled() (fds []int) {
	const entrySize = 8
	for entry := range slices.Chunk(c.read(c.Args[0], min(uint64(uint32(c.Args[1])), maxSetSize)*entrySize), entrySize) {
		if fd := int32(binary.LittleEndian.Uint32(entry)); fd >= 0 {
			fds = append(fds, int(fd))
		}
	}
	return fds
}

func (c Call) selected() (fds []int) {
	addresses, size := c.Sets()
	for _, address := range addresses {
		set := c.read(address, size)
		for fd := range min(len(set)*8, int(uint32(c.Args[0]))) {
			if set[fd/8]&(1<<(fd%8)) != 0 {
				fds = append(fds, fd)
			}
		}
	}
	slices.Sort(fds)
	return slices.Compact(fds)
}

// watched lists the members of an epoll set.
func (c Call) watched() (fds []int) {
	info := c.Thread.FDInfo(int(int32(c.Args[0])))
	for line := range bytes.Lines(info) {
		if fields := bytes.Fields(line); len(fields) > 1 && string(fields[0]) == "tfd:" {
			if fd, err := strconv.Atoi(string(fields[1])); err == nil {
				fds = append(fds, fd)
			}
		}
	}
	slices.Sort(fds)
	return fds
}

func (c Call) target(fd int) string {
	target, _ := os.Readlink(c.Thread.Path("fd/" + strconv.Itoa(fd)))
	return target
}
