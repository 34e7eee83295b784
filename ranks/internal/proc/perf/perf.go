// Package perf has the kernel copy a running thread's registers and stack from a timer's interrupt. The thread
// is not stopped, so none of its system calls is cut short, and a debugger can attach meanwhile.
package perf

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"mpistuck/ranks/internal/proc/cpu"
	"mpistuck/ranks/internal/proc/task"
)

// ErrUnavailable means that the thread must be stopped instead, and ErrSleeping that it has gone to sleep.
var (
	ErrUnavailable = errors.New("perf_event_open is not allowed, or the thread stays in the kernel")
	ErrSleeping    = errors.New("the thread has gone to sleep")
)

const pc = -1

// registers gives the DWARF number of each of perf's, in its order. Those that are not wanted are left out of the mask.
var registers, mask = func() ([]int, uint64) {
	if runtime.GOARCH == "amd64" {
		return []int{0, 3, 2, 1, 4, 5, 6, 7, pc, 8, 9, 10, 11, 12, 13, 14, 15}, 0xff01ff
	}
	var numbers []int
	for number := range cpu.RegisterCount {
		numbers = append(numbers, number)
	}
	return append(numbers, pc), 1<<33 - 1
}()

// forbidden is set once the site has refused for a reason that no other thread would escape.
var forbidden atomic.Bool

// Capture waits until the thread next runs its own code, and copies up to that much of its stack. It does
// not begin before the given moment, which may be zero.
func Capture(ctx context.Context, id task.ID, stackSize int, from time.Time) (regs cpu.Registers, stack []byte, err error) {
	const period = 50 * time.Microsecond
	if forbidden.Load() || os.Getenv("MPISTUCK_PERF") == "0" {
		return regs, nil, ErrUnavailable
	}
	fd, err := unix.PerfEventOpen(&unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample: uint64(period), Sample_type: unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER, Wakeup: 1,
		Bits: unix.PerfBitDisabled | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv, Sample_regs_user: mask, Sample_stack_user: uint32(stackSize),
	}, id.TID, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		if !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EMFILE) {
			forbidden.Store(true)
		}
		return regs, nil, ErrUnavailable
	}
	defer func() { _ = unix.Close(fd) }()
	page := os.Getpagesize()
	ring, err := unix.Mmap(fd, 0, page+max(page, 2*stackSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return regs, nil, ErrUnavailable
	}
	defer func() { _ = unix.Munmap(ring) }()
	time.Sleep(time.Until(from))
	if unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_REFRESH, 1) != nil { // it turns itself off after one sample
		return regs, nil, ErrUnavailable
	}
	head := &(*unix.PerfEventMmapPage)(unsafe.Pointer(&ring[0])).Data_head
	if err := await(ctx, id, fd, head); err != nil {
		return regs, nil, err
	}
	return decode(ring[page:])
}

func await(ctx context.Context, id task.ID, fd int, head *uint64) error {
	const inKernel, milliseconds = 2 * time.Millisecond, 2
	for ctx.Err() == nil {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, milliseconds)
		var ran [8]byte
		_, _ = unix.Read(fd, ran[:])
		switch _, err := id.Rest(); {
		case atomic.LoadUint64(head) != 0:
			return nil
		case !errors.Is(err, task.ErrRunning):
			return ErrSleeping
		case time.Duration(binary.NativeEndian.Uint64(ran[:])) > inKernel:
			return ErrUnavailable
		}
	}
	return ctx.Err()
}

// decode takes the ring's first record: a header, the kind of registers, those, and the stack between two sizes.
func decode(record []byte) (regs cpu.Registers, stack []byte, err error) {
	word := func(i int) uint64 { return binary.NativeEndian.Uint64(record[8*i:]) }
	if uint32(word(0)) != unix.PERF_RECORD_SAMPLE || word(1) != unix.PERF_SAMPLE_REGS_ABI_64 {
		return regs, nil, ErrUnavailable
	}
	for i, number := range registers {
		if number == pc {
			regs.PC = word(2 + i)
		} else {
			regs.Set(uint64(number), word(2+i))
		}
	}
	at := 2 + len(registers)
	room := int(word(at))
	if room == 0 {
		return regs, nil, ErrUnavailable
	}
	return regs, append(stack, record[8*(at+1):][:min(room, int(word(at+1+room/8)))]...), nil
}
