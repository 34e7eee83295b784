package delta

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"mpistuck/internal/seeded"
)

type leaf struct {
	Number int64
	Text   string
	Set    bool
}

type tree struct {
	Leaves []leaf
	Named  map[uint8][]uint16
	Extra  *leaf
	Pair   [2]uint64
}

func TestAPatchGivesTheNewValueAndLeavesTheOldAlone(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		from, to := rapid.Make[tree]().Draw(t, "from"), rapid.Make[tree]().Draw(t, "to")
		var saved tree
		if err := Apply(&saved, Diff(nil, &tree{}, &from)); err != nil {
			t.Fatal(err)
		}
		patched := from
		if err := Apply(&patched, Diff(nil, &from, &to)); err != nil || !reflect.DeepEqual(patched, to) || !reflect.DeepEqual(saved, from) {
			t.Fatalf("got %+v and %v; the old value is now %+v", patched, err, from)
		}
		if patch := Diff(nil, &patched, &to); len(patch) > 0 {
			t.Fatalf("equal values differ by %x", patch)
		}
	})
}
