package sampler

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mpistuck/inspect"
	"mpistuck/internal/lab"
)

// workshop is a folder with a program and its library, which a test may strip or replace.
type workshop struct {
	t      *testing.T
	folder string
}

func newWorkshop(t *testing.T, flags ...string) workshop {
	w := workshop{t, t.TempDir()}
	w.run(append([]string{"gcc", "-g", "-O2", "-shared", "-fPIC", "-o", "libwait.so", source("library.c")}, flags...)...)
	w.run(append([]string{"gcc", "-g", "-o", "app", source("caller.c"), "-L.", "-lwait", "-Wl,-rpath,$ORIGIN"}, flags...)...)
	return w
}

func (w workshop) run(command ...string) {
	w.t.Helper()
	tool := exec.Command(command[0], command[1:]...)
	tool.Dir = w.folder
	if output, err := tool.CombinedOutput(); err != nil {
		w.t.Fatalf("%q: %v\n%s", command, err, output)
	}
}

// rebuild replaces a file with one of the same code and other lines.
func (w workshop) rebuild(output, name string, flags ...string) {
	text, err := os.ReadFile(source(name))
	must(w.t, err)
	must(w.t, os.WriteFile(filepath.Join(w.folder, name), append([]byte("\n\n\n"), text...), 0o600))
	w.run(append([]string{"gcc", "-g", "-o", output, name}, flags...)...)
}

func (w workshop) start() subject { return start(w.t, filepath.Join(w.folder, "app")) }

// places lists the frames from the library's static function to main.
func places(stack inspect.Stack) (list []string) {
	for _, f := range stack.Frames[1:min(4, len(stack.Frames))] {
		text, _, _ := strings.Cut(f.Place(), "+0x")
		list = append(list, text)
	}
	return list
}

func wantPlaces(t *testing.T, stack inspect.Stack, want ...string) {
	t.Helper()
	if got := places(stack); !slices.Equal(got, want) || stack.Truncated != "" {
		t.Errorf("got %q (%s), want %q", got, stack.Truncated, want)
	}
}

func fullPlaces(t *testing.T) []string {
	return []string{lineOf(t, "library.c", "hidden"), lineOf(t, "library.c", "exported"), lineOf(t, "caller.c", "main")}
}

func TestStrippedLibraryGetsNoNearestName(t *testing.T) {
	w := newWorkshop(t)
	w.run("strip", "libwait.so")
	p := w.start().asleep()
	wantPlaces(t, mainStack(p), "libwait.so", "exported", lineOf(t, "caller.c", "main"))
	if f := mainStack(p).Frames[1]; f.Function != "" || f.Offset == 0 || !slices.Contains(p.Libraries, f.Library) {
		t.Errorf("got %+v among %q", f, p.Libraries)
	}
}

func TestDebugFileByBuildID(t *testing.T) {
	// Only libc6-dbg knows this static function.
	if names := functions(mainStack(newWorkshop(t).start().asleep())); !slices.Contains(names, "__libc_start_call_main") {
		t.Errorf("got %q", names)
	}
}

var withAndWithoutBuildID = []string{"-Wl,--build-id", "-Wl,--build-id=none"}

func TestDebugLink(t *testing.T) {
	for _, flag := range withAndWithoutBuildID {
		t.Run(flag, func(t *testing.T) {
			w := newWorkshop(t, flag)
			w.run("objcopy", "--only-keep-debug", "--compress-debug-sections", "libwait.so", "wait.debug")
			w.run("objcopy", "--strip-all", "--add-gnu-debuglink=wait.debug", "libwait.so")
			wantPlaces(t, mainStack(w.start().asleep()), fullPlaces(t)...)

			w.rebuild("wait.debug", "library.c", "-O2", "-shared", "-fPIC", flag)
			wantPlaces(t, mainStack(w.start().asleep()), "libwait.so", "exported", lineOf(t, "caller.c", "main"))
		})
	}
}

func TestRebuiltFilesGiveNoWrongLines(t *testing.T) {
	for _, flag := range withAndWithoutBuildID {
		t.Run(flag, func(t *testing.T) {
			w := newWorkshop(t, flag)
			s := w.start()
			s.asleep()
			w.rebuild("libwait.so", "library.c", "-O2", "-shared", "-fPIC", flag)
			w.rebuild("app", "caller.c", "-L.", "-lwait", "-Wl,-rpath,$ORIGIN", flag)

			// Without map_files the old library exists only in memory, where it has no lines.
			wantPlaces(t, mainStack(sampleAs(t, withoutMapFiles, s.PID)), "libwait.so", "exported", lineOf(t, "caller.c", "main"))
			wantPlaces(t, mainStack(s.sample()), fullPlaces(t)...)

			// One Sampler tells the two builds apart.
			rebuilt := w.start()
			rebuilt.Sampler = s.Sampler
			if got := places(mainStack(rebuilt.asleep())); slices.Contains(got, lineOf(t, "library.c", "hidden")) || !strings.HasPrefix(got[0], "library.c:") {
				t.Errorf("the new build shows %q", got)
			}
		})
	}
}

func TestOtherNamespaces(t *testing.T) {
	inside, outside := newWorkshop(t), newWorkshop(t)
	outside.rebuild("libwait.so", "library.c", "-O2", "-shared", "-fPIC")
	unshare := []string{"unshare", "--user", "--map-root-user", "--mount", "--pid", "--fork"}
	s := start(t, append(unshare, "sh", "-c", `mount --bind "$0" "$1" && exec "$1/app"`, inside.folder, outside.folder)...)
	inner := func(s subject) subject {
		return subject{&lab.Job{PID: s.Processes()[1], Folder: s.Folder}, s.Sampler, t}
	}
	inner(s).asleep()
	wantPlaces(t, mainStack(sampleAs(t, withoutMapFiles, inner(s).PID)), fullPlaces(t)...)

	p := inner(start(t, append(unshare, build(t, "waits.c"))...)).asleep()
	if lock := named(t, p, "mutex").Syscall.Lock; lock == nil || lock.Owner != p.Threads[0].TID {
		t.Errorf("got %+v, want thread %d as the owner", lock, p.Threads[0].TID)
	}
}
