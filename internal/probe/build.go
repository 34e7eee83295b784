// Package probe builds the library that is preloaded into ranks, and reads the segment that it
// publishes. The MPI and verbs halves keep their own sources and readers.
package probe

//go:generate go run ./layoutgen ../..

import (
	"context"
	"crypto/sha256"
	"debug/elf"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// LibraryName is the file name of the built probe.
const LibraryName = "libmpistuck-probe.so"

//go:embed c
var coreSources embed.FS

// Part is one half of the probe.
type Part struct {
	// Sources holds c/*.c and c/*.h, and may hold a version script, c/*.map. All parts are compiled
	// in one folder, so their file names must differ.
	Sources fs.FS
	// Headers are the system headers that it needs beyond libc's. Without them it is left out.
	Headers []string
}

// Library is a built probe.
type Library struct {
	Path    string
	Missing []string // the headers for lack of which a part was left out
	// Notice is set only by the call that compiled it, if the first compiler could not.
	Notice string
}

var flags = []string{
	"-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g1", "-fPIC", "-pthread", "-fvisibility=hidden",
	"-ftls-model=initial-exec", "-fno-plt", "-fexceptions", "-Wall", "-Wextra",
}

// Build returns the probe that was installed with the binary, or else the one in the user's cache,
// which it compiles if need be. MPISTUCK_CFLAGS adds to the compiler's flags, and so rules out the
// installed one.
func Build(ctx context.Context, parts ...Part) (Library, error) {
	if path := installed(); path != "" && len(extraFlags()) == 0 {
		return Library{Path: path}, nil
	}
	b, err := newBuild(parts)
	if err != nil {
		return Library{}, err
	}
	if whole := b.path(nil); exists(whole) {
		return Library{Path: whole}, nil
	}
	library, err := b.withAnyCompiler(ctx)
	if err != nil && ctx.Err() == nil {
		if earlier, found := b.anyInCache(); found {
			return earlier, nil
		}
	}
	return library, err
}

// build is the making of one version of the probe, for one C library.
type build struct {
	parts []Part // the core comes first
	stem  string // of its folders in the cache
}

// newBuild runs nothing, so that a compute node needs no compiler to find what a login node has built.
func newBuild(parts []Part) (*build, error) {
	b := &build{parts: append([]Part{{coreSources, []string{"features.h", "pthread.h"}}}, parts...)}
	key, files := sha256.New(), map[string][]byte{}
	for _, part := range b.parts {
		if err := readSources(part.Sources, files); err != nil {
			return nil, err
		}
	}
	_, _ = fmt.Fprintln(key, runtime.GOARCH, libcVersions(), flags, extraFlags())
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_, _ = fmt.Fprintf(key, "%s %d %s", name, len(files[name]), files[name])
	}
	cache, err := CacheFolder()
	b.stem = filepath.Join(cache, fmt.Sprintf("probe-%.8x-", key.Sum(nil)))
	return b, err
}

// path is where the probe that lacks those headers lies, for this value of CC.
func (b *build) path(missing []string) string {
	return filepath.Join(fmt.Sprintf("%s%.4x", b.stem, sha256.Sum256(fmt.Append(nil, strings.Fields(os.Getenv("CC")), missing))), LibraryName)
}

// missingFile lists, beside a probe, the headers that it was built without.
const missingFile = "missing"

// anyInCache returns the most complete probe that any compiler has built.
func (b *build) anyInCache() (best Library, found bool) {
	entries, _ := os.ReadDir(filepath.Dir(b.stem))
	for _, entry := range entries {
		folder := filepath.Join(filepath.Dir(b.stem), entry.Name())
		list, err := os.ReadFile(filepath.Join(folder, missingFile))
		library := Library{Path: filepath.Join(folder, LibraryName), Missing: strings.Fields(string(list))}
		if err == nil && strings.HasPrefix(folder, b.stem) && exists(library.Path) && (!found || len(library.Missing) < len(best.Missing)) {
			best, found = library, true
		}
	}
	return best, found
}

func (b *build) withAnyCompiler(ctx context.Context) (library Library, err error) {
	err = tryCompilers(ctx, func(cc compiler, earlier error) (err error) {
		var compiled bool
		if library, compiled, err = b.with(ctx, cc); compiled && earlier != nil {
			reason, _, _ := strings.Cut(earlier.Error(), "\n")
			library.Notice = fmt.Sprintf("the probe was built with %s, since %s", cc[0], reason)
		}
		return err
	})
	return library, err
}

func (b *build) with(ctx context.Context, cc compiler) (library Library, compiled bool, err error) {
	files := map[string][]byte{}
	for i, part := range b.parts {
		switch err := cc.findHeaders(ctx, part.Headers); {
		case err != nil && i == 0:
			return Library{}, false, err
		case err != nil:
			library.Missing = append(library.Missing, part.Headers...)
		default:
			if err := readSources(part.Sources, files); err != nil {
				return Library{}, false, err
			}
		}
	}
	library.Path, files[missingFile] = b.path(library.Missing), []byte(strings.Join(library.Missing, "\n"))
	if err = fillCache(library.Path, func(folder string) error { compiled = true; return cc.compile(ctx, folder, files) }); err != nil {
		return Library{}, false, err
	}
	return library, compiled, nil
}

func readSources(sources fs.FS, files map[string][]byte) error {
	names, err := fs.Glob(sources, "c/*")
	for _, name := range names {
		if files[path.Base(name)], err = fs.ReadFile(sources, name); err != nil {
			break
		}
	}
	return err
}

// libcVersions stands for the system's C library: a probe that was linked with a newer one would keep
// programs from starting. It is the one beside the shell's loader.
func libcVersions() (names []string) {
	shell, err := elf.Open("/bin/sh")
	if err != nil {
		return nil
	}
	defer func() { _ = shell.Close() }()
	var loader []byte
	if section := shell.Section(".interp"); section != nil {
		loader, _ = section.Data()
	}
	resolved, _ := filepath.EvalSymlinks(strings.TrimRight(string(loader), "\x00"))
	libc, err := elf.Open(filepath.Join(filepath.Dir(resolved), "libc.so.6"))
	if err != nil {
		return []string{resolved}
	}
	defer func() { _ = libc.Close() }()
	versions, _ := libc.DynamicVersions()
	for _, version := range versions {
		names = append(names, version.Name)
	}
	return names
}
