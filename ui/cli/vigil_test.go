package cli

import (
	"testing"
	"time"

	"mpistuck/inspect"
)

// story gives a vigil one sample a second, and returns a sign for what it does about each: r for a
// report, e for the job's end. In a story, p is progress, w waiting, s a proof, h a held rank, and
// t a proof that rests on a stopped one.
func story(v vigil, samples string) string {
	var signs []byte
	var quiet time.Duration
	for i, sample := range samples {
		if quiet += time.Second; sample == 'p' {
			quiet = 0
		}
		rank := inspect.Rank{State: inspect.Running, Held: sample == 'h', Trend: inspect.Trend{Known: true, Progressed: quiet == 0, Quiet: quiet}}
		d := inspect.Diagnosis{Verdict: map[rune]inspect.Verdict{'p': inspect.Progressing, 'w': inspect.Waiting, 's': inspect.Stuck, 't': inspect.Stuck}[sample]}
		other := rank
		if sample == 't' {
			other.State = inspect.Stopped
		}
		a := v.judge(&inspect.Snapshot{Watched: time.Duration(i+1) * time.Second, Ranks: []inspect.Rank{rank, other}}, d)
		signs = append(signs, map[[2]bool]byte{{false, false}: '.', {true, false}: 'r', {false, true}: 'e'}[[2]bool{a.report, a.end}])
	}
	return string(signs)
}

func TestWhenTheWatchdogReportsAndEnds(t *testing.T) {
	for _, c := range []struct {
		endsAt        concern
		samples, want string
	}{
		{noConcern, "pssss", "..r.."},
		{provenHang, "psss", "..re"},
		{provenHang, "pspsp", "....."},
		{provenHang, "pwwwwwpwww", "...r.....r"},
		{allIdle, "pwwww", "...re"},
		{allIdle, "pwhhhhww", ".......r"},
		{provenHang, "pshs", "...."},
		{provenHang, "pttpttp", "......."},
		{provenHang, "pttttt", "...rre"},
	} {
		if got := story(vigil{limit: 3 * time.Second, interval: time.Second, endsAt: c.endsAt}, c.samples); got != c.want {
			t.Errorf("%s gives %s, not %s", c.samples, got, c.want)
		}
	}
}
