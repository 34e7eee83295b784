package syscalls

import (
	"encoding/binary"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"mpistuck/inspect"
	"mpistuck/internal/seeded"
	"mpistuck/ranks/internal/proc/task"
)

// words is memory that starts at base.
type words []uint32

const base = 0x10000

func (w words) Read(address uint64, buf []byte) bool {
	data, _ := binary.Append(nil, binary.LittleEndian, []uint32(w))
	return address-base < uint64(len(data)) && copy(buf, data[address-base:]) == len(buf)
}

var self = task.ID{PID: os.Getpid(), TID: os.Getpid()}

func TestOnlyALockOfAKnownThreadIsReported(t *testing.T) {
	tid := uint32(self.TID)
	for _, test := range []struct {
		name                string
		operation, expected uint64
		memory              words
		want                inspect.LockKind
	}{
		{"mutex", futexPrivate, 2, words{2, 0, tid, 1, 0}, inspect.Mutex},
		{"mutex of a thread that has ended", futexPrivate, 2, words{2, 0, tid + 1, 1, 0}, ""},
		{"mutex that was just unlocked", futexPrivate, 2, words{0, 0, tid, 1, 0}, ""},
		{"other word that holds 2", futexPrivate, 2, words{2, 0, tid, 1, 0x7f001234}, ""},
		{"join", futexWaitBitset, uint64(tid), words{tid}, inspect.Join},
		{"counter that equals an id", futexPrivate, uint64(tid), words{tid}, ""},
	} {
		var got inspect.LockKind
		if lock := (Call{self, "futex", [6]uint64{base, test.operation, test.expected}, test.memory}).lock([]task.ID{self}); lock != nil {
			got = lock.Kind
		}
		if got != test.want {
			t.Errorf("%s: got %q", test.name, got)
		}
	}
}

func TestDescriptorsThatAreLeftOutAreCounted(t *testing.T) {
	const count = maxDescriptors + 7
	call := Call{self, "poll", [6]uint64{base, count}, make(words, 2*count)}
	if got := call.Describe(nil); len(got.Descriptors) != maxDescriptors || got.Omitted != 7 {
		t.Errorf("%d listed, %d left out", len(got.Descriptors), got.Omitted)
	}
}

func TestAnyArgumentsGiveASaneDescription(t *testing.T) {
	numbers := []int{unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2, unix.SYS_FUTEX, unix.SYS_READ, 9999}
	argument := rapid.OneOf(rapid.Uint64(), rapid.Just(uint64(base)))
	seeded.Check(t, func(t *rapid.T) {
		rest := task.Rest{Syscall: rapid.SampledFrom(numbers).Draw(t, "call"), Args: [6]uint64(rapid.SliceOfN(argument, 6, 6).Draw(t, "args"))}
		got := Identify(self, rest, words(rapid.SliceOf(rapid.Uint32()).Draw(t, "memory"))).Describe([]task.ID{self})
		if got.Name == "" || got.Timeout != nil && (got.Forever || *got.Timeout < 0) {
			t.Fatalf("got %+v", got)
		}
	})
}
