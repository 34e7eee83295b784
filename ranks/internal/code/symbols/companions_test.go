package symbols

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"mpistuck/internal/lab"
)

func TestDebugInformationWhereverItWasPut(t *testing.T) {
	lab.Real(t)
	const whole = "await_neighbours solver.h:4 hidden_step solver.c:4"
	for name, c := range map[string]struct{ flags, script, want string }{
		"stripped":      {"", "strip app", " :0"},
		"debuglink":     {"", "objcopy --only-keep-debug app app.debug && objcopy -S --add-gnu-debuglink=app.debug app", whole},
		"minidebuginfo": {"", `objcopy --only-keep-debug app all && objcopy -S -K hidden_step all mini && xz mini && objcopy -S --add-section .gnu_debugdata=mini.xz app`, "hidden_step :0"},
		"dwz":           {"", "cp app twin && dwz -m common -M common app twin && readelf -S app | grep -q debugaltlink", whole},
		"split":         {"-gsplit-dwarf", "ls *.dwo", whole},
		"stale split":   {"-gsplit-dwarf", `cp app kept && gcc -g -O1 -gsplit-dwarf "$1" -o app && mv kept app`, "hidden_step solver.h:4"},
		"debuginfod":    {"", `id=buildid/$(readelf -n app | sed -n 's/.*Build ID: //p') && mkdir -p $id && cp app $id/debuginfo && strip app`, whole},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			script := `cd "$0" && gcc -g -O2 ` + c.flags + ` "$1" -o app && objdump -d app | awk '/call.*pause/ { print $1 }' && { ` + c.script + `; } >&2`
			call := lab.Exits(t, lab.RunCommand(t, nil, "sh", "-c", script, folder, lab.Path("ranks/internal/code/symbols/testdata/solver.c")), 0)
			address, err := strconv.ParseUint(strings.Trim(call, ":\n"), 16, 64)
			lab.Must(t, err)
			if t.Setenv("DEBUGINFOD_URLS", ""); name == "debuginfod" {
				t.Setenv("DEBUGINFOD_URLS", "file://"+folder)
				t.Setenv("DEBUGINFOD_CACHE_PATH", t.TempDir())
			}
			path := filepath.Join(folder, "app")
			object, err := Open(path)
			lab.Must(t, err)
			if name == "debuginfod" { // one that outlasts the patience is there for a later look
				lab.Eventually(t, "it is downloaded", func() bool { id, _ := object.BuildID(); return download(id) != nil })
			}
			file := New(path, object, object.FindDebug("", path))
			defer file.Close()
			var got []string
			for _, f := range file.Frames(address) {
				got = append(got, fmt.Sprintf("%s %s:%d", f.Function, f.File[strings.LastIndex(f.File, "/")+1:], f.Line))
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
