// Package syscalls says what a blocked system call waits for, and for how long.
package syscalls

import (
	"cmp"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/cpu"
	"mpistuck/ranks/internal/proc/task"
)

// Call is a system call that a thread is blocked in.
type Call struct {
	Thread task.ID
	Name   string
	Args   [6]uint64
	Memory cpu.Memory // nil if it cannot be read
}

// Identify names the call that a thread rests in. Once a timed wait has been interrupted, the kernel
// shows only restart_syscall. The arguments are still the first call's, and the hints, which are
// names of functions that the thread is in, tell which call that was.
func Identify(thread task.ID, rest task.Rest, memory cpu.Memory, hints ...string) Call {
	name := cmp.Or(names[rest.Syscall], archNames[rest.Syscall], "syscall "+strconv.Itoa(rest.Syscall))
	if name == "restart_syscall" {
		const lowestPointer = 4096
		switch hint := strings.Join(hints, " "); {
		case strings.Contains(hint, "poll"):
			name = "poll"
		case strings.Contains(hint, "futex"):
			name = "futex"
		case strings.Contains(hint, "nanosleep") && rest.Args[0] < lowestPointer:
			name = "clock_nanosleep"
		case strings.Contains(hint, "nanosleep"):
			name = "nanosleep"
		}
	}
	return Call{thread, name, rest.Args, memory}
}

// Outline is the name and the time limit. With no Memory it reads nothing, and so never blocks.
func (c Call) Outline() *inspect.Syscall {
	s := &inspect.Syscall{Name: c.Name}
	s.Timeout, s.Forever = c.limit()
	return s
}

// Describe adds the descriptors and the lock to the outline. peers are the threads of the process.
func (c Call) Describe(peers []task.ID) *inspect.Syscall {
	s := c.Outline()
	fds := c.descriptors()
	s.Omitted = max(0, len(fds)-maxDescriptors)
	for _, fd := range fds[:len(fds)-s.Omitted] {
		s.Descriptors = append(s.Descriptors, inspect.Descriptor{FD: fd, Target: c.target(fd)})
	}
	if (c.Name == "read" || c.Name == "readv" || c.Name == "write" || c.Name == "writev") && len(s.Descriptors) == 1 {
		s.Forever = hasNoTimeout(s.Descriptors[0].Target)
	}
	switch c.Name {
	case "futex":
		s.Lock = c.lock(peers)
	case "flock", "fcntl":
		s.Lock = c.fileLock()
	}
	return s
}

// hasNoTimeout is false for sockets and terminals, whose limit is a setting that cannot be seen.
func hasNoTimeout(target string) bool {
	return strings.HasPrefix(target, "pipe:") || strings.HasPrefix(target, "anon_inode:") || strings.HasPrefix(target, "/dev/infiniband/")
}

func (c Call) limit() (timeout *time.Duration, forever bool) {
	switch c.Name {
	case "poll":
		return milliseconds(c.Args[2])
	case "epoll_wait", "epoll_pwait":
		return milliseconds(c.Args[3])
	case "nanosleep":
		return c.interval(0, time.Nanosecond)
	case "ppoll", "rt_sigtimedwait":
		return c.interval(2, time.Nanosecond)
	case "epoll_pwait2", "semtimedop":
		return c.interval(3, time.Nanosecond)
	case "pselect6", "io_getevents":
		return c.interval(4, time.Nanosecond)
	case "select":
		return c.interval(4, time.Microsecond)
	case "clock_nanosleep":
		if absolute := c.Args[1]&1 != 0; !absolute {
			return c.interval(2, time.Nanosecond)
		}
	case "futex":
		// The other operations take a moment and not a length of time.
		if c.futexOperation() == futexWait || c.Args[3] == 0 {
			return c.interval(3, time.Nanosecond)
		}
	case "pause", "rt_sigsuspend", "wait4", "waitid", "flock", "semop", "msgrcv", "msgsnd", "vfork":
		return nil, true
	}
	return nil, false
}

func milliseconds(arg uint64) (*time.Duration, bool) {
	if int32(arg) < 0 {
		return nil, true
	}
	return new(time.Duration(int32(arg)) * time.Millisecond), false
}

// interval reads the timespec or timeval that an argument points to.
func (c Call) interval(arg int, fraction time.Duration) (*time.Duration, bool) {
	if c.Args[arg] == 0 {
		return nil, true
	}
	data := c.read(c.Args[arg], 16)
	if data == nil {
		return nil, false
	}
	seconds, parts := binary.LittleEndian.Uint64(data), binary.LittleEndian.Uint32(data[8:])
	const centuries = math.MaxInt64 / uint64(time.Second) / 2
	if seconds > centuries {
		return nil, true
	}
	return new(time.Duration(seconds)*time.Second + time.Duration(parts)*fraction), false
}

func (c Call) read(address, size uint64) []byte {
	data := make([]byte, size)
	if c.Memory == nil || !c.Memory.Read(address, data) {
		return nil
	}
	return data
}
