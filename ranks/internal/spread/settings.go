// Package spread gets the probe to the ranks on other nodes: its settings through the launcher, and
// its file through Slurm or ssh where the nodes do not share it.
package spread

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// Forward returns a command and NAME=value settings, changed so that launchers pass the settings on
// to every rank. The command may be nil, and its first word stays.
func Forward(command, settings []string, getenv func(string) string) (newCommand, newSettings []string) {
	names := make([]string, len(settings))
	for i, setting := range settings {
		names[i], _, _ = strings.Cut(setting, "=")
	}
	list := func(variable, fallback, separator string) string {
		return variable + "=" + extended(cmp.Or(getenv(variable), fallback), names, separator)
	}
	// Over ssh, Open MPI passes on only its own variables. The first of these is for version 4, whose
	// documented list cannot be used together with -x, and the second is for version 5.
	newSettings = append(slices.Clone(settings),
		list("OMPI_MCA_mca_base_env_list_internal", "", ";"), list("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*", ","))
	if exported := getenv("SLURM_EXPORT_ENV"); exported != "" { // sbatch --export sets it
		newSettings = append(newSettings, "SLURM_EXPORT_ENV="+slurmExport(exported, names))
	}
	if len(command) == 0 {
		return nil, newSettings
	}
	switch name, _, _ := strings.Cut(filepath.Base(command[0]), "."); name {
	case "srun":
		command = throughSrun(command, names)
	case "mpiexec", "mpirun":
		command = throughHydra(command, settings)
	}
	return command, newSettings
}

func extended(list string, names []string, separator string) string {
	items := strings.FieldsFunc(list, func(r rune) bool { return string(r) == separator })
	for _, name := range names {
		if !slices.Contains(items, name) {
			items = append(items, name)
		}
	}
	return strings.Join(items, separator)
}

// slurmExport widens a value of srun's --export.
func slurmExport(value string, names []string) string {
	switch first, _, _ := strings.Cut(strings.ToUpper(value), ","); first {
	case "ALL":
		return value
	case "NONE", "NIL":
		value = ""
	}
	return extended(value, names, ",")
}

// throughSrun changes only an --export that comes before the first word that may be the program.
func throughSrun(command, names []string) []string {
	command = slices.Clone(command)
	for i := 1; i < len(command); i++ {
		value, joined := strings.CutPrefix(command[i], "--export=")
		switch {
		case joined:
			command[i] = "--export=" + slurmExport(value, names)
		case command[i] == "--export" && i+1 < len(command):
			i++
			command[i] = slurmExport(command[i], names)
		case !isOptionOrValue(command, i):
			return command
		}
	}
	return command
}

func isOptionOrValue(command []string, i int) bool {
	before := command[i-1]
	return strings.HasPrefix(command[i], "-") ||
		strings.HasPrefix(before, "-") && !strings.Contains(before, "=") && !strings.Contains(command[i], "/")
}

// throughHydra names each setting where the user has turned off the passing on of all.
func throughHydra(command, settings []string) []string {
	for i := 1; i < len(command) && isOptionOrValue(command, i); i++ {
		if !slices.Contains([]string{"genvnone", "envnone", "genvlist", "envlist"}, strings.TrimLeft(command[i], "-")) {
			continue
		}
		words := []string{command[0]}
		for _, setting := range settings {
			name, value, _ := strings.Cut(setting, "=")
			words = append(words, "-genv", name, value)
		}
		return append(words, command[1:]...)
	}
	return command
}
