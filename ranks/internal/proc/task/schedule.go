package task

import (
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Delays is what has kept a thread from its work since it began.
type Delays struct {
	Queued      time.Duration // it could run, and had no CPU
	Throttled   time.Duration // its cgroup was over its quota
	MajorFaults uint64
}

// Delays gives zero for what the kernel does not count.
func (id ID) Delays() (d Delays) {
	text, _ := id.read("schedstat")
	if fields := strings.Fields(text); len(fields) == 3 {
		nanoseconds, _ := strconv.ParseInt(fields[1], 10, 64)
		d.Queued = time.Duration(nanoseconds)
	}
	const majorFaults = 9 // after the name
	text, _ = id.read("stat")
	if fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:]); len(fields) > majorFaults {
		d.MajorFaults, _ = strconv.ParseUint(fields[majorFaults], 10, 64)
	}
	text, _ = id.read("cgroup")
	for line := range strings.Lines(text) {
		if parts := strings.SplitN(strings.TrimSpace(line), ":", 3); len(parts) == 3 && (parts[1] == "" || strings.Contains(","+parts[1]+",", ",cpu,")) {
			// The quota may be that of any group above it.
			for group := path.Clean("/" + parts[2]); group != "/"; group = path.Dir(group) {
				d.Throttled = max(d.Throttled, throttled(path.Join("/sys/fs/cgroup", parts[1], group, "cpu.stat")))
			}
			d.Throttled = max(d.Throttled, throttled(path.Join("/sys/fs/cgroup", parts[1], "cpu.stat")))
		}
	}
	return d
}

func throttled(file string) time.Duration {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if unit := map[string]time.Duration{"throttled_usec": time.Microsecond, "throttled_time": time.Nanosecond}[name]; unit != 0 {
			count, _ := strconv.ParseInt(value, 10, 64)
			return time.Duration(count) * unit
		}
	}
	return 0
}

// OnlyCPU returns 1 + the CPU that a thread is bound to, or 0 if it may use several.
func (id ID) OnlyCPU() int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(id.TID, &set) != nil || set.Count() != 1 {
		return 0
	}
	cpu := 0
	for !set.IsSet(cpu) {
		cpu++
	}
	return cpu + 1
}

// Transferred counts the bytes that a thread has read and written.
func (id ID) Transferred() (total uint64) {
	text, _ := id.read("io")
	for line := range strings.Lines(text) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), ": "); name == "rchar" || name == "wchar" {
			count, _ := strconv.ParseUint(value, 10, 64)
			total += count
		}
	}
	return total
}
