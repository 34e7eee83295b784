package spread

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"mpistuck/internal/probe"
)

const preload = "LD_PRELOAD"

// PreloadList puts the probe last, since a sanitizer's runtime insists on being first. A profiler
// that comes before the probe reaches it through the PMPI names.
func PreloadList(library, existing string) string {
	others := strings.FieldsFunc(existing, func(r rune) bool { return r == ':' || r == ' ' })
	others = slices.DeleteFunc(others, func(file string) bool { return strings.HasPrefix(filepath.Base(file), probe.LibraryName) })
	return strings.Join(append(others, library), ":")
}

// commandLine is a command that is being changed to keep the settings. Only the options of launchers
// and of env are changed, and never a program's own arguments.
type commandLine struct {
	words           []string
	settings, names []string
	library         string
}

func newCommandLine(command, settings []string) *commandLine {
	line := &commandLine{words: slices.Clone(command), settings: settings}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		line.names = append(line.names, name)
		if name == preload {
			line.library = value[strings.LastIndex(value, ":")+1:]
		}
	}
	return line
}

// wrappers run the command that follows their own arguments.
var wrappers = []string{"nice", "nohup", "time", "timeout", "stdbuf", "taskset", "numactl", "setsid", "salloc", "prlimit"}

func (c *commandLine) rewrite() {
	for i, wrapped := 0, false; i < len(c.words); {
		switch name, _, _ := strings.Cut(filepath.Base(c.words[i]), "."); {
		case name == "env":
			i, wrapped = c.throughEnv(i+1), false
		case name == "srun":
			c.throughLauncher(i, c.srunOption)
			return
		case slices.Contains([]string{"mpirun", "mpiexec", "orterun", "prterun"}, name):
			c.throughLauncher(i, c.mpirunOption)
			return
		case slices.Contains(wrappers, name):
			i, wrapped = i+1, true
		case wrapped && !c.isProgram(i):
			i++
		default:
			return
		}
	}
}

// assignment adds the probe to a NAME=value that replaces LD_PRELOAD.
func (c *commandLine) assignment(word string) string {
	if value, replaces := strings.CutPrefix(word, preload+"="); replaces {
		return preload + "=" + PreloadList(c.library, value)
	}
	return word
}

func (c *commandLine) inList(list, separator string) string {
	items := strings.Split(list, separator)
	for i, item := range items {
		items[i] = c.assignment(item)
	}
	return strings.Join(items, separator)
}

// throughEnv takes the index of env's first argument, and returns that of its command.
func (c *commandLine) throughEnv(i int) int {
	dropped := false
	for ; i < len(c.words) && strings.HasPrefix(c.words[i], "-"); i++ {
		word := c.words[i]
		if slices.Contains([]string{"-u", "--unset", "-C", "--chdir"}, word) && i+1 < len(c.words) {
			i++
			word += c.words[i]
		}
		dropped = dropped || strings.HasSuffix(word, preload) || slices.Contains([]string{"-", "-i", "--ignore-environment"}, word)
	}
	if dropped {
		c.words = slices.Insert(c.words, i, preload+"=")
	}
	for ; i < len(c.words) && strings.Contains(c.words[i], "="); i++ {
		c.words[i] = c.assignment(c.words[i])
	}
	return i
}

// takesAWord are the options whose value may well be the name of some command, as "node" is, or a
// file that happens to be executable.
var takesAWord = []string{
	"map-by", "bind-to", "rank-by", "launcher", "launcher-exec", "bootstrap", "bootstrap-exec", "host", "hosts", "H",
	"J", "job-name", "p", "partition", "A", "account", "q", "qos", "w", "nodelist", "task-prolog", "task-epilog",
	"hostfile", "machinefile", "f", "rankfile", "rf",
}

// isProgram reports whether the word names something to run, other than as an option's value.
func (c *commandLine) isProgram(i int) bool {
	_, err := exec.LookPath(c.words[i])
	return err == nil && !slices.Contains(takesAWord, strings.TrimLeft(c.words[i-1], "-"))
}

// throughLauncher goes through each part of a launch, up to that part's program. For the option at an
// index, option returns how many values it has dealt with.
func (c *commandLine) throughLauncher(launcher int, option func(i int) int) {
	mayBeValue, restricted := false, false
	for i := launcher + 1; i < len(c.words); i++ {
		switch word := c.words[i]; {
		case strings.HasPrefix(word, "-"):
			restricted = restricted || slices.Contains([]string{"genvnone", "envnone", "genvlist", "envlist"}, strings.TrimLeft(word, "-"))
			values := option(i)
			mayBeValue = values == 0 && !strings.Contains(word, "=")
			i += values
		case mayBeValue && !c.isProgram(i):
			mayBeValue = false
		default:
			if filepath.Base(word) == "env" {
				i = c.throughEnv(i + 1)
			}
			for mayBeValue = false; i < len(c.words) && c.words[i] != ":"; {
				i++
			}
		}
	}
	if restricted {
		c.nameToHydra(launcher)
	}
}

// nameToHydra names each setting, for a user who has turned off the passing on of all. Hydra refuses
// one that is named twice.
func (c *commandLine) nameToHydra(launcher int) {
	var added []string
	for _, setting := range c.settings {
		name, value, _ := strings.Cut(setting, "=")
		named := false
		for i, word := range c.words[1:] {
			given, _, _ := strings.Cut(word, "=")
			named = named || given == name && strings.TrimLeft(c.words[i], "-") == "genv"
		}
		if !named {
			added = append(added, "-genv", name, value)
		}
	}
	c.words = slices.Insert(c.words, launcher+1, added...)
}

// mpirunOption serves both Open MPI and Hydra, whose options do not clash.
func (c *commandLine) mpirunOption(i int) int {
	values := c.words[i+1:]
	switch name := strings.TrimLeft(c.words[i], "-"); {
	case len(values) < 2: // no room for a value and a program
		return 0
	case name == "x", (name == "genv" || name == "env") && strings.Contains(values[0], "="):
		values[0] = c.assignment(values[0])
		return 1
	case name == "genv" || name == "env":
		if values[0] == preload {
			values[1] = PreloadList(c.library, values[1])
		}
		return 2
	case strings.HasSuffix(name, "mca"):
		if values[0] == "mca_base_env_list" {
			values[1] = c.inList(values[1], ";")
		}
		return 2
	}
	return 0
}

func (c *commandLine) srunOption(i int) int {
	if value, joined := strings.CutPrefix(c.words[i], "--export="); joined {
		c.words[i] = "--export=" + c.slurmExport(value)
	} else if c.words[i] == "--export" && i+1 < len(c.words) {
		c.words[i+1] = c.slurmExport(c.words[i+1])
		return 1
	}
	return 0
}

// slurmExport widens a value of srun's --export.
func (c *commandLine) slurmExport(value string) string {
	value = c.inList(value, ",")
	switch first, _, _ := strings.Cut(strings.ToUpper(value), ","); first {
	case "ALL":
		return value
	case "NONE", "NIL":
		value = ""
	}
	return extended(value, c.names, ",")
}
