package mpi

import (
	"math/rand/v2"
	"slices"
	"testing"

	"mpistuck/inspect"
)

func addTag(t *inspect.Tally, tag int) {
	t.Bucket, t.Count, t.Sum, t.Squares = inspect.TagBucket(tag), t.Count+1, t.Sum+uint64(tag), t.Squares+uint64(tag)*uint64(tag)
}

func TestTalliesGiveBackTheUnreceivedTags(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 2))
		draw := func() int {
			for {
				if tag := random.IntN(1 << random.IntN(32)); inspect.TagBucket(tag) == int(seed%16) {
					return tag
				}
			}
		}
		var sent inspect.Tally
		for range 1 + random.IntN(20) {
			addTag(&sent, draw())
		}
		received := sent
		tags := []int{draw(), draw()}
		slices.Sort(tags)
		want := []tagCount{{tags[0], 1}, {tags[1], 1}}
		if seed%3 == 0 || tags[0] == tags[1] {
			want = []tagCount{{tags[0], 1 + random.IntN(50)}}
		}
		for _, group := range want {
			for range group.count {
				addTag(&sent, group.tag)
			}
		}
		if got := unreceived(sent, received); !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}
