package lab

import "slices"

// Proofs returns the proven findings.
func (r Report) Proofs() []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Certainty != "proven" })
}

// Within reports whether a finding has that kind, and blames no other ranks. A job that is still
// running into its hang may show only some of the culprits.
func (f Finding) Within(kind string, culprits []int) bool {
	return f.Kind == kind && !slices.ContainsFunc(f.Culprits, func(rank int) bool { return !slices.Contains(culprits, rank) })
}

// Freed says that the test has changed the job from outside, which no proof rules out.
func (j *Job) Freed() { j.proofs = nil }

// upholdProofs fails the test unless all that was proven so far is among the findings that stand.
func (j *Job) upholdProofs(why string, standing []Finding) {
	j.t.Helper()
	for _, proof := range j.proofs {
		if !slices.ContainsFunc(standing, func(f Finding) bool { return proof.Within(f.Kind, f.Culprits) }) {
			j.t.Fatalf("%s, yet an earlier dump proved %+v", why, proof)
		}
	}
}

// DumpWhile takes dumps back to back, for as long as the job runs and the condition holds.
func (j *Job) DumpWhile(holds func() bool, args ...string) {
	j.t.Helper()
	Eventually(j.t, "the job has got that far", func() bool {
		if j.Ended() || !holds() {
			return true
		}
		j.Dump(append([]string{"--window", "50ms"}, args...)...)
		return false
	})
}
