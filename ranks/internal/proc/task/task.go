// Package task reads what the kernel tells of one thread. None of its /proc files needs the
// address-space lock, so they answer while a rank's maps and memory do not.
package task

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
)

// ID names a thread of a process.
type ID struct{ PID, TID int }

// Path is the path of one of the thread's files.
func (id ID) Path(file string) string {
	return "/proc/" + strconv.Itoa(id.PID) + "/task/" + strconv.Itoa(id.TID) + "/" + file
}

// List returns the threads of a process, the main one first.
func List(pid int) ([]ID, error) {
	dir, err := os.Open("/proc/" + strconv.Itoa(pid) + "/task")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	ids := []ID{{pid, pid}}
	for _, name := range names {
		if tid, err := strconv.Atoi(name); err == nil && tid != pid {
			ids = append(ids, ID{pid, tid})
		}
	}
	slices.SortFunc(ids[1:], func(a, b ID) int { return a.TID - b.TID })
	return slices.Compact(ids), nil
}

// IsGone reports whether an error means that the thread has ended.
func IsGone(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) }

// ReadFile appends a /proc file to buf. A dump reads a thousand of them, and os.ReadFile would
// double the system calls.
func ReadFile(path string, buf []byte) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	for {
		buf = slices.Grow(buf, 256)
		n, err := unix.Read(fd, buf[len(buf):cap(buf)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &os.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return buf, nil
		default:
			buf = buf[:len(buf)+n]
		}
	}
}

// FDInfo is what the kernel tells of an open descriptor. It is empty if that cannot be read.
func (id ID) FDInfo(fd int) []byte {
	info, _ := ReadFile(id.Path("fdinfo/"+strconv.Itoa(fd)), nil)
	return info
}

func (id ID) read(file string) (string, error) {
	var buf [1024]byte
	text, err := ReadFile(id.Path(file), buf[:0])
	return string(bytes.TrimSuffix(text, []byte("\n"))), err
}

// Stat is the part of a thread's stat file that we use.
type Stat struct {
	Name       string
	State      inspect.State
	Faults     uint64
	CPU        time.Duration // in steps of a clock tick
	User       time.Duration // the part of it outside the kernel
	Started    uint64
	Size       uint64 // of the address space
	StackStart uint64
}

// tick is USER_HZ, which is fixed on both architectures.
const tick = 10 * time.Millisecond

// Stat reads the thread's state and counters.
func (id ID) Stat() (Stat, error) {
	text, err := id.read("stat")
	if err != nil {
		return Stat{}, err
	}
	return parseStat(text)
}

func parseStat(text string) (Stat, error) {
	// The name may hold spaces and parentheses of its own.
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[end+1:])
	if open < 0 || end < open || len(fields) < 26 {
		return Stat{}, fmt.Errorf("unexpected stat line %q", text)
	}
	field := func(numberInManual int) uint64 {
		n, _ := strconv.ParseUint(fields[numberInManual-3], 10, 64)
		return n
	}
	return Stat{
		Name:       strings.Clone(text[open+1 : end]),
		State:      inspect.State(strings.Clone(fields[0])),
		Faults:     field(10) + field(12),
		CPU:        time.Duration(field(14)+field(15)) * tick,
		User:       time.Duration(field(14)) * tick,
		Started:    field(22),
		Size:       field(23),
		StackStart: field(28),
	}, nil
}

// Usage returns the thread's CPU time and how often it was given a CPU. Where the kernel keeps no
// scheduler statistics, the time is the coarse one that the caller passes.
func (id ID) Usage(coarse time.Duration) (cpu time.Duration, switches uint64) {
	text, _ := id.read("schedstat")
	if fields := strings.Fields(text); len(fields) == 3 && fields[2] != "0" {
		nanoseconds, _ := strconv.ParseInt(fields[0], 10, 64)
		switches, _ = strconv.ParseUint(fields[2], 10, 64)
		return time.Duration(nanoseconds), switches
	}
	status, _ := id.Status()
	return coarse, uint64(status.Number("voluntary_ctxt_switches") + status.Number("nonvoluntary_ctxt_switches"))
}

// Wchan is the kernel function in which the thread sleeps, or "".
func (id ID) Wchan() string {
	if name, _ := id.read("wchan"); name != "0" {
		return name
	}
	return ""
}

// KernelStack returns the names of the thread's kernel frames, which only root may read.
func (id ID) KernelStack() ([]string, error) {
	text, err := id.read("stack")
	var names []string
	for line := range strings.Lines(text) {
		if _, frame, ok := strings.Cut(line, "] "); ok {
			name, _, _ := strings.Cut(frame, "+")
			names = append(names, strings.TrimSpace(name))
		}
	}
	return names, err
}

// Status is the text of a thread's status file.
type Status string

// Status reads the thread's status file.
func (id ID) Status() (Status, error) {
	text, err := id.read("status")
	return Status(text), err
}

// Field returns the words of one line, other than the first line.
func (s Status) Field(name string) []string {
	_, rest, _ := strings.Cut(string(s), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// Number returns the last number of a line, or 0. For NSpid that is the id which the thread itself sees.
func (s Status) Number(name string) int {
	words := s.Field(name)
	if len(words) == 0 {
		return 0
	}
	n, _ := strconv.Atoi(words[len(words)-1])
	return n
}

// ReadMemory copies as much of buf as is mapped from address on. Unlike the rest of this package,
// it blocks for as long as the address space is locked.
func (id ID) ReadMemory(address uint64, buf []byte) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	local := []unix.Iovec{{Base: &buf[0], Len: uint64(len(buf))}}
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(buf)}}
	n, err := unix.ProcessVMReadv(id.TID, local, remote, 0)
	return max(n, 0), err
}
