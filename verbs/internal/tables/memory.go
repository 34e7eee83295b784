package tables

import (
	"cmp"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/words"
)

func (r *reader) readMemory(calls []blockingCall) {
	memory := &r.rank.Memory
	memory.Failures, memory.LastSuccess = r.summary.failedAttempts, inspect.Stamp(r.summary.lastRegistered)
	for _, record := range live[mrRecord](r, unsafe.Offsetof(layout.mrs), kindMR, maxMrs) {
		mr := inspect.MR{
			ID: uint64(record.object.id), Device: r.device(record.object.device), Address: record.address,
			Length: record.length, Access: words.Access(record.access), LKey: record.lkey, RKey: record.rkey,
			Use: inspect.MRIdle, Site: r.site(record.object.site), Created: inspect.Stamp(record.object.created),
		}
		if r.keysInUse[memoryKey{record.object.device, record.lkey}] {
			mr.Use = inspect.MRInUse
		}
		memory.MRs = append(memory.MRs, mr)
	}
	for _, call := range calls {
		if call.kind == callRegister {
			memory.InFlight = append(memory.InFlight, r.registration(call))
		}
	}
	for _, call := range latest(r.summary.failedRegistrations[:], r.summary.failedRegistrationCount) {
		failed := r.registration(call)
		failed.Held = false
		for _, pending := range memory.InFlight {
			failed.Held = failed.Held || pending.Held && pending.Address == failed.Address && pending.Length == failed.Length
		}
		memory.Failed = append(memory.Failed, failed)
	}
}

func (r *reader) registration(call blockingCall) inspect.Registration {
	record := call.registration
	registration := inspect.Registration{
		Device: r.device(record.device), Address: record.address, Length: record.length, Access: words.Access(record.access),
		Thread: r.section.Thread(call.tid), Site: r.site(call.site), Since: inspect.Stamp(call.since), Attempts: record.attempts,
		Last: inspect.Stamp(record.last), Held: record.held != 0, Superseded: record.superseded != 0,
		Completions: record.completions,
	}
	if record.attempts > 0 {
		registration.Error = cmp.Or(unix.ErrnoName(syscall.Errno(record.error)), "errno "+strconv.Itoa(int(record.error)))
	}
	return registration
}
