package lab

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
)

const inGuest = "LAB_IN_GUEST"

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
	// The guest is root whoever runs this, and mpistuck wants a cache of its user's own.
	command := "cp -r probe /tmp/probe && " + shellquote.Join(slices.Concat([]string{
		"env", inGuest + "=1", "LAB_CACHE=" + Cache(), "LAB_BINARY=" + filepath.Join(folder, "mpistuck"),
		"MPISTUCK_CACHE=/tmp/probe", "MPISTUCK_CFLAGS=" + os.Getenv("MPISTUCK_CFLAGS"), "CC=" + os.Getenv("CC"), "./tests",
	}, guestFlags())...)
	guest := exec.Command(Path("fixtures/lab/rdma-guest"), command)
	guest.Dir, guest.Stdout, guest.Stderr = folder, os.Stdout, os.Stderr
	guest.Env = append(os.Environ(), "LAB_CACHE="+Cache(), fmt.Sprintf("LAB_TIMEOUT=%.0f", guestTimeout().Seconds()))
	return guest.Run()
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
