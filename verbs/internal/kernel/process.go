package kernel

import (
	"encoding/binary"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Threads lists a process's threads. RDMA netlink names an object's owner by the one that made it.
func Threads(pid int) []int {
	entries, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task")
	var threads []int
	for _, entry := range entries {
		if tid, err := strconv.Atoi(entry.Name()); err == nil {
			threads = append(threads, tid)
		}
	}
	return threads
}

// EventQueued reports whether a process's completion channel holds an event, without taking it.
// That needs Linux 5.6 and the right to trace the process.
func EventQueued(pid, channel int) (queued, known bool) {
	target, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/fd/" + strconv.Itoa(channel))
	if target != "anon_inode:[infinibandevent]" {
		return false, false
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false, false
	}
	defer func() { _ = unix.Close(process) }()
	borrowed, err := unix.PidfdGetfd(process, channel, 0)
	if err != nil {
		return false, false
	}
	defer func() { _ = unix.Close(borrowed) }()
	poll := []unix.PollFd{{Fd: int32(borrowed), Events: unix.POLLIN}}
	_, err = unix.Poll(poll, 0)
	return poll[0].Revents&unix.POLLIN != 0, err == nil
}

// ReadMemory returns as much of a process's memory at an address as can be read.
func ReadMemory(pid int, address uint64, size int) []byte {
	if size <= 0 {
		return nil
	}
	buffer := make([]byte, size)
	local := unix.Iovec{Base: &buffer[0]}
	local.SetLen(size)
	count, err := unix.ProcessVMReadv(pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	if err != nil {
		return nil
	}
	return buffer[:count]
}

// Offsets in struct rxe_queue_buf of <rdma/rdma_user_rxe.h>.
const (
	queueEntrySize = 0 // its logarithm
	queueMask      = 4
	queueProducer  = 128
	queueConsumer  = 256
	queueHeader    = 260
)

// SoftRoCEWaiting counts the completions in an rxe CQ without consuming them. It can block for as
// long as the process holds its address-space lock.
//
// The provider keeps a pointer to the CQ's mapped ring after its struct ibv_cq, at an offset that
// changes between releases. So the ring is recognised instead: it is the first page pointed at whose
// header has the CQ's size.
func SoftRoCEWaiting(pid int, cq uint64, size int) (waiting int, known bool) {
	const publicPart, reach = 128, 512
	fields := ReadMemory(pid, cq+publicPart, reach)
	for ; len(fields) >= 8; fields = fields[8:] {
		pointer := binary.NativeEndian.Uint64(fields)
		if pointer == 0 || pointer%uint64(os.Getpagesize()) != 0 {
			continue
		}
		header := ReadMemory(pid, pointer, queueHeader)
		if len(header) < queueHeader {
			continue
		}
		word := func(offset int) uint32 { return binary.NativeEndian.Uint32(header[offset:]) }
		mask := word(queueMask)
		if int(mask) == size && mask&(mask+1) == 0 && word(queueEntrySize) >= 5 && word(queueEntrySize) <= 8 {
			return int((word(queueProducer) - word(queueConsumer)) & mask), true
		}
	}
	return 0, false
}
