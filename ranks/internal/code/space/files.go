package space

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"mpistuck/ranks/internal/code/symbols"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/task"
)

// Files keeps the programs and libraries that processes share, so that each is decoded once. The
// zero value is ready, and safe for concurrent use.
type Files struct {
	mutex  sync.Mutex
	known  map[fileKey]*file
	opened []*file
	closed bool
}

type file struct {
	object  *symbols.Object
	info    os.FileInfo // when it was opened; nil for a copy from memory
	symbols *symbols.File
	table   *unwind.Table
}

// Close closes every file.
func (fs *Files) Close() {
	fs.mutex.Lock()
	defer fs.mutex.Unlock()
	for _, f := range fs.opened {
		f.symbols.Close()
	}
	fs.known, fs.opened, fs.closed = nil, nil, true
}

// open returns the file behind a mapping, or nil. It holds no lock while it reads, or one frozen
// rank would stall the others.
func (fs *Files) open(thread task.ID, m mapping) *file {
	if m.inode == 0 && m.path != vdso {
		return nil
	}
	fs.mutex.Lock()
	stale := fs.known[m.fileKey]
	fs.mutex.Unlock()
	if stale != nil && stale.serves(thread, m) {
		return stale
	}
	object := openObject(thread, m)
	if object == nil {
		return nil
	}
	debugFile := object.FindDebug(thread.Path("root"), m.path)
	var debugELF *elf.File
	if debugFile != nil {
		debugELF = debugFile.File
	}
	fresh := &file{object, object.Stat(), symbols.New(m.path, object, debugFile), unwind.NewTable(object.File, debugELF)}
	return fs.keep(m.fileKey, stale, fresh)
}

// Modified is when the file that is mapped under a path was last written, if that file has been
// opened. It reads nothing, and so never blocks.
func (s *Space) Modified(path string) (time.Time, bool) {
	s.files.mutex.Lock()
	defer s.files.mutex.Unlock()
	for _, m := range s.mappings {
		if m.path != path {
			continue
		}
		if f := s.files.known[m.fileKey]; f != nil && f.info != nil {
			return f.info.ModTime(), true
		}
	}
	return time.Time{}, false
}

func (fs *Files) keep(key fileKey, stale, fresh *file) *file {
	fs.mutex.Lock()
	defer fs.mutex.Unlock()
	if winner := fs.known[key]; winner != stale || fs.closed {
		fresh.symbols.Close()
		return winner
	}
	if fs.known == nil {
		fs.known = map[fileKey]*file{}
	}
	fs.known[key] = fresh
	fs.opened = append(fs.opened, fresh)
	return fresh
}

// serves reports whether a file that was opened earlier is still the one behind a mapping. While a
// file is open its inode is not reused, but it can be overwritten.
func (f *file) serves(thread task.ID, m mapping) bool {
	if f.info == nil {
		id, _ := f.object.BuildID()
		return id == nil || m.path == vdso || m.hasBuildID(thread, f.object)
	}
	now := f.object.Stat()
	return now != nil && now.Size() == f.info.Size() && now.ModTime().Equal(f.info.ModTime())
}

// openObject opens what is mapped, which the path may no longer lead to.
func openObject(thread task.ID, m mapping) *symbols.Object {
	if m.path == vdso {
		return copyWhole(thread, m)
	}
	// The kernel's own link is always right, but needs CAP_SYS_ADMIN.
	if object, err := symbols.Open(fmt.Sprintf("/proc/%d/map_files/%x-%x", thread.TID, m.start, m.end)); err == nil {
		return object
	}
	for _, path := range []string{thread.Path("root") + m.path, thread.Path("exe"), m.path} {
		if object, err := symbols.Open(path); err == nil {
			if m.isOf(thread, object) {
				return object
			}
			object.Close()
		}
	}
	return copyLoaded(thread, m)
}

// isOf prefers the build id, because overlay file systems report other inodes than they map. Under
// Yama the memory that holds it may be closed to us, while the list of mappings is not.
func (m mapping) isOf(thread task.ID, object *symbols.Object) bool {
	readable, _ := thread.ReadMemory(m.start, make([]byte, 1))
	if id, _ := object.BuildID(); id != nil && readable > 0 {
		return m.hasBuildID(thread, object)
	}
	info := object.Stat()
	return info != nil && info.Sys().(*syscall.Stat_t).Ino == m.inode
}

func (m mapping) hasBuildID(thread task.ID, object *symbols.Object) bool {
	id, address := object.BuildID()
	bias, ok := m.bias(object)
	if id == nil || !ok {
		return false
	}
	loaded := make([]byte, len(id))
	n, _ := thread.ReadMemory(address+bias, loaded)
	return bytes.Equal(loaded[:n], id)
}

// bias is how far the addresses of the file were shifted in loading it.
func (m mapping) bias(object *symbols.Object) (uint64, bool) {
	for _, segment := range object.Progs {
		overlaps := segment.Off < m.offset+(m.end-m.start) && m.offset < segment.Off+segment.Filesz
		if segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_X != 0 && overlaps {
			return m.start - m.offset + segment.Off - segment.Vaddr, true
		}
	}
	return 0, false
}
