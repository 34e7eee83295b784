package kernel

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
)

func readText(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

// statusField returns the first word after a name in /proc/PID/status, as a number.
func statusField(status, name string, base int) uint64 {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	for word := range strings.FieldsSeq(rest) {
		value, _ := strconv.ParseUint(word, base, 64)
		return value
	}
	return 0
}

// capable reports whether a process has a capability outside any user namespace, where alone the
// ones that bear on limits count.
func capable(process, status string, capability int) bool {
	if statusField(status, "CapEff", 16)>>capability&1 == 0 {
		return false
	}
	users := strings.Fields(readText(process + "/uid_map"))
	return len(users) == 0 || slices.Equal(users, []string{"0", "0", "4294967295"})
}

func signedLimit(limit uint64) int64 {
	if limit > math.MaxInt64 {
		return inspect.Unlimited
	}
	return int64(limit)
}

// ReadLimits returns what bounds a process's registrations. It reads nothing that needs the
// process's address-space lock.
func ReadLimits(pid int) (*inspect.Limits, error) {
	process := "/proc/" + strconv.Itoa(pid)
	var memlock unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &memlock); err != nil {
		return nil, fmt.Errorf("its memlock limit: %w", err)
	}
	status := readText(process + "/status")
	limits := &inspect.Limits{
		Pinned:      statusField(status, "VmPin", 10) << 10,
		MemlockSoft: signedLimit(memlock.Cur), MemlockHard: signedLimit(memlock.Max),
		MemlockExempt: capable(process, status, unix.CAP_IPC_LOCK),
		Cgroups:       readBudgets("/sys/fs/cgroup", readText(process+"/cgroup")),
	}
	limits.CanRaiseMemlock = limits.MemlockSoft != inspect.Unlimited &&
		(memlock.Cur < memlock.Max || capable("/proc/self", readText("/proc/self/status"), unix.CAP_SYS_RESOURCE))
	return limits, nil
}

// RaiseMemlock lifts a process's memlock limit as far as the caller may, and returns the new one.
func RaiseMemlock(pid int) (int64, error) {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &limit, nil)
	if errors.Is(err, unix.EPERM) {
		if err = unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &limit); err == nil {
			limit.Cur = limit.Max
			err = unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &limit, nil)
		}
	}
	return signedLimit(limit.Cur), err
}

// rdmaCgroup returns the top of the hierarchy that has the RDMA controller, and the process's place.
func rdmaCgroup(mount, membership string) (top, place string) {
	for line := range strings.Lines(membership) {
		switch fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case len(fields) < 3 || slices.Contains(strings.Split(fields[2], "/"), ".."): // outside our namespace
		case slices.Contains(strings.Split(fields[1], ","), "rdma"):
			return filepath.Join(mount, "rdma"), filepath.Clean("/" + fields[2])
		case fields[1] == "":
			top, place = mount, filepath.Clean("/"+fields[2])
		}
	}
	return top, place
}

func readBudgets(mount, membership string) []inspect.CgroupBudget {
	var budgets []inspect.CgroupBudget
	top, place := rdmaCgroup(mount, membership)
	for ; top != ""; place = filepath.Dir(place) {
		folder := filepath.Join(top, place)
		for _, budget := range parseBudgets(readText(folder+"/rdma.max"), readText(folder+"/rdma.current")) {
			budget.Path, budget.Writable = folder, unix.Access(folder+"/rdma.max", unix.W_OK) == nil
			budgets = append(budgets, budget)
		}
		if place == "/" {
			break
		}
	}
	return budgets
}

// parseBudgets reads lines such as "rxe0 hca_handle=max hca_object=40".
func parseBudgets(limits, uses string) []inspect.CgroupBudget {
	var budgets []inspect.CgroupBudget
	for line := range strings.Lines(limits) {
		device, _, _ := strings.Cut(line, " ")
		budget := inspect.CgroupBudget{Device: device, MaxHandles: amount(line, "hca_handle"), MaxObjects: amount(line, "hca_object")}
		if budget.MaxHandles == inspect.Unlimited && budget.MaxObjects == inspect.Unlimited {
			continue
		}
		_, use, _ := strings.Cut("\n"+uses, "\n"+device+" ")
		budget.Handles, budget.Objects = max(0, amount(use, "hca_handle")), max(0, amount(use, "hca_object"))
		budgets = append(budgets, budget)
	}
	return budgets
}

func amount(text, name string) int64 {
	for field := range strings.FieldsSeq(text) {
		if value, found := strings.CutPrefix(field, name+"="); found {
			if number, err := strconv.ParseUint(value, 10, 63); err == nil {
				return int64(number)
			}
			break
		}
	}
	return inspect.Unlimited
}

// LiftBudget takes away a cgroup's limit on a device's objects.
func LiftBudget(budget inspect.CgroupBudget) error {
	file, err := os.OpenFile(filepath.Join(budget.Path, "rdma.max"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(budget.Device + " hca_object=max\n")
	return errors.Join(err, file.Close())
}
