package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/verbs"
	"mpistuck/internal/words"
)

const addressSpaceLock = "a lock that another thread holds in the kernel, most likely that of the address space"

// kernelWaits tells what a sleep is for from the beginnings of the kernel's function names. The
// more particular come first, since a wait for a file server also passes through the page cache.
var kernelWaits = []struct{ functions, what string }{
	{"percpu_rwsem_wait __sb_start_write sb_start_", "a frozen filesystem to be thawed, most likely"},
	{"rpc_wait nfs", "an NFS server"},
	{"ptlrpc_ ldlm_ cl_sync_io osc_ mdc_ ll_", "a Lustre server"},
	{"cxiWait gpfs_", "GPFS"},
	{"request_wait_answer fuse_", "a FUSE daemon"},
	{"handle_userfault", "a userfaultfd handler"},
	{"wait_for_vfork_done kernel_clone _do_fork", "the child that it started with vfork to exec or exit"},
	{"__refrigerator", "its cgroup to be thawed"},
	{"mlx5_cmd cmd_exec mlx4_cmd", "the RDMA adapter's firmware"},
	{"rwsem_down_", addressSpaceLock},
	{"io_schedule folio_wait wait_on_page balance_dirty_pages jbd2_ blk_ rq_qos_wait", "storage"},
}

func kernelWait(t *inspect.Thread) string {
	functions := append([]string{t.Wchan}, t.KernelStack...)
	for _, known := range kernelWaits {
		for prefix := range strings.FieldsSeq(known.functions) {
			if slices.ContainsFunc(functions, func(function string) bool { return strings.HasPrefix(function, prefix) }) {
				return known.what
			}
		}
	}
	// The kernel leaves its locking functions out of both, so a wait for that lock ends in its taker.
	if slices.Contains([]string{"vm_mmap_pgoff", "__vm_munmap", "do_mprotect_pkey", "__do_sys_brk", "__do_sys_mremap"}, t.Wchan) {
		return addressSpaceLock
	}
	return ""
}

// uninterruptibleSleeps finds a thread that stayed in state D through the window.
func uninterruptibleSleeps(a *analysis) {
	var faults []fault
	for r := range a.Seen() {
		if r.Stalled() {
			if t := deepestSleeper(r); t != nil {
				faults = append(faults, fault{
					rank: r, class: t.Wchan, site: a.sleepSite(r, t), doubt: "the kernel may end the sleep at any moment",
					describe: func(f *finding) { a.describeSleep(f, r, t) },
				})
			}
		}
	}
	a.reportFaults(inspect.UninterruptibleSleep, faults)
}

func registrationBy(r *waits.Rank, t *inspect.Thread) *inspect.Registration {
	if r.Verbs != nil {
		for i, call := range r.Verbs.Memory.InFlight {
			if call.Thread == t.TID && !call.Held {
				return &r.Verbs.Memory.InFlight[i]
			}
		}
	}
	return nil
}

// deepestSleeper prefers the thread that the others in state D only queue behind.
func deepestSleeper(r *waits.Rank) *inspect.Thread {
	var found *inspect.Thread
	for i := range r.Threads {
		t := &r.Threads[i]
		if t.State != inspect.Uninterruptible {
			continue
		}
		call := registrationBy(r, t)
		stays := t.Trend.InState > 0 || !r.Trend.Known && call != nil && r.Age(call.Since) >= waits.LongCall
		if stays && (found == nil || kernelWait(found) == addressSpaceLock) {
			found = t
		}
	}
	return found
}

func (a *analysis) sleepSite(r *waits.Rank, t *inspect.Thread) inspect.Frame {
	if call := registrationBy(r, t); call != nil && call.Site.Line > 0 && call.Site.Origin() == inspect.ProgramCode {
		return call.Site
	}
	return r.Where(t).Site
}

func (a *analysis) describeSleep(f *finding, r *waits.Rank, t *inspect.Thread) {
	rank, tid, call, what := r.Number, uint64(t.TID), registrationBy(r, t), kernelWait(t)
	in, duration := r.Where(t).Call, "at least "+words.Span(t.Trend.InState)
	if call != nil {
		in, duration = "ibv_reg_mr", duration+", in a call that began "+ago(r, call.Since)
	} else if in == "" && t.Syscall != nil {
		in = t.Syscall.Name
	}
	f.Summary = fmt.Sprintf("Rank %d is in uninterruptible sleep (state D) in %s%s.", rank, cmp.Or(in, "the kernel"), words.At(a.sleepSite(r, t)))
	if what != "" {
		f.Summary += " It waits for " + what + "."
	}
	f.show(rank, inspect.StackLayer, tid, "Thread %d has been in state D for %s. Its wchan is %s.", t.TID, duration, cmp.Or(t.Wchan, "unreadable"))
	if len(t.KernelStack) > 0 {
		f.show(rank, inspect.StackLayer, tid, "Kernel stack: %s.", innermostFirst(t.KernelStack))
	} else {
		f.say(`Root can read its kernel stack on %s with "cat /proc/%d/task/%d/stack".`, r.Host, r.PID, t.TID)
	}
	var frames []string
	for _, frame := range r.Stack(t).Frames {
		frames = append(frames, frame.Name())
	}
	if len(frames) > 0 {
		f.show(rank, inspect.StackLayer, tid, "User stack: %s.", innermostFirst(frames))
	}
	for _, other := range r.Threads {
		if other.TID != t.TID && other.State == inspect.Uninterruptible && kernelWait(&other) == addressSpaceLock {
			f.show(rank, inspect.StackLayer, uint64(other.TID), "Thread %d is in state D behind it, in %s, so gdb, ps and reads of /proc/%d/maps may block too.", other.TID, other.Wchan, r.PID)
			break
		}
	}
	if call != nil {
		f.show(rank, inspect.MemoryLayer, 0, "It is registering %s at %#x with %s.", words.Size(call.Length), call.Address, call.Device)
	}
	a.describeOutstanding(f, r)
	f.Advice = "No signal and no action of mpistuck can be relied on to end this sleep. The rank goes on when the kernel's wait is over: " +
		"have the node's administrator look at what the kernel stack names, and at the kernel's log."
}

func innermostFirst(functions []string) string {
	const most = 12
	var names []string
	for _, function := range functions[:min(len(functions), most)] {
		name, _, _ := strings.Cut(function, " ")
		names = append(names, name)
	}
	if len(functions) > most {
		names = append(names, fmt.Sprintf("%d more", len(functions)-most))
	}
	return strings.Join(names, " < ")
}

func (a *analysis) describeOutstanding(f *finding, r *waits.Rank) {
	ends := slices.DeleteFunc(verbs.Connected(r), func(e verbs.End) bool { return e.Sends.Signalled == 0 })
	for _, end := range ends[:min(len(ends), mostLines/2)] {
		var opcodes, parts []string
		counts := map[string]int{}
		for _, request := range end.Sends.Requests {
			if counts[request.Opcode]++; counts[request.Opcode] == 1 {
				opcodes = append(opcodes, request.Opcode)
			}
		}
		for _, opcode := range opcodes {
			parts = append(parts, words.Plural(counts[opcode], opcode))
		}
		if more := end.Sends.Outstanding - len(end.Sends.Requests); more > 0 {
			parts = append(parts, words.Plural(more, "more request"))
		}
		to := ""
		if peer, found := a.PeerOf(end); found {
			to = fmt.Sprintf(", to rank %d,", peer.Rank.Number)
		}
		f.show(end.Rank.Number, inspect.RDMALayer, end.ID, "%s%s has %s outstanding.", end.Name(), to, strings.Join(parts, " and "))
	}
}
