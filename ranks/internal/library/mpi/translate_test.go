package mpi

import (
	"path/filepath"
	"testing"

	"mpistuck/internal/lab"
)

// The program itself checks each result.
func TestEvenGroupsOfASimulatedWorldAreLearntInLinearTime(t *testing.T) {
	lab.Real(t)
	program := filepath.Join(t.TempDir(), "translate")
	lab.Exits(t, lab.RunCommand(t, nil, "gcc", "-O2", "-I"+lab.Path("internal/probe/c"), "-o", program, lab.Path("ranks/internal/library/mpi/testdata/translate.c")), 0)
	cost := func(size string) map[string]float64 {
		return lab.Figures(lab.Exits(t, lab.RunCommand(t, nil, program, size), 0))
	}
	small, large := cost("2000"), cost("20000")
	t.Log(small, large)
	for _, shape := range []string{"upper", "odd", "reversed"} {
		if small[shape] == 0 || large[shape] > 1.2*small[shape] {
			t.Errorf("%s: a member costs %v comparisons, and %v in a world of ten times the size", shape, small[shape], large[shape])
		}
	}
}
