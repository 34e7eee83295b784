// Package symbols turns an address in an ELF file into functions and source lines. It reads as
// little of the file as each question needs, and trusts none of it.
package symbols

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
)

// Object is an ELF file, on disk or copied from a process.
type Object struct {
	*elf.File
	disk *os.File // nil for a copy
	// The file has that path for a process whose root folder we see at root.
	root, path string
}

// Open opens a regular file. The path comes from a rank, and merely opening a device or a FIFO can
// block or have effects, so it is looked at first.
func Open(path string) (*Object, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil || info.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	disk, err := os.Open("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return nil, err
	}
	object, err := parse(disk)
	if err != nil {
		_ = disk.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	object.disk, object.path = disk, path
	return object, nil
}

// FromImage takes the bytes of a file.
func FromImage(image []byte) (*Object, error) { return parse(bytes.NewReader(image)) }

func parse(reader io.ReaderAt) (object *Object, err error) {
	err = errors.New("not a 64-bit little-endian ELF file")
	survive(func() {
		if file, _ := elf.NewFile(reader); file != nil && file.Class == elf.ELFCLASS64 && file.Data == elf.ELFDATA2LSB {
			object, err = &Object{File: file}, nil
		}
	})
	return object, err
}

// survive runs a parser that may panic on a corrupt file, or fault on one that shrinks while mapped.
func survive(parser func()) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	parser()
}

// Stat describes the file on disk. It is nil for a copy.
func (o *Object) Stat() os.FileInfo {
	info, _ := o.disk.Stat()
	return info
}

// Close closes the file.
func (o *Object) Close() {
	if o != nil {
		_ = o.disk.Close()
	}
}

// File answers questions about one program or library. It is safe for concurrent use.
type File struct {
	path          string
	object, debug *Object
	frames        sync.Map // address → []inspect.Frame
	objects       sync.Map // name → address
	noLines       atomic.Pointer[error]

	mutex     sync.Mutex
	loaded    bool
	functions symbolTable
	isMPI     bool
	source    *sourceInfo // nil without usable DWARF
}

// New takes over an object that a process knows by that path, and its debug file, which may be nil.
func New(path string, object, debugFile *Object) *File {
	return &File{path: path, object: object, debug: debugFile}
}

// Close releases the files. It does not wait for a reader that is stuck in one.
func (f *File) Close() {
	f.object.Close()
	f.debug.Close()
	if f.mutex.TryLock() {
		defer f.mutex.Unlock()
		f.source.close()
		f.source, f.loaded = nil, true
	}
}

// Frames returns the functions at an address in the file, the innermost inlined one first. There
// is always at least one. Callers share the slice and must not change it.
func (f *File) Frames(address uint64) []inspect.Frame {
	frames, ok := f.frames.Load(address)
	if !ok {
		frames, _ = f.frames.LoadOrStore(address, f.resolve(address))
	}
	return frames.([]inspect.Frame)
}

// NoLines says why the file's debug information could not be had, if that has been tried.
func (f *File) NoLines() error {
	if err := f.noLines.Load(); err != nil {
		return *err
	}
	return nil
}

// Line is a stretch of code that belongs to one source line.
type Line struct {
	Begin, End uint64
	Statement  bool // the address that was asked for starts a statement
}

// Line returns the stretch around an address. It is empty where there are no source lines.
func (f *File) Line(address uint64) (line Line) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.load()
	survive(func() { line = f.source.unitAt(address).stretch(address) })
	return line
}

func (f *File) load() {
	if f.loaded {
		return
	}
	f.loaded, f.isMPI = true, f.object.MPIPart() != NotMPI
	survive(func() { f.functions = readSymbols(f.object, f.debug) })
	if f.debug == nil && f.object.Section(".gnu_debugdata") != nil {
		survive(func() { f.functions = f.functions.withMiniDebugInfo(f.object) })
	}
	for _, object := range []*Object{f.object, f.debug} {
		if object != nil && f.source == nil && worthReading(f.path, object) {
			var err error
			if f.source, err = openSource(object); err != nil {
				f.noLines.Store(&err)
			}
		}
	}
}

func (f *File) resolve(address uint64) []inspect.Frame {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.load()
	frames, maybeFortran := []inspect.Frame{{}}, true
	survive(func() {
		if unit := f.source.unitAt(address); unit != nil {
			frames, maybeFortran = unit.frames(address), unit.fortran
		}
	})
	// The symbol knows the public alias and the whole C++ scope. DWARF alone knows a Fortran
	// program's name.
	outer := &frames[len(frames)-1]
	if symbol := f.functions.at(address); symbol != "" && (outer.Function == "" || !isFortranMain(symbol) && !spellsOut(symbol, outer.Function)) {
		outer.Function = readable(symbol, maybeFortran)
	}
	if outer.Function == "" {
		outer.Offset = address
	}
	for i := range frames {
		frames[i].Library, frames[i].InMPI = f.path, f.isMPI
	}
	return frames
}
