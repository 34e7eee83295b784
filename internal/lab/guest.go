package lab

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sync/errgroup"
)

const inGuest = "LAB_IN_GUEST"

// Files in the folder that the host and its guests share.
const (
	peerCommand = "peer-command"
	peerDone    = "peer-done"
)

var guestBuilds []func() error

// ForGuest has the host run build before it boots the guest, which is too slow to compile and
// cannot write to the cache. Call it from a package-level declaration. In the guest, the result
// runs build again, which must then find its work done.
func ForGuest(build func() (string, error)) func(testing.TB) string {
	guestBuilds = append(guestBuilds, func() error { _, err := build(); return err })
	return func(t testing.TB) string {
		t.Helper()
		result, err := build()
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
}

// GuestProgram is ForGuest for a source file, named from the top of the repository.
func GuestProgram(compiler, source string, flags ...string) func(testing.TB) string {
	return ForGuest(func() (string, error) { return BuildProgram(compiler, Path(source), flags...) })
}

// GuestMain is the TestMain of a package whose tests need RDMA. It boots the Soft-RoCE guest once,
// and runs the test binary again in there, as root.
func GuestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("skipped: these tests boot a guest")
		return
	}
	if os.Getenv(inGuest) != "" || flag.Lookup("test.list").Value.String() != "" {
		m.Run()
		return
	}
	if err := runInGuest(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: the tests in the guest:", err)
		os.Exit(1)
	}
}

func runInGuest() error {
	folder, err := os.MkdirTemp("", "guest")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	if err := buildForGuest(folder); err != nil {
		return err
	}
	over := make(chan struct{})
	var peer errgroup.Group
	peer.Go(func() error { return bootPeerOnDemand(folder, over) })
	err = boot(folder, shellquote.Join(append([]string{"./tests"}, guestFlags()...)...))
	close(over)
	return errors.Join(err, os.WriteFile(filepath.Join(folder, peerDone), nil, 0o644), peer.Wait())
}

func boot(folder, command string) error {
	settings := []string{"export", inGuest + "=1", "LAB_TOP=" + Path(), "LAB_CACHE=" + Cache(), "LAB_BINARY=/tmp/bin/mpistuck", "MPISTUCK_CACHE=/tmp/probe"}
	for _, name := range []string{"MPISTUCK_CFLAGS", "CC", "LAB_SOAK", "LAB_PATIENCE"} {
		settings = append(settings, name+"="+os.Getenv(name))
	}
	// As an installed probe, it spares each launch a run of the compiler's preprocessor.
	const install = "install -Dt /tmp/bin mpistuck && install -Dt /tmp/lib/mpistuck probe/*/*.so && cp -r probe /tmp && "
	guest := exec.Command(Path("fixtures/lab/rdma-guest"), install+shellquote.Join(settings...)+" && "+command)
	guest.Dir, guest.Stdout, guest.Stderr = folder, os.Stdout, os.Stderr
	guest.Env = append(os.Environ(), "LAB_CACHE="+Cache(), "LAB_CABLES="+folder, fmt.Sprintf("LAB_TIMEOUT=%.0f", guestTimeout().Seconds()))
	return guest.Run()
}

func bootPeerOnDemand(folder string, over <-chan struct{}) error {
	for {
		select {
		case <-over:
			return nil
		case <-time.After(200 * time.Millisecond):
		}
		if _, err := os.Stat(filepath.Join(folder, peerCommand)); err == nil {
			return boot(folder, fmt.Sprintf("bash -e %s && until [ -e %s ]; do sleep 0.5; done", peerCommand, peerDone))
		}
	}
}

// BootPeer has the host boot a second guest, node2, which runs the script and stays up until the
// test ends. The two guests share their working folder. Only one test may call it.
func BootPeer(t testing.TB, script string) {
	t.Helper()
	if err := errors.Join(os.WriteFile("draft", []byte(script), 0o644), os.Rename("draft", peerCommand)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.WriteFile(peerDone, nil, 0o644) })
}

// guestTimeout ends the guest before "go test" gives up on this process and leaves it running.
func guestTimeout() time.Duration {
	return flag.Lookup("test.timeout").Value.(flag.Getter).Get().(time.Duration)
}

// guestFlags returns the test flags that were given, less those that name files on the host.
func guestFlags() []string {
	flags := []string{"-test.timeout=" + (guestTimeout() * 9 / 10).String()}
	for _, argument := range os.Args[1:] {
		name, _, _ := strings.Cut(strings.TrimPrefix(argument, "-test."), "=")
		if name != "timeout" && !strings.HasSuffix(name, "file") && !strings.HasSuffix(name, "dir") {
			flags = append(flags, argument)
		}
	}
	return flags
}

// buildForGuest builds all that the tests need, and puts the binaries and the probe in the folder.
func buildForGuest(folder string) error {
	binary, err := BuildBinary()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for _, step := range [][]string{
		{"cp", self, "tests"}, {"cp", binary, "mpistuck"},
		{"env", "MPISTUCK_CACHE=" + filepath.Join(folder, "probe"), binary, "run", "--", "true"},
	} {
		command := exec.Command(step[0], step[1:]...)
		command.Dir = folder
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%q: %w\n%s", step, err, output)
		}
	}
	for _, build := range guestBuilds {
		if err := build(); err != nil {
			return err
		}
	}
	return nil
}
