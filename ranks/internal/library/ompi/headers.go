package ompi

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/dwarf"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/symbols"
)

// Types finds the layout of each Open MPI once. The zero value is ready, and safe for concurrent use.
type Types struct {
	known sync.Map // *symbols.File → func() (*layout, error)
}

// ErrNoTypes means that neither the library nor any header describes Open MPI's structs.
var ErrNoTypes = errors.New("libmpi has no debug information, and Open MPI's development headers were not found beside it")

// of can take as long as a compiler does, the first time that a user looks at that Open MPI.
func (t *Types) of(library space.Library) (*layout, error) {
	find, _ := t.known.LoadOrStore(library.File, sync.OnceValues(func() (*layout, error) { return findLayout(library) }))
	return find.(func() (*layout, error))()
}

// CheckTypes says why the types of the libmpi at a path cannot be had, if they cannot.
func CheckTypes(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	object, err := symbols.Open(path)
	if err != nil {
		return err
	}
	file := symbols.New(path, object, object.FindDebug("", path))
	defer file.Close()
	_, err = findLayout(space.Library{File: file, Path: path})
	return err
}

func findLayout(library space.Library) (found *layout, err error) {
	err = ErrNoTypes
	if library.WithTypes(func(data *dwarf.Data) { found, err = layoutFrom(data) }); err == nil {
		return found, nil
	}
	if include := findHeaders(library.Path, Version(library)); include != "" {
		if include, err = trusted(include); err != nil {
			return nil, err
		}
		return cachedLayout(include)
	}
	return nil, ErrNoTypes
}

// findHeaders returns the folder that holds the mpi.h of that version, and its internal headers.
func findHeaders(library, version string) string {
	folder := filepath.Dir(library)
	for _, include := range []string{filepath.Join(folder, "../include"), filepath.Join(folder, "openmpi/include")} {
		if isFile(filepath.Join(include, "openmpi/ompi/mca/pml/base/pml_base_sendreq.h")) && headerVersion(filepath.Join(include, "mpi.h")) == version {
			return include
		}
	}
	return ""
}

// trusted keeps root from compiling headers that a job's owner chose, which could include any file.
func trusted(include string) (string, error) {
	include, err := filepath.EvalSymlinks(include)
	for folder := include; err == nil && os.Geteuid() == 0 && folder != "/"; folder = filepath.Dir(folder) {
		var stat syscall.Stat_t
		if err = syscall.Stat(folder, &stat); stat.Uid != 0 || stat.Mode&0o022 != 0 && (folder == include || stat.Mode&syscall.S_ISVTX == 0) {
			err = fmt.Errorf("root does not compile the headers in %s, which another user can change; run mpistuck as the job's owner", include)
		}
	}
	return include, err
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func headerVersion(path string) string {
	if !isFile(path) {
		return ""
	}
	text, _ := os.ReadFile(path)
	_, text, _ = bytes.Cut(text, []byte("#define OMPI_MAJOR_VERSION"))
	parts := regexp.MustCompile(`^\s+(\d+)[^#]*#define OMPI_MINOR_VERSION\s+(\d+)[^#]*#define OMPI_RELEASE_VERSION\s+(\d+)`).FindSubmatch(text)
	if parts == nil {
		return ""
	}
	return string(bytes.Join(parts[1:], []byte(".")))
}

func cachedLayout(include string) (*layout, error) {
	cache, err := probe.CacheFolder()
	if err != nil {
		return nil, err
	}
	config, err := os.Stat(filepath.Join(include, "openmpi/opal_config.h"))
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256(fmt.Append(nil, include, config.Size(), config.ModTime().UnixNano(), wanted, wantedConstants))
	file := filepath.Join(cache, fmt.Sprintf("openmpi-%x.json", key[:8]))
	l := &layout{}
	if text, err := os.ReadFile(file); err == nil && json.Unmarshal(text, l) == nil && l.check() == nil {
		return l, nil
	}
	draft, err := os.MkdirTemp(cache, "draft-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if l, err = compileLayout(include, draft); err != nil {
		return nil, err
	}
	// A cache that cannot be written costs only time.
	if text, err := json.Marshal(l); err == nil && os.WriteFile(filepath.Join(draft, "layout"), text, 0o644) == nil {
		_ = os.Rename(filepath.Join(draft, "layout"), file)
	}
	return l, nil
}

const typesSource = `#include "ompi_config.h"
#include "ompi/communicator/communicator.h"
#include "ompi/mca/pml/base/pml_base_recvreq.h"
#include "ompi/mca/pml/base/pml_base_sendreq.h"
#include "ompi/proc/proc.h"
`

// compileLayout only has the compiler describe the types. Nothing that it makes is run.
func compileLayout(include, folder string) (*layout, error) {
	// The installed headers include this one, which is itself not installed.
	peruse := filepath.Join(folder, "ompi/peruse/peruse.h")
	if err := errors.Join(os.MkdirAll(filepath.Dir(peruse), 0o755), os.WriteFile(peruse, []byte("typedef void *peruse_event_h;\n"), 0o644)); err != nil {
		return nil, err
	}
	const patience = time.Minute
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := probe.Compile(ctx, folder, typesSource, "-g", "-fno-eliminate-unused-debug-types", "-w", "-c", "-o", "types.o",
		"-I", include, "-I", filepath.Join(include, "openmpi"), "-idirafter", "."); err != nil {
		return nil, fmt.Errorf("Open MPI's headers in %s could not be compiled: %s", include, gist(err)) //nolint:staticcheck // a proper name
	}
	object, err := elf.Open(filepath.Join(folder, "types.o"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }()
	data, err := object.DWARF()
	if err != nil {
		return nil, err
	}
	return layoutFrom(data)
}

// gist is the compiler's first error, or else the reason that it did not run.
func gist(err error) string {
	lines := strings.Split(err.Error(), "\n")
	for _, line := range lines {
		if strings.Contains(line, "error:") {
			return line
		}
	}
	return lines[0]
}
