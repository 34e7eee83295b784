package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sort"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fxamacker/cbor/v2"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/internal/delta"
)

// Reader is an open trace, and an inspect.Timeline. It is safe for concurrent use.
type Reader struct {
	file   *io.SectionReader
	closer io.Closer
	fields delta.Fields
	contents

	mutex    sync.Mutex
	latest   *inspect.Snapshot // the one decoded last, without its operations
	latestAt int
}

// DamageError says that a snapshot cannot be read.
type DamageError struct {
	// First is the first snapshot that this damage makes unreadable.
	First int
	Time  time.Time
	Err   error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("the trace is damaged at %s: %v", e.Time.Format(time.DateTime), e.Err)
}

func (e *DamageError) Unwrap() error { return e.Err }

// Open opens the trace in a file, which may still be growing.
func Open(path string) (*Reader, error) {
	// Opening a pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the trace %q: %w", path, bare(err))
	}
	var r *Reader
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file; name a file that \"mpistuck record\" wrote")
	}
	if err == nil {
		r, err = NewReader(file, info.Size())
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("cannot open the trace %q: %w", path, err)
	}
	r.closer = file
	return r, nil
}

// bare drops the operation and path from an error, for a message that has its own.
func bare(err error) error {
	if named, is := errors.AsType[*fs.PathError](err); is {
		return named.Err
	}
	return err
}

// NewReader opens a trace of that size. One that is cut short or damaged opens as far as it is
// sound, and Warning says so.
func NewReader(source io.ReaderAt, size int64) (*Reader, error) {
	r := &Reader{file: io.NewSectionReader(source, 0, size)}
	if err := checkPreamble(r.file); err != nil {
		return nil, err
	}
	first, err := readFrame(r.file, preambleSize)
	var h header
	if err == nil && (first.kind != headerFrame || cbor.Unmarshal(first.payload, &h) != nil) {
		err = delta.ErrMalformed
	}
	if err == nil {
		r.fields, r.contents = delta.NewFields(h.Fields), readContents(r.file, preambleSize+first.size())
		err = r.damage
	}
	switch {
	case r.Len() > 0:
		return r, nil
	case errors.Is(err, delta.ErrTooLarge):
		return nil, fmt.Errorf("%w; it is damaged, or mpistuck did not write it", err)
	case err != nil:
		return nil, fmt.Errorf("%w before its first snapshot; copy it again, or record again", err)
	}
	return nil, errors.New("it holds no snapshot: the recording stopped before its first sample")
}

func checkPreamble(file *io.SectionReader) error {
	preamble := make([]byte, min(file.Size(), preambleSize))
	if err := readFully(file, preamble, 0); err != nil {
		return bare(err)
	}
	switch {
	case len(preamble) == 0:
		return errors.New("it is empty; name a file that \"mpistuck record\" wrote")
	case !strings.HasPrefix(signature, string(preamble[:min(len(preamble), len(signature))])):
		return errors.New("it is not an mpistuck trace; name a file that \"mpistuck record\" wrote, and unpack it if it is in an archive")
	case int64(len(preamble)) < preambleSize:
		return fmt.Errorf("%w before its first snapshot; copy it again", errCutShort)
	}
	if found := binary.LittleEndian.Uint16(preamble[len(signature):]); found > version {
		return fmt.Errorf("it has format version %d, and this mpistuck reads up to %d; open it with a newer mpistuck", found, version)
	}
	return nil
}

// Close closes the file, if Open opened it.
func (r *Reader) Close() error {
	if r.closer == nil {
		return nil
	}
	return r.closer.Close()
}

// Warning says why the trace may end early. It is empty for one that was closed and ends soundly.
func (r *Reader) Warning() string {
	until := r.Time(r.Len() - 1).Format(time.DateTime)
	switch {
	case errors.Is(r.damage, errCutShort):
		return "the trace is cut short; it opens up to its last good frame, at " + until
	case r.damage != nil:
		return fmt.Sprintf("the trace is damaged at byte %d (%v); it opens up to its last good frame, at %s", r.end, r.damage, until)
	case !r.closed:
		return "the trace is cut short, or is still being recorded; it opens up to its last good frame, at " + until
	}
	return ""
}

// Len is the number of snapshots, which is at least 1.
func (r *Reader) Len() int { return len(r.entries) }

// Time is when a snapshot was taken.
func (r *Reader) Time(i int) time.Time { return delta.Moment(r.entries[i].time) }

