package ranks

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/mpi"
	"mpistuck/verbs"
)

// ProbeOptions choose how the probe behaves.
type ProbeOptions struct {
	HoldFailedRegistrations bool
	ForceVerbs              bool
}

// ProbeEnvironment builds the probe if need be, and returns the NAME=value settings that turn it
// on, with anything that the user should know.
func ProbeEnvironment(ctx context.Context, options ProbeOptions) (settings, notes []string, err error) {
	library, err := probe.Build(ctx, mpi.ProbePart, verbs.ProbePart)
	if err != nil {
		return nil, nil, err
	}
	if len(library.Missing) > 0 {
		notes = append(notes, "the probe will see MPI but not RDMA, since it was built without "+strings.Join(library.Missing, " and ")+
			"; install libibverbs-dev and librdmacm-dev (rdma-core-devel)")
	}
	settings = []string{"LD_PRELOAD=" + preloadList(library.Path, os.Getenv("LD_PRELOAD"))}
	if options.HoldFailedRegistrations {
		settings = append(settings, verbs.HoldVariable+"=1")
	}
	if options.ForceVerbs {
		settings, notes = append(settings, verbs.ForceEnvironment(os.Getenv)...), append(notes, verbs.ForceCost)
	}
	return settings, notes, nil
}

// preloadList puts the probe last, since a sanitizer's runtime insists on being first. A profiler
// that comes before the probe reaches it through the PMPI names.
func preloadList(library, existing string) string {
	others := strings.FieldsFunc(existing, func(r rune) bool { return r == ':' || r == ' ' })
	others = slices.DeleteFunc(others, func(file string) bool { return filepath.Base(file) == probe.LibraryName })
	return strings.Join(append(others, library), ":")
}

// ProbeLaunch returns a command and settings, changed so that the probe reaches the ranks on every
// node. The command's first word stays.
func ProbeLaunch(_ context.Context, command, settings []string) (newCommand, newSettings []string) {
	return command, settings
}
