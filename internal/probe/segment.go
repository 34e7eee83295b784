package probe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrAbsent means that the process has no segment, or has not published that section.
var ErrAbsent = errors.New("the probe is not active")

// Storage holds a segment's bytes. It is the rank's memfd, except in tests of the readers.
type Storage interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// Segment is the memory that one process's probe publishes. The process may have scribbled on it, so
// no count or index in it is trusted. It outlives the process for as long as it is open.
type Segment struct {
	storage Storage
	threads *threadIDs
}

// NewSegment reads a segment from storage.
func NewSegment(storage Storage) *Segment { return &Segment{storage: storage} }

// InMemory returns a segment with one section, for tests of that section's reader.
func InMemory[T any](id SectionID, version uint32, tables *T) *Segment {
	core := coreTables{magic: segmentMagic, version: segmentVersion}
	core.sections[id] = section{version, uint32(unsafe.Sizeof(*tables))}
	return NewSegment(memory{sectionCore: bytesOf([]coreTables{core}), int64(id): bytesOf(unsafe.Slice(tables, 1))})
}

// memory is read-only storage, by section.
type memory map[int64][]byte

func (m memory) ReadAt(into []byte, offset int64) (int, error) {
	return bytes.NewReader(m[offset/sectionSpan]).ReadAt(into, offset%sectionSpan)
}

func (memory) WriteAt([]byte, int64) (int, error) { return 0, errors.ErrUnsupported }
func (memory) Close() error                       { return nil }

// Open finds the segment among the descriptors of a process.
func Open(pid int) (*Segment, error) {
	folder := "/proc/" + strconv.Itoa(pid) + "/fd/"
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if target, _ := os.Readlink(folder + entry.Name()); target != "/memfd:mpistuck-probe (deleted)" {
			continue
		}
		if file := openMemfd(folder + entry.Name()); file != nil {
			return &Segment{file, threadIDsOf(pid)}, nil
		}
	}
	return nil, ErrAbsent
}

// openMemfd makes sure of the file before opening it for real. The process could swap the
// descriptor for a device, or for a file that only the reader may write.
func openMemfd(path string) *os.File {
	handle, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(handle) }()
	var stat unix.Stat_t
	if unix.Fstat(handle, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink != 0 {
		return nil
	}
	file, err := os.OpenFile("/proc/self/fd/"+strconv.Itoa(handle), os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	if seals, err := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0); err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		_ = file.Close()
		return nil
	}
	return file
}

// Close lets go of the segment.
func (s *Segment) Close() { _ = s.storage.Close() }

// Now is the present on the clock that the probe's ticks come from, in milliseconds.
func Now() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return now.Nano() / 1e6
}

// SectionID names a section.
type SectionID uint32

// The sections of the two halves.
const (
	MPI   SectionID = sectionMPI
	Verbs SectionID = sectionVerbs
)

// Section reads the tables of one half. After a failure its reads give zeros, and Err says why.
type Section struct {
	threads *threadIDs
	storage Storage
	base    int64
	err     error
}

func (s *Segment) core() (coreTables, error) {
	section := &Section{storage: s.storage}
	core := Read[coreTables](section, 0)
	switch {
	case section.err != nil:
		return core, section.err
	case core.magic == 0:
		return core, ErrAbsent
	case core.magic != segmentMagic:
		return core, errors.New("the process overwrote the probe's tables; look for a stray write in the program")
	case core.version != segmentVersion:
		return core, errOtherVersion
	}
	return core, nil
}

var errOtherVersion = errors.New("its probe is from another version of mpistuck; use the version that started the job")

// Section opens a section, provided that it has the layout which the caller was built with.
func (s *Segment) Section(id SectionID, version uint32, size uintptr) (*Section, error) {
	core, err := s.core()
	if err != nil {
		return nil, err
	}
	switch found := core.sections[id]; {
	case found.version == 0:
		return nil, ErrAbsent
	case found.version != version || uintptr(found.size) != size:
		return nil, errOtherVersion
	}
	return &Section{storage: s.storage, threads: s.threads, base: int64(id) * sectionSpan}, nil
}

// ControlThread is the id of the probe's own thread, or 0.
func (s *Segment) ControlThread() int {
	core, _ := s.core()
	return s.threads.translate(core.controlTID)
}

// Err is the first failure of a read.
func (s *Section) Err() error { return s.err }

// Read returns the T at an offset in the section. T must be a generated layout type.
func Read[T any](s *Section, offset uintptr) T {
	return ReadTable[T](s, offset, 1, 1)[0]
}

// ReadTable returns the first entries of a table: as many as are used, and at most its capacity.
func ReadTable[T any](s *Section, offset uintptr, used uint32, capacity int) []T {
	table := make([]T, min(int(used), capacity))
	if len(table) > 0 && s.err == nil {
		if _, err := s.storage.ReadAt(bytesOf(table), s.base+int64(offset)); err != nil {
			s.err = fmt.Errorf("the probe's segment is cut short: %w", err)
			clear(table)
		}
	}
	return table
}

func bytesOf[T any](table []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(table))), len(table)*int(unsafe.Sizeof(table[0])))
}

// Text returns the C string in a field.
func Text(field []byte) string {
	text, _, _ := bytes.Cut(field, []byte{0})
	return string(text)
}
