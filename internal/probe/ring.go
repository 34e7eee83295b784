package probe

import (
	"cmp"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// RecordVariable, set to 1, has a process keep its events from the start, before a recorder comes.
const RecordVariable = "MPISTUCK_RECORD"

// EventKind says what an Event marks.
type EventKind uint8

// The kinds of Event.
const (
	CallBegins EventKind = ringCallBegins
	CallEnds   EventKind = ringCallEnds
	Posted     EventKind = ringPosted
	Completed  EventKind = ringCompleted
	Failed     EventKind = ringFailed
)

// Queue says which kind of work queue an Event is about.
type Queue uint8

// The kinds of Queue.
const (
	Sends       Queue = ringSends
	Recvs       Queue = ringRecvs
	SharedRecvs Queue = ringSharedRecvs
)

// Event is an entry of the ring. c/ring_layout.h says what its fields mean for each kind.
type Event struct {
	Nanoseconds    int64 // on CLOCK_MONOTONIC
	Object, Serial uint32
	Name           uint16
	Kind           EventKind
	Queue          Queue
}

// Events is what the ring took in between two reads.
type Events struct {
	List []Event // in the order of their times
	Lost uint64
}

// Ring is one recorder's place in a process's event ring. Several may read the same ring.
type Ring struct {
	segment  *Segment
	next     [maxLanes]uint64 // in each lane, the first event that has not been read
	laneless uint64
}

const (
	ringBase    = sectionRing * sectionSpan
	leaseOffset = ringBase + unsafe.Offsetof(ringControl{}.lease)
)

// Ring begins to read events. None is written until Renew.
func (s *Segment) Ring() (*Ring, error) {
	r := &Ring{segment: s}
	section, control, lanes, err := r.heads()
	if err != nil {
		return nil, err
	}
	if control.unclaimed != 0 {
		err = write(s, ringBase+unsafe.Offsetof(control.unclaimed), uint32(0))
	} else {
		r.laneless = control.laneless
		for i, lane := range lanes {
			r.next[i] = lane.head
		}
	}
	r.lock(unix.F_OFD_SETLK, unix.F_RDLCK)
	return r, cmp.Or(err, section.Err())
}

func (r *Ring) heads() (*Section, ringControl, []ringLane, error) {
	section, err := r.segment.Section(sectionRing, ringVersion, unsafe.Sizeof(ringTables{}))
	if err != nil {
		return nil, ringControl{}, nil, err
	}
	control := Read[ringControl](section, 0)
	return section, control, readLanes(section, control.lanes), nil
}

func readLanes(section *Section, used uint32) []ringLane {
	return ReadTable[ringLane](section, unsafe.Offsetof(ringTables{}.lanes), used, maxLanes)
}

// lock marks, or looks for, the presence of a recorder. The kernel drops a dead one's mark. It
// reports whether the lock is free.
func (r *Ring) lock(command int, kind int16) bool {
	file, isFile := r.segment.storage.(*os.File)
	lock := unix.Flock_t{Type: kind, Start: int64(leaseOffset), Len: 1}
	return !isFile || unix.FcntlFlock(file.Fd(), command, &lock) != nil || lock.Type == unix.F_UNLCK
}

// Renew has the process write events for at least that long. It reports whether it was writing them.
func (r *Ring) Renew(term time.Duration) (wasOn bool) {
	lease := Read[uint64](&Section{storage: r.segment.storage}, leaseOffset)
	_ = write(r.segment, leaseOffset, max(lease, uint64(Now()+term.Milliseconds())))
	return lease != 0
}

// Close stops the events, unless another recorder wants them.
func (r *Ring) Close() {
	r.lock(unix.F_OFD_SETLK, unix.F_UNLCK)
	if r.lock(unix.F_OFD_GETLK, unix.F_WRLCK) {
		_ = write(r.segment, leaseOffset, uint64(0))
	}
}

// Read returns the events since the read before.
func (r *Ring) Read() (Events, error) {
	section, control, lanes, err := r.heads()
	if err != nil {
		return Events{}, err
	}
	var events Events
	if control.laneless > r.laneless {
		events.Lost = control.laneless - r.laneless
	}
	r.laneless = control.laneless
	for i, lane := range lanes {
		if lane.head > r.next[i] {
			raw := r.readLane(section, i, lane.head)
			read := len(events.List)
			events.List = appendEvents(events.List, raw, control.origin, steadyClock(section, i, lane.clock))
			events.Lost += lane.head - r.next[i] - uint64(len(events.List)-read)
		}
		r.next[i] = lane.head
	}
	slices.SortStableFunc(events.List, func(a, b Event) int { return cmp.Compare(a.Nanoseconds, b.Nanoseconds) })
	return events, section.Err()
}

func laneOffset(i int) uintptr {
	return unsafe.Offsetof(ringTables{}.lanes) + uintptr(i)*unsafe.Sizeof(ringLane{})
}

// readLane returns the unread events below head that were not overwritten while they were read.
func (r *Ring) readLane(section *Section, i int, head uint64) []ringEvent {
	first, size := uint64(i)*longLane, uint64(longLane)
	if i >= longLanes {
		first, size = longLanes*longLane+uint64(i-longLanes)*shortLane, shortLane
	}
	read := func(from, count uint64) []ringEvent {
		offset := unsafe.Offsetof(ringTables{}.events) + uintptr(first+from)*unsafe.Sizeof(ringEvent{})
		return ReadTable[ringEvent](section, offset, uint32(count), int(size))
	}
	count := min(head-r.next[i], size)
	from := (head - count) % size
	raw := read(from, min(count, size-from))
	raw = append(raw, read(0, count-uint64(len(raw)))...)
	// The writer may be a few events past the head that is seen.
	const unpublished = 4
	since := min(Read[ringLane](section, laneOffset(i)).head-head, size)
	if reach := count + since + unpublished; reach > size {
		raw = raw[min(reach-size, count):]
	}
	return raw
}

// steadyClock returns a lane's clock, which its thread may have been writing at the first look.
func steadyClock(section *Section, i int, clock ringClock) ringClock {
	for range 3 {
		again := Read[ringLane](section, laneOffset(i)).clock
		if again == clock {
			break
		}
		clock = again
	}
	return clock
}

// appendEvents dates events by the line through two readings of the clocks. It leaves out those that
// make no sense.
func appendEvents(list []Event, raw []ringEvent, origin, latest ringClock) []Event {
	if latest.cycles <= origin.cycles || latest.nanoseconds <= origin.nanoseconds {
		return list
	}
	perCycle := float64(latest.nanoseconds-origin.nanoseconds) / float64(latest.cycles-origin.cycles)
	earliest, now := float64(origin.nanoseconds), float64(Now()+1000)*1e6
	previous := int64(0)
	for _, e := range raw {
		offset := float64(int64(e.cycles-latest.cycles)) * perCycle
		kind := EventKind(e.what & (1<<queueShift - 1))
		if at := float64(latest.nanoseconds) + offset; at < earliest || at > now || kind < CallBegins || kind > Failed {
			continue
		}
		// A thread that moves to another core may find its counter a little behind.
		previous = max(previous, int64(latest.nanoseconds)+int64(offset))
		list = append(list, Event{
			Nanoseconds: previous, Kind: kind,
			Queue:  Queue(e.what & (1<<nameShift - 1) >> queueShift),
			Name:   uint16(e.what & (1<<objectShift - 1) >> nameShift),
			Object: uint32(e.what & (1<<serialShift - 1) >> objectShift),
			Serial: uint32(e.what >> serialShift),
		})
	}
	return list
}

// WallClock returns the time at which CLOCK_MONOTONIC was zero, by this machine's clock now.
func WallClock() time.Time {
	var zero time.Time
	for i, tightest := 0, time.Duration(1<<62); i < 3; i++ {
		var monotonic unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic)
		if width := time.Since(before); width < tightest {
			tightest, zero = width, before.Round(0).Add(width/2-time.Duration(monotonic.Nano()))
		}
	}
	return zero
}
