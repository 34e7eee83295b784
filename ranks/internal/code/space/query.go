package space

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/proc/task"
)

// procmapQuery is the argument of the ioctl PROCMAP_QUERY, which Linux has from 6.11.
type procmapQuery struct {
	size, flags, address                       uint64
	start, end, access, pageSize, offset, node uint64
	major, minor, nameSize, idSize             uint32
	name                                       *byte
	id                                         uint64
}

// queryMaps asks for the executable mappings alone, which spares the kernel writing out all the others.
func queryMaps(thread task.ID) (mappings []mapping, err error) {
	const request, executable, orNext = 0xc0686611, 0x04, 0x10
	fd, err := unix.Open(thread.Path("maps"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	name, device, latest := make([]byte, unix.PathMax), "", [2]uint32{}
	mappings = make([]mapping, 0, 96)
	for address := uint64(0); ; {
		q := procmapQuery{size: uint64(unsafe.Sizeof(procmapQuery{})), flags: executable | orNext, address: address, name: &name[0], nameSize: uint32(len(name))}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&q))); errors.Is(errno, unix.ENOENT) {
			return mappings, nil
		} else if errno != 0 {
			return nil, errno
		}
		path := strings.TrimSuffix(string(name[:max(q.nameSize, 1)-1]), " (deleted)")
		if numbers := [2]uint32{q.major, q.minor}; device == "" || numbers != latest {
			device, latest = fmt.Sprintf("%02x:%02x", q.major, q.minor), numbers
		}
		mappings, address = append(mappings, mapping{fileKey{device, q.node, path}, q.start, q.end, q.offset, 0}), q.end
	}
}
