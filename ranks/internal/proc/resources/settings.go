// Package resources reads from /proc what a process has been given: its settings, files, pipes, sockets
// and signal handlers. Every call here can block, so callers set the deadline.
package resources

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
)

var (
	settingPrefixes = strings.Fields("UCX_ OMPI_MCA_ FI_ MPIR_CVAR_ MV2_ MVP_")
	// secretWords mark the names that may hold a key or a credential, or pass on other variables.
	secretWords = strings.Fields("KEY TOKEN SECRET PASS AUTH CRED COOKIE UUID VNI PRECONDITION _URI ENV_LIST")
	// launchersOwn are how launchers tell a rank who and where it is. Nobody chose them.
	launchersOwn = strings.Fields(`OMPI_MCA_orte_ OMPI_MCA_ess OMPI_MCA_initial_wdir OMPI_MCA_num_procs OMPI_MCA_cpu_type
		OMPI_MCA_PREFIXES OMPI_MCA_pmix OMPI_MCA_shmem_RUNTIME_QUERY_hint MPIR_CVAR_CH3_INTERFACE_HOSTNAME`)
)

func folder(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// Settings returns the variables that tune MPI and its transports, and keeps no others.
func Settings(pid int) ([]inspect.Setting, error) {
	environ, err := os.ReadFile(folder(pid) + "/environ")
	if err != nil {
		return nil, err
	}
	return settingsIn(environ), nil
}

// Preloads returns the libraries that a process was started with in LD_PRELOAD.
func Preloads(pid int) []string {
	environ, _ := os.ReadFile(folder(pid) + "/environ")
	for entry := range bytes.SplitSeq(environ, []byte{0}) {
		if list, is := bytes.CutPrefix(entry, []byte("LD_PRELOAD=")); is {
			return strings.FieldsFunc(string(list), func(r rune) bool { return r == ':' || r == ' ' })
		}
	}
	return nil
}

func settingsIn(environ []byte) []inspect.Setting {
	const mostSettings, longest = 256, 256
	settings := []inspect.Setting{}
	for entry := range bytes.SplitSeq(environ, []byte{0}) {
		name, value, isSet := bytes.Cut(entry, []byte("="))
		if isSet && len(settings) < mostSettings && len(name) <= longest && isSetting(name) && !holdsLogin(value) {
			if len(value) > longest {
				value = append(value[:longest:longest], "..."...)
			}
			settings = append(settings, inspect.Setting{Name: string(name), Value: string(value)})
		}
	}
	// Of a name that is set twice, getenv gives the first.
	slices.SortStableFunc(settings, func(a, b inspect.Setting) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(settings, func(a, b inspect.Setting) bool { return a.Name == b.Name })
}

func isSetting(name []byte) bool {
	begins := func(prefix string) bool { return len(name) >= len(prefix) && string(name[:len(prefix)]) == prefix }
	return slices.ContainsFunc(settingPrefixes, begins) && !slices.ContainsFunc(launchersOwn, begins) && !IsSecret(string(name))
}

// IsSecret reports whether a variable's name suggests that it holds a key or a credential.
func IsSecret(name string) bool {
	upper := strings.ToUpper(name)
	return slices.ContainsFunc(secretWords, func(word string) bool { return strings.Contains(upper, word) })
}

// holdsLogin recognises a URL with a user in it.
func holdsLogin(value []byte) bool {
	_, rest, isURL := bytes.Cut(value, []byte("://"))
	return isURL && bytes.Contains(rest, []byte("@"))
}
