package discover

import (
	"cmp"
	"context"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// memoryDeadline bounds the reads that need a process's address-space lock, which a thread in
// uninterruptible sleep may hold for ever. Without such a thread the machine is merely slow, and the
// reads get longer.
const (
	memoryDeadline = 700 * time.Millisecond
	slowDeadline   = 10 * time.Second
)

// Process is what discovery knows of one process.
type Process struct {
	PID, Parent int
	UID         int
	Name        string
	Started     uint64
	Zombie      bool
	CPU         uint // in clock ticks
	forked      bool // it has run no program of its own since
	memory
}

// memory is what takes the address-space lock to read.
type memory struct {
	// Opaque is set if it did not answer in time.
	Opaque bool
	// Env holds the variables that launchers set, and no others.
	Env       map[string]string
	UsesMPI   bool
	UsesVerbs bool
	usesTorch bool
	// Args is the command line of a launcher, of its daemon or of ssh, and of no other program.
	Args []string
	// longName is the executable's name, where Name is only its beginning.
	longName string
}

// Program is the process's name, without the kernel's limit of 15 bytes.
func (p *Process) Program() string { return cmp.Or(p.longName, p.Name) }

// Table is the processes of this machine by pid.
type Table map[int]*Process

// Scan lists all processes, and looks inside those for which wanted holds.
func Scan(ctx context.Context, wanted func(Table, *Process) bool) (Table, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	table := Table{}
	for _, proc := range all {
		if p := readProcess(proc); p != nil {
			table[p.PID] = p
		}
	}
	ctx, cancel := context.WithTimeout(ctx, slowDeadline+time.Duration(len(table))*2*time.Millisecond)
	defer cancel()
	var group sync.WaitGroup
	var programs programs
	for _, p := range table {
		if p.Zombie || !wanted(table, p) {
			continue
		}
		group.Go(func() { p.lookInside(ctx, &programs) })
	}
	group.Wait()
	table.reuniteOrphans()
	return table, nil
}

// blockedReads has a channel for each pid whose read was given up on, which is closed once that has
// returned. Each such read keeps a thread, so no second is begun.
var blockedReads sync.Map

func (p *Process) lookInside(ctx context.Context, known *programs) {
	if earlier, is := blockedReads.Load(p.PID); is {
		select {
		case <-earlier.(chan struct{}):
			blockedReads.Delete(p.PID)
		default:
			p.Opaque = true
			return
		}
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go giveUpIfBlocked(ctx, p.PID, giveUp)
	var inside memory
	returned := make(chan struct{})
	go func() {
		inside = readMemory(p.PID, p.Name, known)
		close(returned)
	}()
	select {
	case <-returned:
		p.memory = inside
	case <-ctx.Done():
		p.Opaque = true
		blockedReads.Store(p.PID, returned)
	}
}

func giveUpIfBlocked(ctx context.Context, pid int, giveUp func()) {
	blocked := func(thread procfs.Proc) bool {
		stat, err := thread.Stat()
		return err == nil && stat.State == "D"
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(memoryDeadline):
			if threads, _ := procfs.AllThreads(pid); slices.ContainsFunc(threads, blocked) {
				giveUp()
			}
		}
	}
}

func readProcess(proc procfs.Proc) *Process {
	const forkedOnly, kernelThread = 0x40, 0x00200000
	stat, err := proc.Stat()
	if err != nil || stat.Flags&kernelThread != 0 {
		return nil
	}
	folder, err := os.Stat("/proc/" + strconv.Itoa(proc.PID))
	if err != nil {
		return nil
	}
	return &Process{
		PID: proc.PID, Parent: stat.PPID, UID: int(folder.Sys().(*syscall.Stat_t).Uid), Name: stat.Comm,
		Started: stat.Starttime, Zombie: stat.State == "Z" && stat.NumThreads <= 1, CPU: stat.UTime + stat.STime,
		forked: stat.Flags&forkedOnly != 0,
	}
}

func readMemory(pid int, name string, known *programs) memory {
	folder := "/proc/" + strconv.Itoa(pid)
	environ, _ := os.ReadFile(folder + "/environ")
	m := memory{Env: launcherVariables(environ)}
	if IsLauncher(name) || isRemoteShell(name) {
		line, _ := os.ReadFile(folder + "/cmdline")
		m.Args = strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	}
	file, _ := os.Readlink(folder + "/exe")
	if len(name) == 15 && strings.HasPrefix(path.Base(file), name) {
		m.longName = strings.TrimSuffix(path.Base(file), " (deleted)")
	}
	if _, numbered := number(m.Env, rankVariables...); numbered && known.needsMPI(file, folder+"/exe") {
		m.UsesMPI = true
		return m
	}
	m.scanMaps(pid)
	m.UsesVerbs = m.UsesVerbs && !m.UsesMPI && hasVerbsDevice(folder)
	return m
}

// Lineage returns a process and its ancestors, nearest first.
func (t Table) Lineage(pid int) []*Process {
	var line []*Process
	for p := t[pid]; p != nil && len(line) <= len(t); p = t[p.Parent] {
		line = append(line, p)
	}
	return line
}

// Descends reports whether a process is the ancestor, or lies beneath it.
func (t Table) Descends(pid, ancestor int) bool {
	for _, p := range t.Lineage(pid) {
		if p.PID == ancestor {
			return true
		}
	}
	return false
}