// Find returns the last snapshot that was taken no later than a time, or else the first.
func (r *Reader) Find(t time.Time) int {
	return max(0, sort.Search(r.Len(), func(i int) bool { return r.Time(i).After(t) })-1)
}

// Nearest returns the snapshot that was taken closest to a time.
func (r *Reader) Nearest(t time.Time) int {
	i := r.Find(t)
	if i+1 < r.Len() && r.Time(i+1).Sub(t) < t.Sub(r.Time(i)) {
		i++
	}
	return i
}

// At returns a snapshot, which the caller must not change. If the file is damaged there, the error
// is a *DamageError.
func (r *Reader) At(i int) (*inspect.Snapshot, error) {
	if i < 0 || i >= r.Len() {
		return nil, fmt.Errorf("the trace has no snapshot %d", i)
	}
	state, err := r.state(i)
	if err != nil {
		return nil, err
	}
	s := *state
	if s.History.Source == nil { // or views would take it for a live job, and open the paths that it names
		s.History.Source = map[string]map[int]string{}
	}
	if s.History.Operations, err = r.operations(r.entries[i]); err != nil {
		return nil, &DamageError{i, r.Time(i), err}
	}
	return &s, nil
}

// Before returns the last snapshot up to number i that can be read, and its number. The error says
// why number i cannot, and may come with a snapshot.
func (r *Reader) Before(i int) (*inspect.Snapshot, int, error) {
	s, first := r.At(i)
	for err := first; s == nil; s, err = r.At(i) {
		damage, is := errors.AsType[*DamageError](err)
		if !is || damage.First == 0 || errors.Is(err, delta.ErrTooLarge) {
			return nil, 0, err
		}
		i = damage.First - 1
	}
	return s, i, first
}

// state decodes from the key frame, or from the latest snapshot if that is on the way.
func (r *Reader) state(i int) (*inspect.Snapshot, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	s, next := &inspect.Snapshot{}, i-int(r.entries[i].depth)
	if r.latest != nil && next <= r.latestAt && r.latestAt <= i {
		s, next = r.latest, r.latestAt+1
	}
	for unchecked := uint64(0); next <= i; next++ {
		e, kind := r.entries[next], byte(deltaFrame)
		if e.depth == 0 {
			kind = keyFrame
		}
		patch, err := r.readPatch(e.offset+int64(e.operations), kind)
		var allocated uint64
		if err == nil {
			s, allocated, err = delta.Apply(s, patch, r.fields)
		}
		if unchecked += allocated; err == nil && (next == i || unchecked > delta.LargestSnapshot/4) {
			unchecked, err = 0, delta.Check(s)
		}
		if err != nil {
			return nil, &DamageError{next, r.Time(next), err}
		}
	}
	r.latest, r.latestAt = s, i
	return s, nil
}

func (r *Reader) readPatch(offset int64, kind byte) ([]byte, error) {
	f, err := readFrame(r.file, offset)
	switch {
	case err != nil:
		return nil, err
	case f.kind != kind:
		return nil, delta.ErrMalformed
	}
	return f.patch()
}

func (r *Reader) operations(e entry) ([]inspect.Operation, error) {
	if e.operations == 0 {
		return nil, nil
	}
	patch, err := r.readPatch(e.offset, operationsFrame)
	if err != nil {
		return nil, err
	}
	if count := delta.Length(patch); count > mostOperations {
		return nil, delta.TooLarge("%d operations between two snapshots", count, mostOperations)
	}
	operations, _, err := delta.Apply(new([]inspect.Operation), patch, r.fields)
	if err == nil {
		err = delta.Weigh(operations)
	}
	return *operations, err
}

// Final returns the number of the last snapshot in which the job was running, or else 0.
func (r *Reader) Final() int {
	i := r.Len() - 1
	for ; i > 0; i-- {
		if s, err := r.state(i); err != nil || !s.Job.Ended {
			break
		}
	}
	return i
}

// Stalled returns the first snapshot after which the ranks that wait at the end made no progress,
// or false if none waits.
func (r *Reader) Stalled() (int, bool) {
	s, last, _ := r.Before(r.Final())
	if s == nil {
		return 0, false
	}
	waiting, quiet := diagnose.Diagnose(s).Waiting, s.Watched
	for i := range s.Ranks {
		if waiting.Contains(s.Ranks[i].Rank) {
			quiet = min(quiet, s.Ranks[i].Trend.Quiet)
		}
	}
	// A rank is read some time into a round, so its clock puts the moment near a snapshot and not on it.
	return min(r.Nearest(r.Time(last).Add(-quiet)), last), len(waiting) > 0
}
