// Package rights lets root open files as a job's owner would. A job chooses the paths in its debug
// information, and must not be able to put a file of root's into a report.
package rights

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"time"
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
	uid, err := UID(name)
	if err != nil {
		return result, fmt.Errorf("its owner %q is unknown here", name)
	}
	if uid == 0 {
		return read()
	}
	groups := groupsOf(name)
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

// groupsOf returns the user's own group first.
func groupsOf(name string) (groups []uint32) {
	for _, id := range ask("-G", name) {
		if gid, err := strconv.ParseUint(id, 10, 32); err == nil {
			groups = append(groups, uint32(gid))
		}
	}
	return append(groups, nobody)
}

// UID returns the id of a user, who is given by name or id.
func UID(name string) (int, error) {
	if account, err := user.Lookup(name); err == nil {
		return strconv.Atoi(account.Uid)
	}
	if uid, err := strconv.ParseUint(name, 10, 31); err == nil {
		return int(uid), nil
	}
	return strconv.Atoi(strings.Join(ask("-u", name), " "))
}

// ask runs id, which knows the accounts of LDAP and its like. A static binary sees only /etc/passwd.
func ask(option, name string) []string {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	answer, _ := exec.CommandContext(ctx, "id", option, "--", name).Output()
	return strings.Fields(string(answer))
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
