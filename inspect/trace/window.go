package trace

import (
	"cmp"
	"fmt"
	"slices"

	"mpistuck/inspect"
)

// Window keeps the newest part of a trace in memory, until there is a reason to save it.
type Window struct {
	maxSize int64
	encoder encoder
	groups  [][]byte
	size    int64
}

// NewWindow returns a Window that keeps about that many bytes.
func NewWindow(maxSize int64) *Window {
	return &Window{maxSize: maxSize, encoder: newEncoder(maxSize), groups: [][]byte{nil}}
}

// Append adds a snapshot, which must not change afterwards.
func (w *Window) Append(s *inspect.Snapshot) error {
	closing, frames, err := w.encoder.encode(s)
	if err != nil {
		return err
	}
	if last := len(w.groups) - 1; closing != nil {
		w.groups[last] = append(w.groups[last], closing...)
		w.groups = append(w.groups, frames)
	} else {
		w.groups[last] = append(w.groups[last], frames...)
	}
	for w.size += int64(len(closing) + len(frames)); w.size > w.maxSize && len(w.groups) > 1; {
		w.size -= int64(len(w.groups[0]))
		w.groups = slices.Delete(w.groups, 0, 1)
	}
	return nil
}

// Save writes the window as a new trace. If the file exists, the error is fs.ErrExist.
func (w *Window) Save(path string) error {
	file, err := createFile(path, false, slices.Concat(opening(), slices.Concat(w.groups...), w.encoder.closing(true)))
	if err == nil {
		err = cmp.Or(file.Sync(), file.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot write the trace %q: %w", path, bare(err))
	}
	return nil
}
