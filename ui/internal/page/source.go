package page

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/internal/sourcefile"
)

const (
	widestSource   = 200
	sourcePatience = time.Second
)

// Source is a source file, or why it could not be read.
type Source struct {
	lines []string
	kept  map[int]string // in place of lines, the few that a recording holds
	// Modified is zero if it is not known.
	Modified time.Time
	Err      error
	Retry    Retry
}

// Retry is when to ask a file system again that was too slow. It is zero for never.
type Retry struct{ at time.Time }

// Due reports whether that time has come.
func (r Retry) Due() bool { return !r.at.IsZero() && time.Now().After(r.at) }

// Each read of a dead file system keeps a thread, so those are rationed.
const (
	retryAfter    = 30 * time.Second
	mostOpenReads = 32
)

var openReads atomic.Int64

// SourceOf returns a file that a Snapshot names. A recording's paths are another machine's, and may
// be a stranger's choice, so only the lines that it holds are shown.
func SourceOf(s *inspect.Snapshot, path string) Source {
	if s.History.Source == nil {
		if inside, has := SourceInContainer(s, path); has {
			return inside
		}
		return ReadSource(path, s.Job.User)
	}
	return Source{kept: s.History.Source[path], Modified: s.History.SourceModified[path]}
}

// SourceInContainer returns the lines of a file that only the ranks can see, if it is such a file.
func SourceInContainer(s *inspect.Snapshot, path string) (source Source, has bool) {
	source.kept = map[int]string{}
	for i := range s.Ranks {
		for j := 0; s.Ranks[i].Process != nil && j < len(s.Ranks[i].Process.Sources); j++ {
			if excerpt := &s.Ranks[i].Process.Sources[j]; excerpt.Path == path {
				maps.Copy(source.kept, excerpt.Lines)
				source.Modified = excerpt.Modified
			}
		}
	}
	return source, len(source.kept) > 0
}

func (s Source) line(n int) (text string, there bool) {
	if n >= 1 && n <= len(s.lines) {
		return s.lines[n-1], true
	}
	text, there = s.kept[n]
	return text, there
}

// ReadSource reads a file that a job's debug information names. That may be a pipe, a device or a
// file on the very mount that hung the job. Root reads it with the rights of the job's owner.
func ReadSource(path, owner string) Source {
	ctx, cancel := context.WithTimeout(context.Background(), sourcePatience)
	defer cancel()
	source, err := deadline.Run(ctx, func() (Source, error) {
		openReads.Add(1)
		defer openReads.Add(-1)
		file, err := sourcefile.Read(path, owner)
		return Source{lines: file.Lines, Modified: file.Modified}, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		slow := Source{Err: errors.New("its file system did not answer")}
		if openReads.Load() < mostOpenReads {
			slow.Retry.at = time.Now().Add(retryAfter)
		}
		return slow
	}
	if named, is := errors.AsType[*fs.PathError](err); is {
		err = named.Err
	}
	if err != nil {
		return Source{Err: err}
	}
	return source
}

// Newer reports whether the file was changed after the code at a site was built, on any rank, and
// names that code. Where there is no file of code to go by, as for a script, the start of the process counts.
func (s Source) Newer(snapshot *inspect.Snapshot, site inspect.Frame) (than string, newer bool) {
	const skew = time.Second // between the clocks of a node and of a file server
	dated := false
	for i := range snapshot.Ranks {
		r := &snapshot.Ranks[i]
		if r.Process == nil {
			continue
		}
		for _, built := range r.Process.Built {
			if built.Path != site.Library {
				continue
			}
			if dated = true; s.Modified.After(built.Modified) {
				if name := filepath.Base(built.Path); strings.Contains(name, ".so") {
					return "the library " + name, true
				}
				return "the program", true
			}
		}
		newer = newer || !r.Process.Began.IsZero() && s.Modified.After(r.Process.Began.Add(skew))
	}
	return "the process", newer && !dated
}

// Around returns the lines within reach of one, which is marked. Each line's Object is its number.
// It returns none if the file has no such line.
func (s Source) Around(line, reach int) []Line {
	has := func(n int) bool { _, there := s.line(n); return there && n >= 1 }
	if !has(line) {
		return nil
	}
	first, last := line, line
	for line-first < reach && has(first-1) {
		first--
	}
	for last-line < reach && has(last+1) {
		last++
	}
	var lines []Line
	digits := len(strconv.Itoa(last))
	for i := range last - first + 1 {
		n := first + i
		text, _ := s.line(n)
		text = strings.ReplaceAll(strings.TrimRight(text, "\r"), "\t", "    ")
		row := Row(Faint.Ofs("  %*d │ ", digits, n), Plain.Of(text).Cut(widestSource))
		if n == line {
			row = Row(Bad.Ofs("▶ %*d │ ", digits, n), Strong.Of(text).Cut(widestSource))
		}
		row.Object = uint64(n)
		lines = append(lines, row)
	}
	return lines
}

// Excerpt returns the lines within reach of one, by number, for a recording to keep.
func (s Source) Excerpt(line, reach int) map[int]string {
	excerpt := map[int]string{}
	_, exists := s.line(line)
	for n := max(1, line-reach); exists && n-line <= reach; n++ {
		if text, there := s.line(n); there {
			excerpt[n] = strings.Clone(text[:min(len(text), 4*widestSource)])
		}
	}
	return excerpt
}
