package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	commandTimeout = 10 * time.Second
	pollInterval   = 2 * time.Millisecond
)

// Command has the probe's control thread carry out an action of one half, and returns the count that
// it answers with. A refusal is a syscall.Errno.
func (s *Segment) Command(ctx context.Context, id SectionID, action uint32, arguments [3]uint64) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	const at = unsafe.Offsetof(coreTables{}.mailbox)
	unlock, err := s.claim(at)
	if err != nil {
		return 0, err
	}
	defer unlock()
	core, err := s.core()
	if err != nil {
		return 0, err
	}
	limit, _ := ctx.Deadline()
	command := mailbox{
		expires:   uint64(Now() + time.Until(limit).Milliseconds()),
		arguments: arguments, section: uint32(id), action: action, asked: core.mailbox.asked + 1,
	}
	_, err = s.storage.WriteAt(bytesOf([]mailbox{command})[:unsafe.Offsetof(command.asked)], int64(at))
	if err == nil {
		err = write(s, at+unsafe.Offsetof(command.asked), command.asked)
	}
	if err != nil {
		return 0, err
	}
	if _, err = s.await(ctx, func(c coreTables) bool { return c.mailbox.answered == command.asked }); err != nil {
		_ = write(s, at+unsafe.Offsetof(command.expires), uint64(0))
		return 0, fmt.Errorf("the probe did not answer; the process may be stopped: %w", err)
	}
	// The result lies before the mark that it is ready, so it takes a second read.
	if core, err = s.core(); err == nil && core.mailbox.result < 0 {
		return 0, syscall.Errno(-core.mailbox.result)
	}
	return int(core.mailbox.result), err
}

// claim keeps other mpistucks from one part of the core section. The kernel ends the claim if this
// process dies.
func (s *Segment) claim(offset uintptr) (release func(), err error) {
	file, isFile := s.storage.(*os.File)
	if !isFile {
		return func() {}, nil
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(offset), Len: 1}
	if unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock) != nil {
		return nil, errors.New("another mpistuck is acting on this process; try again when it is done")
	}
	return func() {
		lock.Type = unix.F_UNLCK
		_ = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock)
	}, nil
}

func write[T uint32 | uint64](s *Segment, offset uintptr, value T) error {
	_, err := s.storage.WriteAt(bytesOf([]T{value}), int64(offset))
	return err
}

func (s *Segment) await(ctx context.Context, done func(coreTables) bool) (coreTables, error) {
	for {
		core, err := s.core()
		if err != nil || done(core) {
			return core, err
		}
		select {
		case <-ctx.Done():
			return core, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}
