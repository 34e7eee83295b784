package ranks

import (
	"context"
	"os"
	"strings"

	"mpistuck/internal/probe"
	"mpistuck/ranks/internal/cluster/spread"
	"mpistuck/ranks/internal/library/mpi"
	"mpistuck/verbs"
)

// ProbeOptions choose how the probe behaves.
type ProbeOptions struct {
	HoldFailedRegistrations bool
	ForceVerbs              bool
	// Record has ranks keep their events from the start, for a recorder that attaches a moment later.
	Record bool
}

// Launch is a command with what turns the probe on for all its ranks.
type Launch struct {
	Command  []string
	Settings []string // NAME=value
	Notes    []string // what the user should know
}

// WithProbe builds the probe if need be, and gets it to the nodes on which a command will start ranks.
// The command may be nil, and its first word stays.
func WithProbe(ctx context.Context, command []string, options ProbeOptions) (launch Launch, err error) {
	path, lacks, err := buildProbe(ctx, func(text string) { launch.Notes = append(launch.Notes, text) })
	if launch.Notes = append(launch.Notes, lacks...); err != nil {
		return launch, err
	}
	if path, err = spread.Library(ctx, path, command); err != nil {
		launch.Notes = append(launch.Notes, err.Error())
	}
	settings := []string{"LD_PRELOAD=" + spread.PreloadList(path, os.Getenv("LD_PRELOAD")), "ASAN_OPTIONS=" + sanitizerOptions(os.Getenv("ASAN_OPTIONS"))}
	if options.HoldFailedRegistrations {
		settings = append(settings, verbs.HoldVariable+"=1")
	}
	if options.ForceVerbs {
		settings, launch.Notes = append(settings, verbs.ForceEnvironment(os.Getenv)...), append(launch.Notes, verbs.ForceCost)
	}
	if options.Record {
		settings = append(settings, probe.RecordVariable+"=1")
	}
	var doubts []string
	launch.Command, launch.Settings, doubts = spread.Forward(command, settings, os.Getenv)
	launch.Notes = append(launch.Notes, doubts...)
	return launch, ctx.Err()
}

// buildProbe's notes say what the probe lacks. It tells notice what is only worth knowing.
func buildProbe(ctx context.Context, notice func(string)) (path string, notes []string, err error) {
	library, err := probe.Build(ctx, mpi.ProbePart, verbs.ProbePart)
	if library.Notice != "" {
		notice(library.Notice)
	}
	if len(library.Missing) > 0 {
		notes = append(notes, "the probe will see MPI but not RDMA, since it was built without "+strings.Join(library.Missing, " and ")+
			"; install libibverbs-dev and librdmacm-dev (rdma-core-devel)")
	}
	return library.Path, notes, err
}

// sanitizerOptions let AddressSanitizer start with the probe before its runtime.
func sanitizerOptions(existing string) string {
	const option = "verify_asan_link_order=0"
	if strings.Contains(existing, option) {
		return existing
	}
	return strings.TrimPrefix(existing+":"+option, ":")
}
