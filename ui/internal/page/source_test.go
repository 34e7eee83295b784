package page

import (
	"testing"
	"time"

	"mpistuck/inspect"
)

func TestWhenSourceIsNewerThanTheCode(t *testing.T) {
	at := func(minute int) time.Time { return time.Unix(int64(1000+minute)*60, 0) }
	rank := func(path string, built int) inspect.Rank {
		return inspect.Rank{Process: &inspect.Process{Began: at(10), Built: []inspect.BuiltFile{{Path: path, Modified: at(built)}}}}
	}
	app := []inspect.Rank{{}, rank("/bin/app", 5)}
	for _, c := range []struct {
		name     string
		ranks    []inspect.Rank
		library  string
		modified time.Time
		want     string
	}{
		{"written before the build", app, "/bin/app", at(4), ""},
		{"edited between the build and the start", app, "/bin/app", at(6), "the program"},
		{"one node runs an older copy", []inspect.Rank{rank("/bin/app", 7), rank("/bin/app", 5)}, "/bin/app", at(6), "the program"},
		{"a library", []inspect.Rank{rank("/lib/libfft.so.3", 5)}, "/lib/libfft.so.3", at(6), "the library libfft.so.3"},
		{"generated and compiled by the running job", []inspect.Rank{{Process: &inspect.Process{Began: at(10)}}, rank("/tmp/jit.so", 21)}, "/tmp/jit.so", at(20), ""},
		{"a script that is newer than its interpreter", app, "", at(6), ""},
		{"a script that was edited after the start", app, "", at(11), "the process"},
		{"a library of unknown age", app, "/lib/gone.so", at(11), "the process"},
		{"a recording without times", []inspect.Rank{{Process: &inspect.Process{}}}, "/bin/app", time.Time{}, ""},
	} {
		than, newer := Source{Modified: c.modified}.Newer(&inspect.Snapshot{Ranks: c.ranks}, inspect.Frame{Library: c.library})
		if newer != (c.want != "") || newer && than != c.want {
			t.Errorf("%s: got %q and %v, want %q", c.name, than, newer, c.want)
		}
	}
}
