package resources

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/task"
)

const (
	mostOthers = 8
	// mostPolled is how many descriptors a poll may have, and still be a wait on one of them and no event loop.
	mostPolled                     = 3
	readable, writable os.FileMode = 0o400, 0o200
)

var (
	writes   = regexp.MustCompile(`^(write|send|connect)`)
	transfer = regexp.MustCompile(`^(read|write|recv|send|connect|accept|p?poll|p?select)`)
	onFIFO   = regexp.MustCompile(`pipe_|fifo_|wait_for_partner`)
)

// Link says what a sleeping thread waits on outside its process, or returns nil.
func (h *Holders) Link(pid int, t *inspect.Thread) *inspect.Link {
	id := task.ID{PID: pid, TID: t.TID}
	switch call := t.Syscall; {
	case call == nil:
	case call.Name == "wait4" || call.Name == "waitid" || call.Name == "vfork" || strings.HasPrefix(call.Name, "clone"):
		link := ToChildren(pid, t.TID)
		if rest, err := id.Rest(); err == nil {
			if named := int(int32(rest.Args[map[bool]int{true: 1}[call.Name == "waitid"]])); slices.Contains(link.PIDs, named) {
				link.PIDs = []int{named}
			}
		}
		return link
	case strings.HasPrefix(call.Name, "open") && onFIFO.MatchString(t.Wchan):
		return &inspect.Link{TID: t.TID, Kind: inspect.ToPipe, FD: -1, Target: pathOf(id, pathArgument[call.Name])}
	case transfer.MatchString(call.Name) && len(call.Descriptors) <= mostPolled:
		for _, d := range call.Descriptors {
			if link := h.Through(pid, d, writes.MatchString(call.Name), onFIFO.MatchString(t.Wchan)); link != nil {
				link.TID = t.TID
				return link
			}
		}
	}
	return nil
}

// ToChildren is a thread's wait for any of its process's children.
func ToChildren(pid, tid int) *inspect.Link {
	link := &inspect.Link{TID: tid, Kind: inspect.ToChild, FD: -1}
	threads, _ := task.List(pid)
	for _, id := range threads {
		children, _ := task.ReadFile(id.Path("children"), nil)
		for word := range bytes.FieldsSeq(children) {
			if child, _ := strconv.Atoi(string(word)); len(link.PIDs) < 8*mostOthers {
				link.PIDs = append(link.PIDs, child)
			}
		}
	}
	return link
}

// Descriptor returns one of a process's.
func Descriptor(pid, fd int) inspect.Descriptor {
	target, _ := os.Readlink(fmt.Sprintf("%s/fd/%d", folder(pid), fd))
	return inspect.Descriptor{FD: fd, Target: target}
}

// Through follows a descriptor to its other end. It returns nil for a file, whose path is not looked at
// since its filesystem may be what hangs.
func (h *Holders) Through(pid int, d inspect.Descriptor, writing, isFIFO bool) *inspect.Link {
	link := &inspect.Link{FD: d.FD, Writes: writing, Target: d.Target}
	if own, err := os.Lstat(fmt.Sprintf("%s/fd/%d", folder(pid), d.FD)); err == nil && own.Mode()&readable == 0 {
		link.Writes = true
	}
	other, access := d.Target, map[bool]os.FileMode{true: readable, false: writable}[link.Writes]
	switch inode, isSocket := strings.CutPrefix(d.Target, "socket:["); {
	case isSocket:
		link.Kind, other = inspect.ToSocket, ""
		number, _ := strconv.ParseUint(strings.TrimSuffix(inode, "]"), 10, 64)
		table, _ := TCPTable(pid)
		if own, isTCP := table[number]; isTCP {
			own.FD, link.Socket = d.FD, &own
			for inode, s := range table {
				if s.Local == own.Remote && s.Remote == own.Local {
					other = fmt.Sprintf("socket:[%d]", inode)
				}
			}
		}
	case strings.HasPrefix(d.Target, "pipe:") || isFIFO:
		link.Kind = inspect.ToPipe
	case strings.HasPrefix(d.Target, "/dev/pts/") || strings.HasPrefix(d.Target, "/dev/tty"):
		link.Kind, other = inspect.ToTerminal, d.Target+master
	default:
		return nil
	}
	for i := 0; other != "" && i < len(h.of(other)) && len(link.PIDs) < mostOthers; i++ {
		if e := h.of(other)[i]; e.access&access != 0 && !slices.Contains(link.PIDs, e.pid) {
			link.PIDs = append(link.PIDs, e.pid)
		}
	}
	slices.Sort(link.PIDs)
	return link
}

var gpuDevice = regexp.MustCompile(`^/dev/(nvidia\d+|dri/renderD\d+)$`)

// GPUs lists those that a process has open.
func GPUs(pid int) (devices []string) {
	descriptors, _ := os.ReadDir(folder(pid) + "/fd")
	for _, entry := range descriptors {
		if target, _ := os.Readlink(folder(pid) + "/fd/" + entry.Name()); gpuDevice.MatchString(target) {
			devices = append(devices, target)
		}
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

// Command is the start of a process's command line.
func Command(pid int) string {
	const most = 80
	line, _ := os.ReadFile(folder(pid) + "/cmdline")
	words := strings.Split(strings.TrimRight(string(line), "\x00"), "\x00")
	words[0] = words[0][strings.LastIndexByte(words[0], '/')+1:]
	if secret := slices.IndexFunc(words[1:], IsSecret); secret >= 0 {
		words = append(words[:1+secret], "...")
	}
	if text := []rune(strings.Join(words, " ")); len(text) > most {
		return string(text[:most]) + "..."
	}
	return strings.Join(words, " ")
}
