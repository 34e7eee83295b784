package verbs

import (
	"fmt"
	"strings"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/tables"
)

const fixBypass = `start the job with "mpistuck run --force-verbs", if its MPI uses UCX`

func unobservedWithoutProbe(tablesErr error) inspect.Unobserved {
	missing := inspect.Unobserved{
		What: "RDMA work requests, CQ arm status, MR addresses and un-acked events",
		Why:  whyUnprobed, Fix: `start the job with "mpistuck run"`,
	}
	if tablesErr != nil {
		missing.Why, missing.Fix = tablesErr.Error(), ""
	}
	return missing
}

func unobservedInKernel(err error) []inspect.Unobserved {
	if err == nil {
		return nil
	}
	return []inspect.Unobserved{{What: "the kernel's list of QPs, CQs, MRs and CM ids", Why: err.Error()}}
}

// unobservedQueues gives the reason for each QP and SRQ whose traffic cannot be seen.
func unobservedQueues(v *inspect.Verbs) []string {
	var reasons []string
	for _, qp := range v.QPs {
		if qp.Unobserved != "" {
			reasons = append(reasons, fmt.Sprintf("QP %d on %s: %s", qp.QPN, qp.Device, qp.Unobserved))
		}
	}
	for _, srq := range v.SRQs {
		if srq.Unobserved != "" {
			reasons = append(reasons, fmt.Sprintf("SRQ %d on %s: %s", srq.ID, srq.Device, srq.Unobserved))
		}
	}
	return reasons
}

func unobservedInTables(rank *tables.Rank) []inspect.Unobserved {
	var unobserved []inspect.Unobserved
	if reasons := unobservedQueues(&rank.Verbs); len(reasons) > 0 {
		what := fmt.Sprintf("the work requests of %d of its %d QPs and SRQs", len(reasons), len(rank.QPs)+len(rank.SRQs))
		unobserved = append(unobserved, inspect.Unobserved{What: what, Why: reasons[0], Fix: fixBypass})
	}
	var excess []string
	untracked := rank.Untracked
	for _, kind := range []struct {
		count int
		name  string
	}{
		{untracked.QPs, "QPs"}, {untracked.SRQs, "SRQs"}, {untracked.CQs, "CQs"}, {untracked.MRs, "MRs"},
		{untracked.CMIDs, "CM ids"}, {untracked.Events, "un-acked events"}, {rank.UntrackedCalls, "blocking verbs calls"},
	} {
		if kind.count > 0 {
			excess = append(excess, fmt.Sprintf("%d %s", kind.count, kind.name))
		}
	}
	if len(excess) > 0 {
		unobserved = append(unobserved, inspect.Unobserved{What: "the details of " + strings.Join(excess, ", "), Why: "the probe's tables are full"})
	}
	return unobserved
}
