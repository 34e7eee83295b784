package probe

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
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

// compiler is a command with its leading arguments.
type compiler []string

func extraFlags() []string { return strings.Fields(os.Getenv("MPISTUCK_CFLAGS")) }

// tryCompilers begins with CC, which a site's modules may have set to a compiler or wrapper that does
// not take GNU C. Each later try is told why the first failed.
func tryCompilers(ctx context.Context, try func(cc compiler, earlier error) error) error {
	var failure error
	var tried []string
	for i, cc := range []compiler{strings.Fields(os.Getenv("CC")), {"gcc"}, {"clang"}, {"cc"}} {
		if len(cc) == 0 {
			continue
		}
		path, err := exec.LookPath(cc[0])
		if err != nil && i == 0 {
			failure = fmt.Errorf("CC names %q, which was not found", cc[0])
		}
		path, _ = filepath.EvalSymlinks(path)
		if command := fmt.Sprint(path, cc[1:]); err == nil && !slices.Contains(tried, command) {
			if err = try(append(cc, extraFlags()...), failure); err == nil || ctx.Err() != nil {
				return err
			}
			tried, failure = append(tried, command), cmp.Or(failure, err)
		}
	}
	switch {
	case failure == nil:
		return errors.New("the probe needs a C compiler once, and there is none on PATH; install gcc, load its module, or set CC")
	case len(tried) == 0:
		return fmt.Errorf("the probe needs a C compiler, and %w; correct or unset CC, and install gcc", failure)
	}
	return fmt.Errorf("%w; install gcc and the C library's headers (libc6-dev or glibc-devel), or set CC to a compiler that works", failure)
}

func (cc compiler) run(ctx context.Context, folder, input string, args ...string) error {
	command := exec.CommandContext(ctx, cc[0], slices.Concat(cc[1:], args)...)
	command.Dir, command.Stdin = folder, strings.NewReader(input)
	_, err := command.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		err = fmt.Errorf("%w\n%s", err, strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil {
		return fmt.Errorf("%s could not compile the probe: %w", cc[0], err)
	}
	return nil
}

func (cc compiler) findHeaders(ctx context.Context, headers []string) error {
	if len(headers) == 0 {
		return nil
	}
	return cc.run(ctx, "", "#include <"+strings.Join(headers, ">\n#include <")+">\n", "-E", "-x", "c", "-")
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
				return cc.run(groupCtx, folder, "", append(slices.Clone(flags), "-c", "-o", object, name)...)
			})
		case ".map":
			link = append(link, "-Wl,--version-script="+name)
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := cc.run(ctx, folder, "", append(link, "-ldl")...); err != nil || len(extraFlags()) > 0 {
		return err
	}
	return cc.checkNeeds(filepath.Join(folder, LibraryName))
}

// checkNeeds refuses a probe into which a vendor's compiler has linked its own runtime, or MPI. It is
// loaded into every process of a launch, and those that cannot find such a library would not start.
func (cc compiler) checkNeeds(library string) error {
	file, err := elf.Open(library)
	if err != nil {
		return fmt.Errorf("%s made no library of the probe: %w", cc[0], err)
	}
	defer func() { _ = file.Close() }()
	needs, err := file.ImportedLibraries()
	for _, need := range needs {
		name, _, _ := strings.Cut(need, ".so")
		if !strings.HasPrefix(name, "ld-") && !slices.Contains([]string{"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s"}, name) {
			return fmt.Errorf("%s links the probe with %s, which other programs may lack", cc[0], need)
		}
	}
	return err
}

// Compile runs the C compiler that builds the probe in a folder, with source on its standard input.
func Compile(ctx context.Context, folder, source string, args ...string) error {
	return tryCompilers(ctx, func(cc compiler, _ error) error { return cc.run(ctx, folder, source, append(args, "-x", "c", "-")...) })
}
