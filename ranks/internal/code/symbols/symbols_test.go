package symbols

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"mpistuck/internal/lab"
)

func TestReadable(t *testing.T) {
	for symbol, want := range map[string]string{
		"poll@@GLIBC_2.2.5":                     "poll",
		"__GI_raise":                            "raise",
		"exchange.isra.0.cold":                  "exchange",
		"main._omp_fn.1":                        "main",
		"_ZN6solver4GridIdE8exchangeEid.part.0": "solver::Grid<double>::exchange",
		"_ZN6solver4nameB5cxx11Ev":              "solver::name",
		"_ZZ4mainENKUliE_clEi":                  "main::{lambda(int)#1}::operator()",
		"_Znot_mangled":                         "_Znot_mangled",
		"__solver_MOD_step":                     "solver::step",
		"_QMsolverPstep":                        "solver::step",
		"solver_mp_step_":                       "solver::step",
		"MAIN__":                                "MAIN",
		"dgemm_":                                "dgemm",
		"_private_":                             "_private_",
		"_":                                     "_",
	} {
		if got := readable(symbol, true); got != want {
			t.Errorf("%s: got %q, want %q", symbol, got, want)
		}
	}
	if got := readable("next_", false); got != "next_" {
		t.Errorf("a C function lost its underscore: %q", got)
	}
}

func TestThePublicAliasWins(t *testing.T) {
	for _, names := range [][]string{
		{"MPI_Recv", "PMPI_Recv"},
		{"poll", "__poll", "__GI___poll", "__libc_poll"},
		{"mpi_recv", "MPI_RECV", "PMPI_RECV", "mpi_recv_", "pmpi_recv__", "MPI_Recv_f08", "ompi_recv_f"},
	} {
		var aliases []alias
		for _, name := range slices.Backward(names) {
			aliases = append(aliases, alias{name: name})
		}
		if got := slices.MinFunc(aliases, alias.compare).name; got != names[0] {
			t.Errorf("of %q, got %s", names, got)
		}
	}
}

func library(t testing.TB) []byte {
	image, err := os.ReadFile(lab.Compile(t, "gcc", lab.Path("ranks/internal/node/sampler/testdata/library.c"), "-shared", "-O2", "-Wl,-z,noseparate-code"))
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func TestOpenDoesNotWaitOnAFIFO(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libtrap.so")
	if err := unix.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("got %v", err)
	}
}

func TestFileThatShrinksWhileMapped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libwait.so")
	if err := os.WriteFile(path, library(t), 0o600); err != nil {
		t.Fatal(err)
	}
	object, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	file := New(path, object, nil)
	defer file.Close()
	file.Frames(0)
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	text := object.Section(".text")
	if got := file.Frames(text.Addr + text.Size - 1)[0]; got.Function != "exported" || got.Line != 0 {
		t.Errorf("got %+v", got)
	}
}

func FuzzFile(f *testing.F) {
	for address := uint16(0x400); address < 0x600; address += 0x10 {
		f.Add(library(f), address)
	}
	f.Fuzz(func(t *testing.T, image []byte, address uint16) {
		object, err := FromImage(image)
		if err != nil {
			return
		}
		object.BuildID()
		object.debugLink()
		file := New("lib", object, nil)
		frames := file.Frames(uint64(address))
		if outer := frames[len(frames)-1]; outer.Inlined || outer.Library != "lib" || outer.Function == "" && outer.Offset != uint64(address) {
			t.Errorf("got %+v", frames)
		}
		if line := file.Line(uint64(address)); line != (Line{}) && !(span{line.Begin, line.End}).holds(uint64(address)) {
			t.Errorf("%#x is outside %+v", address, line)
		}
	})
}
