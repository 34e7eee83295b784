package syscalls

import (
	"encoding/binary"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/proc/task"
)

const (
	futexWait       = 0
	futexLockPI     = 6
	futexWaitBitset = 9
	futexLockPI2    = 13
	futexPrivate    = 128

	futexWaiters = 1 << 31
	futexOwner   = 1<<30 - 1
)

func (c Call) futexOperation() uint64 { return c.Args[1] & (futexPrivate - 1) }

// lock recognises a wait for a pthread mutex or for the end of a thread. A futex is just a word, so
// the wait must fit glibc's use of it, and the owner must be a thread of the process.
func (c Call) lock(peers []task.ID) *inspect.Lock {
	kind, owner := c.awaited()
	if owner == 0 {
		return nil
	}
	if tid := findThread(peers, int(owner)); tid != 0 {
		return &inspect.Lock{Kind: kind, Address: c.Args[0], Owner: tid}
	}
	return nil
}

func (c Call) awaited() (inspect.LockKind, uint32) {
	field := func(index uint64) uint32 {
		if data := c.read(c.Args[0]+4*index, 4); data != nil {
			return binary.LittleEndian.Uint32(data)
		}
		return 0
	}
	const contended, robust, knownKindBits = 2, 16, 0x3f3
	// These are the first fields of pthread_mutex_t.
	word, owner, users, kind := field(0), field(2), field(3), field(4)
	expected := uint32(c.Args[2])
	switch operation := c.futexOperation(); {
	case operation == futexLockPI || operation == futexLockPI2:
		return inspect.Mutex, word & futexOwner
	case operation != futexWait && operation != futexWaitBitset, word != expected:
	case expected == contended && users > 0 && kind&^knownKindBits == 0:
		return inspect.Mutex, owner
	case expected&futexWaiters != 0 && kind&robust != 0 && kind&^knownKindBits == 0:
		return inspect.Mutex, word & futexOwner
	case c.Args[1]&futexPrivate == 0:
		// The word holds a thread's id until the kernel clears it, with a wake-up that is never private.
		return inspect.Join, word
	}
	return "", 0
}

// findThread translates the id that a thread has in its own PID namespace, or returns 0.
func findThread(peers []task.ID, inner int) int {
	for _, peer := range peers {
		status, err := peer.Status()
		if err != nil {
			continue
		}
		if len(status.Field("NSpid")) > 1 {
			if status.Number("NSpid") == inner {
				return peer.TID
			}
			continue
		}
		for _, peer := range peers {
			if peer.TID == inner {
				return inner
			}
		}
		break
	}
	return 0
}
