// Package lab builds and starts real jobs for tests, and runs the real mpistuck on them.
package lab

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
)

// top is the repository, in which every test starts, but for those in the guest.
var top = func() string {
	folder, _ := os.Getwd()
	for ; len(folder) > 1; folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "go.mod")); err == nil {
			break
		}
	}
	return cmp.Or(os.Getenv("LAB_TOP"), folder)
}()

// Path returns the absolute form of a path that is relative to the top of the repository.
func Path(parts ...string) string { return filepath.Join(append([]string{top}, parts...)...) }

// Cache returns a path in the lab's cache, which other users and the guest can read.
func Cache(parts ...string) string {
	folder := os.Getenv("LAB_CACHE")
	if folder == "" {
		folder = fmt.Sprintf("/var/tmp/mpistuck-lab-%d", os.Getuid())
	}
	return filepath.Join(append([]string{folder}, parts...)...)
}

// BuildBinary builds mpistuck once. LAB_BINARY names one to use instead.
var BuildBinary = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("LAB_BINARY"); given != "" {
		return given, nil
	}
	binary := Cache(fmt.Sprintf("bin-%.4x", sha256.Sum256([]byte(Path()))), "mpistuck")
	build := exec.Command("go", "build", "-o", binary, ".")
	build.Dir, build.Env = Path(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building mpistuck: %w\n%s", err, output)
	}
	return binary, nil
})

// Binary is the path of mpistuck.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := BuildBinary()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// BuildProgram compiles a source file with debug information, unless the cache has the result.
// Headers beside the source and above it count as part of it. Every program is named "app", so that a name can
// give nothing away.
func BuildProgram(compiler, source string, flags ...string) (string, error) {
	key := sha256.New()
	headers, _ := filepath.Glob(filepath.Join(filepath.Dir(source), "*.h"))
	shared, _ := filepath.Glob(filepath.Join(filepath.Dir(source), "..", "*.h"))
	for _, file := range slices.Concat(headers, shared, []string{source}) {
		text, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		key.Write(text)
	}
	_, _ = fmt.Fprintln(key, compiler, source, flags)
	program := Cache("programs", fmt.Sprintf("%.8x", key.Sum(nil)), "app")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	if err := os.MkdirAll(filepath.Dir(program), 0o755); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(filepath.Dir(program), "draft")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	build := exec.Command(compiler, slices.Concat([]string{"-g", "-o", "app", source}, flags)...)
	build.Dir, build.Env = draft, Environment()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", compiler, source, err, output)
	}
	return program, os.Rename(filepath.Join(draft, "app"), program)
}

// Compile is BuildProgram for a test.
func Compile(t testing.TB, compiler, source string, flags ...string) string {
	t.Helper()
	program, err := BuildProgram(compiler, source, flags...)
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// FillCache returns a shell command that puts the probe, which is built once for all tests, in another cache. Other
// tests write beside it, so it is copied alone.
func FillCache(t testing.TB, cache string) string {
	t.Helper()
	built := regexp.MustCompile(regexp.QuoteMeta(Cache("probe")) + `/probe-[^/]+`).FindString(Exits(t, Run(t, "env"), 0))
	return fmt.Sprintf("mkdir -p %s && cp -r %s %[1]s", cache, built)
}
