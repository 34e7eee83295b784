package probe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// CacheFolder returns a folder that only this user can write to, since what lies in it is loaded
// into every rank.
func CacheFolder() (string, error) {
	folder := os.Getenv("MPISTUCK_CACHE")
	if folder == "" {
		folder = filepath.Join(os.TempDir(), fmt.Sprintf("mpistuck-%d", os.Geteuid()))
		if base, err := os.UserCacheDir(); err == nil && preloadable(base) && os.MkdirAll(base, 0o700) == nil && unix.Access(base, unix.W_OK) == nil {
			folder = filepath.Join(base, "mpistuck")
		}
	}
	const fix = "set MPISTUCK_CACHE to another folder of your own"
	folder, err := filepath.Abs(folder)
	if err == nil {
		err = os.MkdirAll(folder, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("no place for the probe: %w; %s", err, fix)
	}
	if !preloadable(folder) {
		return "", fmt.Errorf("LD_PRELOAD cannot name a file in %q, for its space, colon or dollar sign; %s", folder, fix)
	}
	if !private(folder) || exposed(folder) {
		return "", fmt.Errorf("another user owns or can replace %q, and could put a library into your ranks; %s", folder, fix)
	}
	return folder, nil
}

// installed returns the probe that a package put in PREFIX/lib beside PREFIX/bin/mpistuck, or "". It
// must be no easier to replace than the binary.
func installed() string {
	self, err := os.Executable()
	if err != nil {
		return ""
	}
	binary, err := os.Stat(self)
	library := filepath.Join(filepath.Dir(self), "..", "lib", "mpistuck", LibraryName)
	if err != nil || !preloadable(library) {
		return ""
	}
	for path, depth := library, 0; depth < 3; path, depth = filepath.Dir(path), depth+1 {
		info, err := os.Stat(path)
		if err != nil || info.Mode()&0o002 != 0 || owner(info) != 0 && owner(info) != owner(binary) {
			return ""
		}
	}
	return library
}

func owner(info os.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func preloadable(path string) bool { return !strings.ContainsAny(path, " \t\n:$") }

func private(path string) bool {
	mine := func(info os.FileInfo) bool { return owner(info) == os.Geteuid() }
	link, err := os.Lstat(path)
	if err != nil || !mine(link) {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && mine(info) && info.Mode()&0o022 == 0
}

// exposed reports whether a stranger could swap a folder for their own, through one above it. Those
// that a group can write to, like a project's, are trusted as the job's other files are.
func exposed(path string) bool {
	resolved, _ := filepath.EvalSymlinks(path)
	for _, folder := range []string{path, resolved} {
		for len(folder) > 1 {
			folder = filepath.Dir(folder)
			info, err := os.Stat(folder)
			if err != nil || info.Mode()&0o002 != 0 && (info.Mode()&os.ModeSticky == 0 || owner(info) != 0 && owner(info) != os.Geteuid()) {
				return true
			}
		}
	}
	return false
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// fillCache has build make the library's folder unless it exists. The folder appears whole, by a
// rename. The lock only saves racing launches the work, as some filesystems have no locks.
func fillCache(library string, build func(folder string) error) error {
	if exists(library) {
		return nil
	}
	folder := filepath.Dir(library)
	if lock, err := os.Open(filepath.Dir(folder)); err == nil {
		defer func() { _ = lock.Close() }()
		if unix.Flock(int(lock.Fd()), unix.LOCK_EX) == nil && exists(library) {
			return nil
		}
	}
	draft, err := os.MkdirTemp(filepath.Dir(folder), "draft-")
	if err != nil {
		return fmt.Errorf("no place for the probe: %w", err)
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := build(draft); err != nil {
		return err
	}
	for _, path := range []string{filepath.Join(draft, filepath.Base(library)), draft} {
		if err := os.Chmod(path, 0o755); err != nil {
			return err
		}
	}
	if err := os.Rename(draft, folder); err != nil && !exists(library) {
		return fmt.Errorf("the probe's cache is damaged: %w; remove %q", err, folder)
	}
	return nil
}
