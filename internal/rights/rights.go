// Package rights lets root open files as a job's owner would. A job chooses the paths in its debug
// information, and must not be able to put a file of root's into a report.
package rights

import (
	"fmt"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// nobody is the kernel's overflow id, which stands in for the group of a user who has no account.
const nobody = 65534

// As calls read with the file rights of a user, who is given by name or id. It is a plain call
// unless root reads for another user.
func As[T any](name string, read func() (T, error)) (result T, err error) {
	if os.Geteuid() != 0 || name == "" {
		return read()
	}
	uid, groups, err := identify(name)
	if err != nil {
		return result, err
	}
	if uid == 0 {
		return read()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread is never unlocked, so it ends with the goroutine, and its rights with it.
		runtime.LockOSThread()
		if err = become(uid, groups); err == nil {
			result, err = read()
		}
	}()
	<-done
	return result, err
}

// identify returns the user's own group first.
func identify(name string) (uid int, groups []uint32, err error) {
	account, err := user.Lookup(name)
	if err != nil {
		if uid, err = strconv.Atoi(name); err != nil {
			return 0, nil, fmt.Errorf("its owner %q is unknown here", name)
		}
		return uid, []uint32{nobody}, nil
	}
	others, _ := account.GroupIds()
	for _, id := range append([]string{account.Gid}, others...) {
		if gid, err := strconv.ParseUint(id, 10, 32); err == nil {
			groups = append(groups, uint32(gid))
		}
	}
	uid, err = strconv.Atoi(account.Uid)
	return uid, append(groups, nobody), err
}

// become uses raw calls, which change one thread where Go's would change them all.
func become(uid int, groups []uint32) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0])), 0); errno != 0 {
		return fmt.Errorf("cannot take on the groups of user %d: %w", uid, errno)
	}
	_, _ = unix.SetfsgidRetGid(int(groups[0]))
	_, _ = unix.SetfsuidRetUid(uid)
	// These calls report no failure, but they return the id that was in force.
	if now, _ := unix.SetfsuidRetUid(uid); now != uid {
		return fmt.Errorf("cannot take on the rights of user %d", uid)
	}
	return nil
}
