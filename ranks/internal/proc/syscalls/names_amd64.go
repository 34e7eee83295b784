package syscalls

import "golang.org/x/sys/unix"

var archNames = map[int]string{
	unix.SYS_POLL: "poll", unix.SYS_SELECT: "select", unix.SYS_EPOLL_WAIT: "epoll_wait", unix.SYS_PAUSE: "pause",
	unix.SYS_OPEN: "open", unix.SYS_CREAT: "creat", unix.SYS_STAT: "stat", unix.SYS_LSTAT: "lstat",
	unix.SYS_NEWFSTATAT: "newfstatat", unix.SYS_ACCESS: "access", unix.SYS_MKDIR: "mkdir",
	unix.SYS_UNLINK: "unlink", unix.SYS_RENAME: "rename", unix.SYS_FORK: "fork", unix.SYS_VFORK: "vfork",
}
