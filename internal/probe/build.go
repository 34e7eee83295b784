// Package probe builds the library that is preloaded into ranks, and reads the segment that it
// publishes. The MPI and verbs halves keep their own sources and readers.
package probe

//go:generate go run ./layoutgen ../..

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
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
}

var flags = []string{
	"-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g1", "-fPIC", "-pthread", "-fvisibility=hidden",
	"-ftls-model=initial-exec", "-fno-plt", "-fexceptions", "-Wall", "-Wextra",
}

// Build returns the probe that was installed with the binary, or else the one in the user's cache,
// which it compiles if need be. MPISTUCK_CFLAGS adds to the compiler's flags, and so rules out the
// installed one.
func Build(ctx context.Context, parts ...Part) (Library, error) {
	if path := installed(); path != "" && os.Getenv("MPISTUCK_CFLAGS") == "" {
		return Library{Path: path}, nil
	}
	cc, err := findCompiler()
	if err != nil {
		return Library{}, err
	}
	var library Library
	key := sha256.New()
	files := map[string][]byte{}
	// libc's headers stand for its version.
	for _, part := range append([]Part{{coreSources, []string{"features.h", "pthread.h"}}}, parts...) {
		headers, err := cc.preprocess(ctx, part.Headers)
		switch {
		case err != nil && len(files) == 0:
			return Library{}, fmt.Errorf("%w; install the C library's headers (libc6-dev or glibc-devel), or set CC to a compiler that works", err)
		case err != nil:
			library.Missing = append(library.Missing, part.Headers...)
			continue
		}
		key.Write(headers)
		if err := readSources(part.Sources, files); err != nil {
			return Library{}, err
		}
	}
	_, _ = fmt.Fprintln(key, runtime.GOARCH, flags, cc)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_, _ = fmt.Fprintf(key, "%s %d %s", name, len(files[name]), files[name])
	}
	cache, err := CacheFolder()
	if err != nil {
		return Library{}, err
	}
	library.Path = filepath.Join(cache, fmt.Sprintf("probe-%x", key.Sum(nil)[:8]), LibraryName)
	return library, fillCache(library.Path, func(folder string) error { return cc.compile(ctx, folder, files) })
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

// compiler is a command with its leading arguments.
type compiler []string

func findCompiler() (compiler, error) {
	extra := strings.Fields(os.Getenv("MPISTUCK_CFLAGS"))
	if cc := strings.Fields(os.Getenv("CC")); len(cc) > 0 {
		if _, err := exec.LookPath(cc[0]); err != nil {
			return nil, fmt.Errorf("the probe needs a C compiler, and CC names %q, which was not found; correct or unset CC", cc[0])
		}
		return append(cc, extra...), nil
	}
	for _, name := range []string{"gcc", "cc", "clang"} {
		if _, err := exec.LookPath(name); err == nil {
			return append(compiler{name}, extra...), nil
		}
	}
	return nil, errors.New("the probe needs a C compiler once, and there is none on PATH; install gcc, load its module, or set CC")
}

func (cc compiler) run(ctx context.Context, folder, input string, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, cc[0], slices.Concat(cc[1:], args)...)
	command.Dir, command.Stdin = folder, strings.NewReader(input)
	output, err := command.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		err = fmt.Errorf("%w\n%s", err, strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil {
		return nil, fmt.Errorf("%s could not compile the probe: %w", cc[0], err)
	}
	return output, nil
}

func (cc compiler) preprocess(ctx context.Context, headers []string) ([]byte, error) {
	if len(headers) == 0 {
		return nil, nil
	}
	return cc.run(ctx, "", "#include <"+strings.Join(headers, ">\n#include <")+">\n", "-E", "-P", "-dD", "-x", "c", "-")
}

// compile leaves the sources beside the library, where a debugger finds them.
func (cc compiler) compile(ctx context.Context, folder string, files map[string][]byte) error {
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if err := os.WriteFile(filepath.Join(folder, name), files[name], 0o644); err != nil {
			return err
		}
	}
	link := append(slices.Clone(flags), "-shared", "-o", LibraryName)
	link = append(link, "-Wl,--as-needed")       // CC may be mpicc, and must not bring its MPI along
	link = append(link, "-Wl,--hash-style=both") // the older table tells how many symbols there are
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8)) // a login node is shared
	for _, name := range names {
		switch path.Ext(name) {
		case ".c":
			object := name + ".o"
			link = append(link, object)
			defer func() { _ = os.Remove(filepath.Join(folder, object)) }()
			group.Go(func() error {
				_, err := cc.run(groupCtx, folder, "", append(slices.Clone(flags), "-c", "-o", object, name)...)
				return err
			})
		case ".map":
			link = append(link, "-Wl,--version-script="+name)
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	_, err := cc.run(ctx, folder, "", append(link, "-ldl")...)
	return err
}

// Compile runs the C compiler that builds the probe in a folder, with source on its standard input.
func Compile(ctx context.Context, folder, source string, args ...string) error {
	cc, err := findCompiler()
	if err == nil {
		_, err = cc.run(ctx, folder, source, append(args, "-x", "c", "-")...)
	}
	return err
}
