// Package spread gets the probe to the ranks on other nodes: its settings through the launcher, and
// its file through Slurm or ssh where the nodes do not share it.
package spread

import (
	"cmp"
	"slices"
	"strings"
)

// Forward returns a command and NAME=value settings, changed so that launchers pass the settings on
// to every rank, and notes on what may drop the probe all the same. The last library in the
// settings' LD_PRELOAD is the probe. The command may be nil, and its first word stays.
func Forward(command, settings []string, getenv func(string) string) (newCommand, newSettings, notes []string) {
	line := newCommandLine(command, settings)
	names := line.names
	list := func(variable, fallback, separator string) string {
		return variable + "=" + extended(cmp.Or(getenv(variable), fallback), names, separator)
	}
	// Over ssh, Open MPI passes on only its own variables. The first of these is for version 4, whose
	// documented list cannot be used together with -x, and the second is for version 5.
	newSettings = append(slices.Clone(settings),
		list("OMPI_MCA_mca_base_env_list_internal", "", ";"), list("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*", ","))
	if exported := getenv("SLURM_EXPORT_ENV"); exported != "" { // sbatch --export sets it
		newSettings = append(newSettings, "SLURM_EXPORT_ENV="+line.slurmExport(exported))
	}
	if listed := getenv(openMPIList); line.inList(listed, ";") != listed {
		newSettings = append(newSettings, openMPIList+"="+line.inList(listed, ";"))
	}
	line.rewrite()
	return line.words, newSettings, line.doubts()
}

const openMPIList = "OMPI_MCA_mca_base_env_list"

func extended(list string, names []string, separator string) string {
	items := strings.FieldsFunc(list, func(r rune) bool { return string(r) == separator })
	for _, name := range names {
		if !slices.ContainsFunc(items, func(item string) bool { return item == name || strings.HasPrefix(item, name+"=") }) {
			items = append(items, name)
		}
	}
	return strings.Join(items, separator)
}
