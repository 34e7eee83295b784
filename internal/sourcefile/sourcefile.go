// Package sourcefile reads the files that a job's debug information names.
package sourcefile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"mpistuck/internal/rights"
	"mpistuck/internal/words"
)

const largest = 4 << 20

// File is a source file's text.
type File struct {
	Lines    []string
	Modified time.Time
}

// Read may be given a pipe, a device, or a file on the very mount that hung the job, so callers set a
// deadline. Root reads with the rights of the job's owner.
func Read(path, owner string) (File, error) {
	return rights.As(owner, func() (File, error) { return readRegular(path) })
}

func readRegular(path string) (File, error) {
	if !filepath.IsAbs(path) {
		return File{}, errors.New("the debug information does not give its folder")
	}
	// Merely opening a device can act on it, so look first.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return File{}, err
	case !info.Mode().IsRegular() || info.Size() == 0:
		return File{}, errors.New("it is empty, or no regular file")
	case info.Size() > largest:
		return File{}, errors.New("it is larger than " + words.Bytes(largest))
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return File{}, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, info.Size()))
	return File{Lines: strings.Split(strings.TrimSuffix(string(text), "\n"), "\n"), Modified: info.ModTime()}, err
}
