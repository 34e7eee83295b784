package task

import (
	"errors"
	"strings"
	"testing"
	"time"
)

const statTail = " S 1 2 3 0 -1 4194304 70 0 3 0 12 8 0 0 20 0 1 0 4242 8192 100 0 1 2 140000 0"

func FuzzStat(f *testing.F) {
	for _, name := range []string{"app", "a) R (b", "", "two\nlines"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = parseStat(name)
		want := Stat{Name: name, State: "S", Faults: 73, CPU: 200 * time.Millisecond, User: 120 * time.Millisecond, Started: 4242, Size: 8192, StackStart: 140000}
		if got, err := parseStat("7 (" + name + ")" + statTail); got != want || err != nil {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestParseRest(t *testing.T) {
	for text, want := range map[string]Rest{
		"7 0x10 0x2 0xffffffff 0x0 0x0 0x6 0x7ffc 0x401000": {7, [6]uint64{16, 2, 0xffffffff, 0, 0, 6}, 0x7ffc, 0x401000},
		"-1 0x7ffc 0x401000": {Syscall: -1, SP: 0x7ffc, PC: 0x401000},
	} {
		if got, err := parseRest(text); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	if _, err := parseRest("running"); !errors.Is(err, ErrRunning) {
		t.Errorf("got %v", err)
	}
}

func FuzzRest(f *testing.F) {
	f.Add("-1 0x7ffc 0x401000")
	f.Add("7 0x1")
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := parseRest(text); err != nil && got != (Rest{}) {
			t.Errorf("got both %+v and %v", got, err)
		}
	})
}

func TestDenialsNameTheCauseAndTheFix(t *testing.T) {
	for _, test := range []struct {
		rights   rights
		why, fix string
	}{
		{rights{us: 1000, owner: 1001, ownerName: "hpc", yama: 1}, "user hpc", "mpistuck dump --pid 42"},
		{rights{us: 0, owner: 1001, tracer: 9, tracerName: "gdb"}, "gdb (pid 9)", "detach"},
		{rights{us: 1000, owner: 1000, yama: 1}, "ptrace_scope is 1", "mpistuck run"},
		{rights{us: 1000, owner: 1000, yama: 2}, "ptrace_scope is 2", "as root"},
		{rights{yama: 3}, "ptrace_scope is 3", "reboot"},
		{rights{yama: 1}, "security policy", "CAP_SYS_PTRACE"},
	} {
		if got := test.rights.explain(42); !strings.Contains(got.Why, test.why) || !strings.Contains(got.Fix, test.fix) {
			t.Errorf("%+v: got %v", test.rights, got)
		}
	}
}
