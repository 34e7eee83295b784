// Package python reads the Python stacks of a process.
package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"mpistuck/inspect"
)

// ErrNoPySpy means that py-spy is not installed.
var ErrNoPySpy = errors.New("py-spy is not on PATH")

// IsPython reports whether a process with these libraries runs Python.
func IsPython(libraries []string) bool {
	return slices.ContainsFunc(libraries, func(file string) bool {
		return strings.HasPrefix(strings.TrimPrefix(path.Base(file), "lib"), "python")
	})
}

// Python returns the Python stacks of a process. py-spy reads them without stopping it.
func Python(ctx context.Context, pid int) ([]inspect.PythonThread, error) {
	spy, err := exec.LookPath("py-spy")
	if err != nil {
		return nil, ErrNoPySpy
	}
	command := exec.CommandContext(ctx, spy, "dump", "--nonblocking", "--json", "--pid", strconv.Itoa(pid))
	command.WaitDelay = 100 * time.Millisecond
	output, err := command.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed && len(exit.Stderr) > 0 {
		reason, _, _ := strings.Cut(strings.TrimSpace(string(exit.Stderr)), "\n")
		err = errors.New(reason)
	}
	if err != nil {
		return nil, fmt.Errorf("py-spy failed: %w", err)
	}
	return parsePySpy(output)
}

func parsePySpy(output []byte) ([]inspect.PythonThread, error) {
	const mostThreads, mostFrames = 64, 128
	var dump []struct {
		TID    int `json:"os_thread_id"`
		Frames []struct {
			Name, Filename string
			Line           int
		}
	}
	if err := json.Unmarshal(output, &dump); err != nil {
		return nil, fmt.Errorf("py-spy's answer could not be read: %w", err)
	}
	threads := []inspect.PythonThread{}
	for _, t := range dump[:min(len(dump), mostThreads)] {
		thread := inspect.PythonThread{TID: t.TID}
		for _, f := range t.Frames[:min(len(t.Frames), mostFrames)] {
			thread.Frames = append(thread.Frames, inspect.Frame{Function: f.Name, File: f.Filename, Line: f.Line})
		}
		threads = append(threads, thread)
	}
	slices.SortStableFunc(threads, func(a, b inspect.PythonThread) int { return a.TID - b.TID })
	return threads, nil
}
