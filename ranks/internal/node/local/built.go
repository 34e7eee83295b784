package local

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"mpistuck/inspect"
)

// readBuilt dates the code that a rank runs. Only its node can, and only from the files that are
// mapped, since a path may lead to a later build.
func (m *member) readBuilt(r *reading) {
	const tick = 10 * time.Millisecond // USER_HZ is 100
	var up unix.Timespec
	if m.details.began.IsZero() && m.process.Started != 0 && unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) == nil {
		m.details.began = time.Unix(0, time.Now().UnixNano()-up.Nano()).Add(time.Duration(m.process.Started) * tick)
	}
	var paths []string
	for _, stack := range r.stacks {
		for _, frame := range stack.Frames {
			if frame.Line > 0 && !slices.Contains(paths, frame.Library) {
				paths = append(paths, frame.Library)
			}
		}
	}
	slices.Sort(paths)
	r.Process.Began = m.details.began
	for _, path := range paths {
		if modified, known := m.process.Modified(path); known {
			r.Process.Built = append(r.Process.Built, inspect.BuiltFile{Path: path, Modified: modified})
		}
	}
}
