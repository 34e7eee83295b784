package ranks

import (
	"context"
	"slices"
	"sync"
	"time"

	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/cluster/scheduler"
	"mpistuck/ranks/internal/node/checkup"
)

// Check is one thing that decides what can be observed on this machine.
type Check struct {
	Name string
	// Status is "ok", "limited" if something will be unobserved, "absent" if this machine has no such
	// thing, or "failed" if no stack can be read.
	Status string
	Found  string
	Fix    string
}

// Checkup says what can be observed on this machine. It builds the probe if need be, and touches no job.
func Checkup(ctx context.Context) []Check {
	const patience = time.Minute
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	installed := ""
	if at := slices.IndexFunc(scheduler.All, scheduler.Scheduler.Installed); at >= 0 {
		installed = scheduler.All[at].Name()
	}
	checks := checkup.All(installed, func(ctx context.Context) (notice string, lacks []string, err error) {
		_, lacks, err = buildProbe(ctx, func(text string) { notice = text })
		return notice, lacks, err
	})
	results := make([][]checkup.Result, len(checks))
	var group sync.WaitGroup
	for i, check := range checks {
		group.Go(func() {
			var err error
			if results[i], err = deadline.Run(ctx, func() ([]checkup.Result, error) { return check.Run(ctx), nil }); err != nil {
				results[i] = []checkup.Result{{Status: checkup.Limited, Found: "the check did not finish", Fix: "look for a filesystem on PATH that does not answer"}}
			}
		})
	}
	group.Wait()
	var all []Check
	for i, check := range checks {
		for _, r := range results[i] {
			all = append(all, Check{check.Name, r.Status, r.Found, r.Fix})
		}
	}
	return all
}
