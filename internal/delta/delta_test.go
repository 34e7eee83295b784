package delta

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"mpistuck/inspect"
	"mpistuck/internal/seeded"
)

func TestAPatchGivesTheNewValueAndLeavesTheOldAlone(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		from, to := rapid.Make[inspect.MPI]().Draw(t, "from"), rapid.Make[inspect.MPI]().Draw(t, "to")
		if rapid.Bool().Draw(t, "shares its ledger") {
			to.Ledger = from.Ledger
		}
		saved, _, _ := Apply(&inspect.MPI{}, Diff(&inspect.MPI{}, &from), Own)
		patched, _, err := Apply(&from, Diff(&from, &to), Own)
		if diff := cmp.Diff(&to, patched) + cmp.Diff(saved, &from); err != nil || diff != "" {
			t.Fatal(err, diff)
		}
		if patch := Diff(patched, &to); len(patch) != 2 {
			t.Fatalf("equal values differ by %x", patch)
		}
	})
}
