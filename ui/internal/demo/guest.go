package demo

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/kballard/go-shellquote"
)

// StageVariable gives the mpistuck in the guest the folder that the one outside prepared.
const StageVariable = "MPISTUCK_DEMO_STAGE"

// Staged returns the stage that was prepared outside the guest, or nil on the host.
func (d Demo) Staged() *Stage {
	if folder := os.Getenv(StageVariable); folder != "" {
		return &Stage{Demo: d, folder: folder}
	}
	return nil
}

// GuestLacks says what keeps this machine from booting the Soft-RoCE guest, if anything does.
func GuestLacks() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("the guest is for amd64, not %s", runtime.GOARCH)
	}
	for _, tool := range []string{"qemu-system-x86_64", "busybox", "cpio", "apt-get"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("the guest needs %s", tool)
		}
	}
	return nil
}

// InGuest runs "mpistuck demo" in the guest, on this process's terminal if it has one. The guest is
// too slow to compile, so the probe is built first, in the stage.
func (s *Stage) InGuest(ctx context.Context, self string, terminal bool) error {
	cache := "MPISTUCK_CACHE=" + filepath.Join(s.folder, "cache")
	if err := s.run(ctx, "env", cache, self, "env"); err != nil {
		return err
	}
	inner := shellquote.Join("env", cache, StageVariable+"=/tmp/stage", "PROGRAM="+filepath.Join(s.folder, s.Name), self, "demo", s.Name)
	// A scenario mounts a scratch image in its folder, which the one shared with the host cannot hold.
	guest := s.command(ctx, "bash", s.fixture("lab/rdma-guest"), "mkdir /tmp/stage && cp -r fixtures /tmp/stage && "+inner)
	guest.Env = append(os.Environ(), "LAB_TIMEOUT=86400", "LAB_SHARE="+filepath.Dir(self))
	if terminal {
		guest.Env, guest.Stdin = append(guest.Env, "LAB_TERMINAL=1"), os.Stdin
	}
	guest.Stdout, guest.Stderr = os.Stdout, os.Stderr
	guest.Cancel = func() error { return guest.Process.Signal(syscall.SIGTERM) }
	if err := guest.Run(); err != nil {
		return fmt.Errorf("the demo failed in the guest: %w", err)
	}
	return nil
}
