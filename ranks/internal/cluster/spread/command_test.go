package spread

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func forward(command ...string) (rewritten string, notes []string) {
	words, _, notes := Forward(command, []string{"LD_PRELOAD=/outer.so:/p.so"}, func(string) string { return "" })
	return strings.Join(words, " "), notes
}

// In these commands + marks where the probe must be added.
func TestAPreloadOfTheUsersOwnKeepsTheProbe(t *testing.T) {
	for _, command := range []string{
		"mpirun -x LD_PRELOAD=/a.so+ -n 2 ./app",
		"mpirun -x LD_PRELOAD -x OTHER=1 ./app",
		"mpirun --mca btl self --hostfile /etc/hosts --map-by sh --oversubscribe -x LD_PRELOAD=/a.so:/b.so+ ./app",
		"mpirun --mca mca_base_env_list A=1;LD_PRELOAD=/a.so+;B ./app",
		"mpirun -n 1 ./app x : -n 1 -x LD_PRELOAD=/a.so+ ./app",
		"mpiexec.mpich -genv A B -genv LD_PRELOAD /a.so+ -n 2 ./app",
		"mpiexec -genv LD_PRELOAD=/a.so+ ./app",
		"mpiexec -genvnone -genv LD_PRELOAD /a.so+ ./app",
		"mpiexec -env LD_PRELOAD /a.so+ ./app : -env LD_PRELOAD /b.so+ ./app",
		"srun --export=ALL,LD_PRELOAD=/a.so+,X=1 ./app",
		"srun -n 2 --export LD_PRELOAD=/a.so+ ./app",
		"timeout -k 5 60 nice -n 5 mpirun -x LD_PRELOAD=/a.so+ ./app",
		"env A=1 LD_PRELOAD=/a.so+ mpirun -x LD_PRELOAD=/b.so+ ./app",
		"mpirun --oversubscribe env LD_PRELOAD=/a.so+ ./app",
		"mpirun -x", "mpiexec -genv LD_PRELOAD", "srun --export", "env -u", "nice",
	} {
		got, notes := forward(strings.Fields(strings.ReplaceAll(command, "+", ""))...)
		if got != strings.ReplaceAll(command, "+", ":/p.so") || len(notes) > 0 {
			t.Errorf("%q becomes %q, with %q", command, got, notes)
		}
	}
	for command, want := range map[string]string{
		"srun env -i A=1 ./app":        "srun env -i LD_PRELOAD=/p.so A=1 ./app",
		"env -u LD_PRELOAD mpirun app": "env -u LD_PRELOAD LD_PRELOAD=/p.so mpirun app",
		"mpirun -x LD_PRELOAD= ./app":  "mpirun -x LD_PRELOAD=/p.so ./app",
	} {
		if got, _ := forward(strings.Fields(command)...); got != want {
			t.Errorf("%q becomes %q", command, got)
		}
	}
}

func TestWhatCannotBeChangedIsNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"drops.sh": "export LD_PRELOAD=/a.so\n", "unsets.sh": "unset LD_PRELOAD\n", "appfile": "-n 2 -x LD_PRELOAD=/a.so ./app\n",
		"keeps.sh": "# LD_PRELOAD=/old.so\nexport LD_PRELOAD=/a.so:${LD_PRELOAD}\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for command, named := range map[string]string{
		"sh,-c,mpirun -x LD_PRELOAD=/a.so app":        "mpirun -x",
		"sh,-c,mpiexec -genv LD_PRELOAD /a.so app":    "mpiexec -genv",
		"./launch,-genv,LD_PRELOAD,/a.so,app":         "LD_PRELOAD=/a.so",
		"mpirun,-n,2,./app,-x,LD_PRELOAD=/a.so,more":  "LD_PRELOAD=/a.so",
		"mpirun,--oversubscribe,sh,-x,LD_PRELOAD=a,b": "LD_PRELOAD=a",
		"mpirun,sh,drops.sh":                          "drops.sh",
		"sh,unsets.sh":                                "unsets.sh",
		"mpirun,--app,appfile":                        "appfile",
		"sh,keeps.sh":                                 "",
		"sh,-c,LD_PRELOAD=/a.so:$LD_PRELOAD app":      "",
	} {
		got, notes := forward(strings.Split(command, ",")...)
		if got != strings.ReplaceAll(command, ",", " ") || len(notes) != min(len(named), 1) || !strings.Contains(strings.Join(notes, ""), named) {
			t.Errorf("%q becomes %q, with %q", command, got, notes)
		}
	}
}

func TestAPreloadInALaunchersVariableKeepsTheProbe(t *testing.T) {
	env := map[string]string{"SLURM_EXPORT_ENV": "ALL,LD_PRELOAD=/a.so", openMPIList: "A;LD_PRELOAD=/a.so"}
	_, settings, _ := Forward(nil, []string{"LD_PRELOAD=/p.so"}, func(name string) string { return env[name] })
	for name, value := range env {
		if !slices.Contains(settings, name+"="+value+":/p.so") {
			t.Errorf("%q leaves the probe out of %s", settings, name)
		}
	}
}
