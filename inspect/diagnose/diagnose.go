// Package diagnose names the cause of a hang, from a Snapshot alone.
//
// Sources say what each thread waits for, the wait-for graph works out who can never go on, and
// rules put that in words.
package diagnose

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/rules"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/mpi"
	"mpistuck/inspect/internal/waits/system"
	"mpistuck/inspect/internal/waits/torch"
	"mpistuck/inspect/internal/waits/verbs"
)

// sources are in the order of a stack, innermost first: a thread may wait for a lock inside a verbs
// call inside an MPI call.
var sources = []waits.Source{
	system.Locks,
	system.Causes,
	verbs.Destroys,
	verbs.Registrations,
	verbs.CQs,
	mpi.Engines,
	mpi.Calls,
	torch.Calls,
}

// Diagnose says whether the job is stuck, and why. Nothing is proven from a first sample.
func Diagnose(s *inspect.Snapshot) inspect.Diagnosis {
	job := waits.Read(s, sources...)
	d := inspect.Diagnosis{Waiting: job.Select((*waits.Rank).Waited)}
	switch d.Findings, d.Waits = rules.Apply(job); {
	case len(d.Findings) > 0 && d.Findings[0].Proven:
		d.Verdict = inspect.Stuck
	case len(d.Waiting) > 0 || !slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool { return r.Trend.Progressed }):
		d.Verdict = inspect.Waiting
	default:
		d.Verdict = inspect.Progressing
	}
	if d.Verdict != inspect.Progressing && len(d.Waiting) > 0 {
		d.Stages = rules.Stages(job)
	}
	return d
}
