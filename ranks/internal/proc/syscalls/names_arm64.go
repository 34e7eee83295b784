package syscalls

import "golang.org/x/sys/unix"

var archNames = map[int]string{unix.SYS_FSTATAT: "newfstatat"}
