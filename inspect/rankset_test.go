package inspect

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"mpistuck/internal/seeded"
)

func TestParseRankSet(t *testing.T) {
	for text, want := range map[string]string{
		"0-3,7": "0-3,7", "7, 0 - 3": "0-3,7", "1,2,3,3": "1-3", "2147483647": "2147483647",
		"": "", "1,": "", "3-1": "", "-1": "", "a": "", "1-2-3": "", "2147483648": "",
	} {
		if set, err := ParseRankSet(text); set.String() != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q and %v, not %q", text, set, err, want)
		}
	}
}

func TestRankSetsAgreeWithPlainLists(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		ranks := rapid.SliceOf(rapid.IntRange(0, 30))
		a, b := ranks.Draw(t, "a"), ranks.Draw(t, "b")
		union, rest := NewRankSet(a...).Union(NewRankSet(b...)), NewRankSet(a...).Without(NewRankSet(b...))
		for rank := -1; rank < 32; rank++ {
			inA, inB := slices.Contains(a, rank), slices.Contains(b, rank)
			if union.Contains(rank) != (inA || inB) || rest.Contains(rank) != (inA && !inB) {
				t.Fatalf("the union is %s and the rest %s, which is wrong for %d", union, rest, rank)
			}
		}
		for _, set := range []RankSet{union, rest} {
			if all := slices.Collect(set.All()); len(all) != set.Len() || !slices.Equal(NewRankSet(all...), set) {
				t.Fatalf("%v is not in its shortest form", []Span(set))
			}
		}
	})
}

func FuzzRankSet(f *testing.F) {
	f.Add("0-3,7,2-9")
	f.Fuzz(func(t *testing.T, text string) {
		set, err := ParseRankSet(text)
		if again, _ := ParseRankSet(set.String()); err == nil && !slices.Equal(again, set) {
			t.Errorf("%q gives %s, and that gives %s", text, set, again)
		}
	})
}
