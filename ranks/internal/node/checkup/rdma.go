package checkup

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/verbs"
)

func devices(ctx context.Context) []Result {
	files, _ := filepath.Glob("/dev/infiniband/uverbs*")
	usable := slices.ContainsFunc(files, func(file string) bool { return unix.Access(file, unix.R_OK|unix.W_OK) == nil })
	return judgePorts(verbs.NewReader().BeginRound(ctx), usable)
}

func judgePorts(ports []inspect.Port, usable bool) []Result {
	if len(ports) == 0 {
		return one(Absent, "this machine has no RDMA device", "run mpistuck doctor on a compute node")
	}
	var results []Result
	for _, p := range ports {
		r := Result{OK, fmt.Sprintf("%s port %d (%s) is %s", p.Device, p.Number, p.LinkLayer, p.State), ""}
		if p.State != "ACTIVE" {
			r.Status, r.Fix = Limited, "if jobs should use it, check its cable, its network interface and the subnet manager"
		}
		results = append(results, r)
	}
	if !usable {
		results = append(results, Result{Limited, "no /dev/infiniband/uverbs device can be opened", "have root load ib_uverbs, and let users read and write those files"})
	}
	return results
}

func memlock(context.Context) []Result {
	if found, _ := filepath.Glob("/sys/class/infiniband/*"); len(found) == 0 {
		return nil
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return one(Limited, "the limit cannot be read: "+err.Error(), `see "ulimit -l"`)
	}
	return []Result{judgeMemlock(limit)}
}

func judgeMemlock(limit unix.Rlimit) Result {
	if limit.Cur == unix.RLIM_INFINITY {
		return Result{OK, "locked memory is unlimited", ""}
	}
	found := fmt.Sprintf("locked memory is limited to %d KiB, which bounds what a rank can register for RDMA", limit.Cur>>10)
	if limit.Max > limit.Cur {
		return Result{Limited, found, `run "ulimit -l hard" before the job`}
	}
	return Result{Limited, found, "have root set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for slurmd"}
}

// transports finds the adapters whose usual software keeps queues that cannot be seen. class is /sys/class.
func transports(class fs.FS) []Result {
	has := func(pattern string) bool {
		found, _ := fs.Glob(class, pattern)
		return len(found) > 0
	}
	var results []Result
	const mpiStillWorks = "nothing is needed for the diagnosis of MPI calls; to see the queues, select "
	if has("infiniband/hfi1*") || has("infiniband/qib*") {
		results = append(results, Result{Limited, "PSM and OPX bypass verbs on Omni-Path and TrueScale adapters", mpiStillWorks + "FI_PROVIDER=verbs"})
	}
	if has("cxi/cxi*") {
		results = append(results, Result{Limited, "Slingshot's cxi provider does not use verbs, so its queues cannot be seen", "nothing is needed for the diagnosis of MPI calls"})
	}
	if results == nil {
		return one(OK, "no adapter here is known to hide its queues", "")
	}
	return results
}
