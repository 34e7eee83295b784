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

func TestABacklogNamesOnlyALineThatSentItsTag(t *testing.T) {
	line := func(n int) inspect.Frame { return inspect.Frame{File: "a.c", Line: n} }
	one := inspect.Tally{Count: 9, Site: line(2)}
	several := inspect.Tally{Count: 9, Site: line(2), Tag: 20, Earlier: inspect.TalliedSend{Tag: 10, Site: line(1)}}
	for name, c := range map[string]struct {
		sent inspect.Tally
		of   tagCount
		want int
	}{
		"one line sent all":             {one, tagCount{30, 1}, 2},
		"the latest send":               {several, tagCount{20, 1}, 2},
		"the last from the line before": {several, tagCount{10, 1}, 1},
		"neither":                       {several, tagCount{30, 1}, 0},
		"unread tags, some received":    {several, tagCount{UnreadTag, 3}, 0},
		"unread tags, none received":    {several, tagCount{UnreadTag, 9}, 2},
	} {
		if got := lastSend(c.sent, c.of).Site.Line; got != c.want {
			t.Errorf("%s: line %d, want %d", name, got, c.want)
		}
	}
}
