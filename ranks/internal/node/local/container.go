package local

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/deadline"
	"mpistuck/internal/probe"
	"mpistuck/internal/sourcefile"
	"mpistuck/ranks/internal/proc/resources"
	"mpistuck/ranks/internal/proc/task"
)

// asSeenBy returns the path here of a file as a process sees it.
func asSeenBy(pid int, file string) string { return task.ID{PID: pid, TID: pid}.Path("root") + file }

// lostProbe returns the path of a probe that a process was told to load, and that it cannot see.
func lostProbe(pid int) string {
	for _, library := range resources.Preloads(pid) {
		if path.IsAbs(library) && strings.HasPrefix(path.Base(library), probe.LibraryName) {
			if _, err := os.Stat(asSeenBy(pid, library)); errors.Is(err, fs.ErrNotExist) {
				return library
			}
		}
	}
	return ""
}

// containedSources are the source files that a rank sees and its host does not.
type containedSources struct {
	guard deadline.Guard
	files map[string]sourcefile.File // empty for a file that is none of those
}

// readSources sends lines along from a container's files, which the front end has no way to open.
func (m *member) readSources(ctx context.Context, r *reading) {
	sites, pid, owner, known := r.sites(), m.pid, strconv.Itoa(m.found.UID), &m.details.sources
	ctx, cancel := context.WithTimeout(ctx, rankDeadline/4)
	defer cancel()
	r.Process.Sources, _ = deadline.Guarded(ctx, &known.guard, func() (excerpts []inspect.SourceExcerpt, _ error) {
		const reach, widest = 12, 400
		own, _ := os.Readlink("/proc/self/ns/mnt")
		if theirs, _ := os.Readlink(task.ID{PID: pid, TID: pid}.Path("ns/mnt")); theirs == own {
			return nil, nil
		}
		for _, site := range sites {
			file := known.read(pid, owner, site.File)
			if site.Line > len(file.Lines) {
				continue
			}
			lines := map[int]string{}
			for n := max(1, site.Line-reach); n <= min(len(file.Lines), site.Line+reach); n++ {
				lines[n] = file.Lines[n-1][:min(len(file.Lines[n-1]), widest)]
			}
			excerpts = append(excerpts, inspect.SourceExcerpt{Path: site.File, Modified: file.Modified, Lines: lines})
		}
		return excerpts, nil
	})
}

func (c *containedSources) read(pid int, owner, name string) sourcefile.File {
	const mostFiles = 16
	file, known := c.files[name]
	if known {
		return file
	}
	if c.files == nil || len(c.files) >= mostFiles {
		c.files = map[string]sourcefile.File{}
	}
	outside, _ := os.Stat(name)
	if inside, err := os.Stat(asSeenBy(pid, name)); err == nil && (outside == nil || !os.SameFile(inside, outside)) {
		file, _ = sourcefile.Read(asSeenBy(pid, name), owner)
	}
	c.files[name] = file
	return file
}

// sites are the first few lines of the user's own code that a report on the rank may show.
func (r *reading) sites() (sites []inspect.Frame) {
	const most = 8
	add := func(f inspect.Frame) {
		same := func(other inspect.Frame) bool { return other.File == f.File && other.Line == f.Line }
		if len(sites) < most && f.Line > 0 && path.IsAbs(f.File) && f.IsOwn() && !slices.ContainsFunc(sites, same) {
			sites = append(sites, f)
		}
	}
	for _, t := range r.Threads {
		for _, f := range r.stacks[t.Stack].Frames {
			add(f)
		}
	}
	for i := 0; r.MPI != nil && i < len(r.MPI.Requests); i++ {
		add(r.MPI.Requests[i].Site)
	}
	return sites
}
