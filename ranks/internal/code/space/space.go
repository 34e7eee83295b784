// Package space is the address space of a process: which file is mapped where, and its memory.
// Nearly every call here can block on the process or on a file system, so callers set the deadline.
package space

import (
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/symbols"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/task"
)

// Space is the code of a process at one moment. It is safe for concurrent use.
type Space struct {
	files    *Files
	thread   task.ID
	mappings []mapping
	modules  []atomic.Pointer[module] // one for each mapping, opened on first use
}

// module is a file as one process has loaded it.
type module struct {
	*file // nil if it could not be read
	bias  uint64
}

var mapsBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Read reads the mappings of a process through one of its living threads.
func Read(files *Files, thread task.ID) (*Space, error) {
	if mappings, err := queryMaps(thread); err == nil {
		return &Space{files: files, thread: thread, mappings: mappings, modules: make([]atomic.Pointer[module], len(mappings))}, nil
	}
	buffer := mapsBuffers.Get().(*[]byte)
	defer mapsBuffers.Put(buffer)
	text, err := task.ReadFile(thread.Path("maps"), slices.Grow((*buffer)[:0], 64<<10))
	if err != nil {
		return nil, err
	}
	*buffer = text
	mappings := parseMaps(text)
	return &Space{files, thread, mappings, make([]atomic.Pointer[module], len(mappings))}, nil
}

// Libraries lists the files that are mapped as code, the program among them.
func (s *Space) Libraries() []string {
	var paths []string
	for _, m := range s.mappings {
		if m.inode != 0 {
			paths = append(paths, m.path)
		}
	}
	return slices.Compact(paths)
}

func (s *Space) find(address uint64) int {
	i := sort.Search(len(s.mappings), func(i int) bool { return s.mappings[i].end > address })
	if i == len(s.mappings) || s.mappings[i].start > address {
		return -1
	}
	return i
}

// IsCode reports whether an address is in an executable mapping.
func (s *Space) IsCode(address uint64) bool { return s.find(address) >= 0 }

func (s *Space) module(address uint64) module {
	i := s.find(address)
	if i < 0 {
		return module{}
	}
	if known := s.modules[i].Load(); known != nil {
		return *known
	}
	var opened module
	if f := s.files.open(s.thread, s.mappings[i]); f != nil {
		if bias, ok := s.mappings[i].bias(f.object); ok {
			opened = module{f, bias}
		}
	}
	s.modules[i].Store(&opened)
	return opened
}

// Table returns the unwind table for an address, or nil, and the bias of its file.
func (s *Space) Table(address uint64) (*unwind.Table, uint64) {
	m := s.module(address)
	if m.file == nil {
		return nil, 0
	}
	return m.table, m.bias
}

// Frames returns the functions at an address, the innermost inlined one first. There is always at
// least one, and the slice must not be changed.
func (s *Space) Frames(address uint64) []inspect.Frame {
	if m := s.module(address); m.file != nil {
		return m.symbols.Frames(address - m.bias)
	}
	return []inspect.Frame{s.Unnamed(address)}
}

// NoLines says why a file that stacks have led to is without its source lines, if one is.
func (s *Space) NoLines() error {
	for i := range s.modules {
		if m := s.modules[i].Load(); m != nil && m.file != nil && m.symbols.NoLines() != nil {
			return fmt.Errorf("the debug information of %s is too large for this machine: %w", s.mappings[i].path, m.symbols.NoLines())
		}
	}
	return nil
}

// Unnamed gives an address as library and offset. It reads nothing, and so never blocks.
func (s *Space) Unnamed(address uint64) inspect.Frame {
	i := s.find(address)
	if i < 0 || s.mappings[i].path == "" {
		return inspect.Frame{Offset: address}
	}
	m := s.mappings[i]
	return inspect.Frame{Library: m.path, Offset: address - m.start + m.offset}
}

// Line returns the stretch of one source line's code around an address.
func (s *Space) Line(address uint64) symbols.Line {
	m := s.module(address)
	if m.file == nil {
		return symbols.Line{}
	}
	line := m.symbols.Line(address - m.bias)
	line.Begin += m.bias
	line.End += m.bias
	return line
}

// Stack names the frames of a walk, which ended with that error.
func (s *Space) Stack(walked []unwind.Frame, err error) inspect.Stack {
	stack := inspect.Stack{Frames: make([]inspect.Frame, 0, len(walked))}
	for _, f := range walked {
		frames := s.Frames(f.Lookup)
		outer := frames[len(frames)-1]
		switch {
		case f.Signal:
			stack.Frames = append(stack.Frames, inspect.Frame{Function: "<signal handler called>", Library: outer.Library})
		case f.Vague:
			outer.File, outer.Line = "", 0
			stack.Frames = append(stack.Frames, outer)
		default:
			stack.Frames = append(stack.Frames, frames...)
		}
	}
	if err != nil {
		stack.Truncated = err.Error()
	}
	return stack
}
