package symbols

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"mpistuck/internal/lab"
)

func TestFortranSymbolsReadAsInTheSource(t *testing.T) {
	for symbol, want := range map[string]string{
		"__solver.flow_MOD_step":       "solver::flow::step",
		"__solver_MOD_step._omp_fn.0":  "solver::step",
		"_QMsolverFstepPhalo":          "solver::step::halo",
		"_QMsolverSflowPstep..omp_par": "solver::flow::step",
		"_QFPhalo":                     "halo",
		"ocean_IP_halo_":               "ocean::halo",
		"solver_mp_time_step_.DIR.OMP": "solver::time_step",
		"time_step$solver_":            "solver::time_step",
		"time_step$solver_$ck_L12_1":   "solver::time_step",
		"halo$time_step$solver_":       "solver::time_step::halo",
		"__nv_solver_step__F1L12_1_":   "solver_step",
		"compute_mp_energy":            "compute_mp_energy",
	} {
		if got := readable(symbol, true); got != want {
			t.Errorf("%s: got %q, want %q", symbol, got, want)
		}
	}
}

const solver = `module solver
contains
  subroutine time_step(n)
    call halo
  contains
    subroutine halo
      n = n + 1
    end subroutine
  end subroutine
end module
`

// functionsOf builds that module into solver.so by a script, and names each function of the result.
func functionsOf(t *testing.T, script string) (names []string) {
	t.Helper()
	folder := t.TempDir()
	library := filepath.Join(folder, "solver.so")
	lab.Must(t, os.WriteFile(filepath.Join(folder, "solver.f90"), []byte(solver), 0o644))
	lab.Exits(t, lab.RunCommand(t, nil, "env", "-C", folder, "sh", "-ec", script), 0)
	object, err := Open(library)
	lab.Must(t, err)
	file := New(library, object, nil)
	defer file.Close()
	all, err := object.Symbols()
	lab.Must(t, err)
	for _, symbol := range all {
		if symbol.Size > 0 {
			names = append(names, file.Frames(symbol.Value)[0].Function)
		}
	}
	return names
}

func TestAModuleThatOnlyTheDebugInformationSetsApart(t *testing.T) {
	lab.Real(t)
	// NVHPC's symbol takes the place of gfortran's, wherever the file has it.
	names := functionsOf(t, "gfortran -g -fPIC -S solver.f90; sed -i s/__solver_MOD_time_step/solver_time_step_/g solver.s; gcc -shared -o solver.so solver.s")
	if !slices.Contains(names, "solver::time_step") {
		t.Errorf("the functions are %q", names)
	}
}

func TestFlangsOwnSymbols(t *testing.T) {
	lab.Long(t)
	if names := functionsOf(t, "flang-new-19 -g -fPIC -c solver.f90; gcc -shared -o solver.so solver.o"); !slices.Contains(names, "solver::time_step") || !slices.Contains(names, "solver::time_step::halo") {
		t.Errorf("the functions are %q", names)
	}
}
