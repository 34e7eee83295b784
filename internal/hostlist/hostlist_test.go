package hostlist

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mpistuck/internal/seeded"
)

// holds checks a result against the hosts, or after a "!" against a part of the error.
func holds(t *testing.T, input string, hosts []string, err error, want string) {
	t.Helper()
	if reason, fails := strings.CutPrefix(want, "!"); fails && !strings.Contains(fmt.Sprint(err), reason) || !fails && strings.Join(hosts, " ") != want {
		t.Errorf("%q gives %q and %v, not %q", input, hosts, err, want)
	}
}

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"n[08-10,20],gpu3": "n08 n09 n10 n20 gpu3",
		"r[1-2]n[1-2].ib":  "r1n1.ib r1n2.ib r2n1.ib r2n2.ib",
		"a:4,b:*, a":       "a b",
		"me@a,fe80::1":     "me@a fe80::1",
		"-oProxyCommand=x": "!looks like an option",
		"a;reboot":         "!not a host name",
		"n[3-1]":           "!rising range",
		"n[1-2":            "!closing bracket",
		"n[1-1000000000]":  "!more than",
		"[0-999][0-999]":   "!more than",
	} {
		hosts, err := Expand(list)
		holds(t, list, hosts, err, want)
	}
}

func TestHostfiles(t *testing.T) {
	for text, want := range map[string]string{
		"# Open MPI\nn1 slots=4 max_slots=8\n\nn2\tslots = 2 # spare\n": "n1 n2",
		"n1:4\r\nn2:4 ifhn=n2-ib\r\nn3:2:binding=core":                  "n1 n2 n3",
		"n1.site\nn1.site\nn2.site\nn1.site\n":                          "n1.site n2.site",
		"n1 16\nn2 16\n":                                                "n1 n2",
		"rank 0=n1 slot=0\nrank 1=n2 slot=1":                            "n1 n2",
		"n[1-3]\n^n2":                                                   "n1 n3",
		"\ufeffn1\rn2":                                                  "n1 n2",
		"\xff\xfen\x001\x00\r\x00\n\x00":                                "n1",
		"fe80::1 slots=2":                                               "fe80::1",
		"# nothing\n":                                                   "!names no host",
		"n1\nthe spare nodes\n":                                         "!line 2",
		"n1\n-n2":                                                       "!looks like an option",
	} {
		hosts, err := ParseFile([]byte(text))
		holds(t, text, hosts, err, want)
	}
}

func TestCompressedListsExpandAgain(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		hosts := Unique(rapid.SliceOf(rapid.StringMatching(`(n|gpu-|r1n)0?[0-9]{0,2}`)).Draw(t, "hosts"))
		if again, err := Expand(Compress(hosts)); err != nil || !slices.Equal(again, hosts) {
			t.Fatalf("%q gives %q and %v", Compress(hosts), again, err)
		}
	})
}

func FuzzHosts(f *testing.F) {
	f.Add("n[01-16,20],gpu3:4")
	f.Add("# x\nn1 slots=4\r\nrank 1=n2 slot=0\n^n3")
	f.Fuzz(func(t *testing.T, text string) {
		listed, _ := Expand(text)
		filed, _ := ParseFile([]byte(text))
		for _, host := range append(listed, filed...) {
			if host == "" || host[0] == '-' || strings.ContainsAny(host, " \t\r\n;&|$`'\"\\<>*?(){}[]\x1b") {
				t.Fatalf("%q gives the host %q", text, host)
			}
		}
	})
}
