package spread

import (
	"slices"
	"strings"
	"testing"
)

func TestLaunchersThatWouldDropTheSettingsAreToldOfThem(t *testing.T) {
	for command, want := range map[string]string{
		"srun -n 4 ./app":                      "srun -n 4 ./app",
		"srun --export=ALL,X=1 ./app":          "srun --export=ALL,X=1 ./app",
		"/bin/srun -n 4 --export=NONE ./app":   "/bin/srun -n 4 --export=LD_PRELOAD ./app",
		"srun --export X,LD_PRELOAD app":       "srun --export X,LD_PRELOAD app",
		"srun --export X app --export=NONE":    "srun --export X,LD_PRELOAD app --export=NONE",
		"mpiexec.hydra -n 2 -genvnone ./app":   "mpiexec.hydra -genv LD_PRELOAD /p.so -n 2 -genvnone ./app",
		"mpiexec -n 2 ./app -genvnone":         "mpiexec -n 2 ./app -genvnone",
		"./script.sh --export=NONE -genvnone ": "./script.sh --export=NONE -genvnone",
	} {
		got, _, _ := Forward(strings.Fields(command), []string{"LD_PRELOAD=/p.so"}, func(string) string { return "" })
		if strings.Join(got, " ") != want {
			t.Errorf("%q becomes %q", command, got)
		}
	}
}

func TestTheUsersOwnListsAreKept(t *testing.T) {
	env := map[string]string{"SLURM_EXPORT_ENV": "NONE", "PMIX_MCA_pmdl_ompi_include_envars": "MINE_*"}
	_, settings, _ := Forward(nil, []string{"A=1", "B=2"}, func(name string) string { return env[name] })
	for _, want := range []string{"A=1", "B=2", "SLURM_EXPORT_ENV=A,B", "PMIX_MCA_pmdl_ompi_include_envars=MINE_*,A,B"} {
		if !slices.Contains(settings, want) {
			t.Errorf("%q lacks %s", settings, want)
		}
	}
}
