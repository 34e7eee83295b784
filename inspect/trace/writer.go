package trace

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"mpistuck/inspect"
)

// Options say how a trace is written.
type Options struct {
	// Force replaces a file that exists.
	Force bool
	// MaxSize, unless it is 0, is the most bytes that the file may have. The oldest part gives way.
	MaxSize int64
}

// Writer appends to a trace. Each snapshot is in the file when Append returns.
type Writer struct {
	path    string
	maxSize int64
	file    *os.File
	encoder encoder
	size    int64
	groups  []int64 // where each begins
	err     error
}

// Create makes a trace that only its owner can read. If the file exists, the error is fs.ErrExist.
func Create(path string, options Options) (*Writer, error) {
	file, err := createFile(path, options.Force, opening())
	if err != nil {
		return nil, fmt.Errorf("cannot create the trace %q: %w", path, err)
	}
	size := int64(len(opening()))
	return &Writer{path: path, maxSize: options.MaxSize, file: file, encoder: newEncoder(options.MaxSize), size: size, groups: []int64{size}}, nil
}

func createFile(path string, force bool, content []byte) (*os.File, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("that is a folder, link or device; name a regular file")
	} else if err == nil && force {
		return replaceFile(path, func(file *os.File) error { _, err := file.Write(content); return err })
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil, fs.ErrExist
	} else if err != nil {
		return nil, bare(err)
	}
	if _, err := file.Write(content); err != nil {
		_, _ = file.Close(), os.Remove(path)
		return nil, bare(err)
	}
	return file, nil
}

// replaceFile leaves the old file in place until the new one is filled.
func replaceFile(path string, fill func(*os.File) error) (*os.File, error) {
	file, err := os.CreateTemp(filepath.Dir(path), ".mpistuck-*")
	if err != nil {
		return nil, bare(err)
	}
	if err = cmp.Or(fill(file), file.Sync()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_, _ = file.Close(), os.Remove(file.Name())
		return nil, bare(err)
	}
	return file, nil
}

// Append adds a snapshot, which must not change afterwards. After a failure the file keeps what it
// had, and takes no more.
func (w *Writer) Append(s *inspect.Snapshot) error {
	if w.err == nil {
		if err := w.append(s); err != nil {
			w.err = fmt.Errorf("cannot write the trace %q: %w", w.path, bare(err))
		}
	}
	return w.err
}

func (w *Writer) append(s *inspect.Snapshot) error {
	closing, frames, err := w.encoder.encode(s)
	if err != nil {
		return err
	}
	if closing != nil {
		if err := w.write(closing); err != nil {
			return err
		}
		w.groups = append(w.groups, w.size)
	}
	if coming := int64(len(frames) + len(w.encoder.closing(true))); w.maxSize > 0 && w.size+coming > w.maxSize {
		return w.trim(frames, coming)
	}
	return w.write(frames)
}

func (w *Writer) write(frames []byte) error {
	if _, err := w.file.WriteAt(frames, w.size); err != nil {
		_ = w.file.Truncate(w.size)
		return err
	}
	w.size += int64(len(frames))
	return nil
}

// trim replaces the file with its newest groups and the new frames. It frees a third of the room, so
// that each byte is copied only a few times.
func (w *Writer) trim(frames []byte, coming int64) error {
	start := w.groups[0]
	first := slices.IndexFunc(w.groups, func(offset int64) bool { return start+w.size-offset+coming <= w.maxSize/3*2 })
	if first < 0 {
		first = len(w.groups) - 1
	}
	from := w.groups[first]
	if needed := start + w.size - from + coming; needed > w.maxSize {
		return fmt.Errorf("the newest samples alone take %d bytes, and the size is limited to %d; raise the limit", needed, w.maxSize)
	}
	file, err := replaceFile(w.path, func(file *os.File) error {
		_, err := io.Copy(file, io.MultiReader(io.NewSectionReader(w.file, 0, start), io.NewSectionReader(w.file, from, w.size-from), bytes.NewReader(frames)))
		return err
	})
	if err != nil {
		return err
	}
	_ = w.file.Close()
	w.file, w.size, w.groups = file, w.size-(from-start)+int64(len(frames)), w.groups[first:]
	for i := range w.groups {
		w.groups[i] -= from - start
	}
	return nil
}

// Close marks the trace as complete, unless an Append has failed. It removes a trace that holds no
// snapshot.
func (w *Writer) Close() error {
	if w.size == w.groups[0] {
		w.err = fs.ErrClosed
		return cmp.Or(w.file.Close(), os.Remove(w.path))
	}
	var err error
	if w.err == nil {
		err = w.write(w.encoder.closing(true))
	}
	w.err = fs.ErrClosed
	if err = cmp.Or(err, w.file.Sync(), w.file.Close()); err != nil {
		return fmt.Errorf("cannot finish the trace %q: %w", w.path, bare(err))
	}
	return nil
}
