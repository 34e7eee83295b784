package recording

import (
	"slices"
	"strings"
	"sync"

	"mpistuck/inspect/trace"
	"mpistuck/ui/internal/fresh"
)

// Files are the traces of one command. A trace holds one job at a time, so a job that starts beside
// another gets a further file. A nil Files records nothing.
type Files struct {
	path    string
	maxSize int64
	note    func(format string, args ...any)

	mutex sync.Mutex
	all   []*file
}

type file struct {
	writer        *trace.Writer
	path          string
	taken, failed bool
}

// NewFiles begins with the trace that the user named.
func NewFiles(first *trace.Writer, path string, maxSize int64, note func(string, ...any)) *Files {
	return &Files{path: path, maxSize: maxSize, note: note, all: []*file{{writer: first, path: path}}}
}

// Take returns the first trace that is free, or nil once the recording has failed. Call release when
// the job is over.
func (fs *Files) Take() (writer *trace.Writer, release func(failed bool)) {
	if fs == nil {
		return nil, func(bool) {}
	}
	fs.mutex.Lock()
	defer fs.mutex.Unlock()
	if slices.ContainsFunc(fs.all, func(f *file) bool { return f.failed }) {
		return nil, func(bool) {}
	}
	at := slices.IndexFunc(fs.all, func(f *file) bool { return !f.taken })
	if at < 0 {
		at, fs.all = len(fs.all), append(fs.all, fs.create())
	}
	f := fs.all[at]
	if f.taken = true; at > 0 && !f.failed {
		fs.note("a job runs beside another, and is recorded into %s", f.path)
	}
	return f.writer, func(failed bool) {
		fs.mutex.Lock()
		defer fs.mutex.Unlock()
		f.taken, f.failed = false, failed
	}
}

// create replaces no file, since --force speaks only of the one that the user named.
func (fs *Files) create() *file {
	f := &file{}
	_, err := fresh.Name(strings.TrimSuffix(fs.path, Suffix)+"-beside", func(stem string) (err error) {
		f.path = stem + Suffix
		f.writer, err = trace.Create(f.path, trace.Options{MaxSize: fs.maxSize})
		return err
	})
	if f.failed = err != nil; f.failed {
		fs.note("a job runs beside another, and is not recorded: %v", err)
	}
	return f
}

// Close finishes every trace. None may be in use.
func (fs *Files) Close() {
	if fs == nil {
		return
	}
	for _, f := range fs.all {
		if f.writer == nil {
			continue
		}
		if err := f.writer.Close(); err != nil {
			fs.note("%v", err)
		}
	}
}
