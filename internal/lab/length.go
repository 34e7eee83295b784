package lab

import (
	"os"
	"testing"
)

// Real marks a test that starts real jobs, which the quick run leaves out.
func Real(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it starts real jobs")
	}
}

// Soak reports whether the long forms of the tests are wanted.
func Soak() bool { return os.Getenv("LAB_SOAK") == "1" }

// Long marks a variant of another test, for which only the long form has time.
func Long(t testing.TB) {
	t.Helper()
	if !Soak() {
		t.Skip(`"make soak" runs it`)
	}
}

// Times picks the count of the short form or of the long one.
func Times(short, long int) int {
	if Soak() {
		return long
	}
	return short
}

// Every returns every nth case, or in the long form all.
func Every[T any](n int, all []T) (some []T) {
	for i := 0; i < len(all); i += Times(n, 1) {
		some = append(some, all[i])
	}
	return some
}

// Corpus returns all the cases for Open MPI, and Every nth for Debian's MPICH.
func Corpus[T any](mpi MPI, n int, all []T) []T {
	if mpi.CC == MPICH.CC {
		return Every(n, all)
	}
	return all
}
