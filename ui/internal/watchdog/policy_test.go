package watchdog

import (
	"testing"
	"time"

	"mpistuck/inspect"
)

// story gives a policy one sample of two ranks a second, and returns a sign for what it does about
// each: r for a report, e for the job's end. In a story, p is progress, w waiting, s a proof, h a held
// rank, t a proof that rests on a stopped one, o a proof while the other rank progresses, and u a
// proof while the other is out of reach. After z the watchdog was itself stopped for an hour.
func story(p policy, samples string) string {
	var signs []byte
	var watched time.Duration
	var quiet [2]time.Duration
	for _, sample := range samples {
		elapsed := time.Second
		if sample == 'z' {
			elapsed = time.Hour
		}
		watched += elapsed
		s := &inspect.Snapshot{Watched: watched}
		for i := range quiet {
			if quiet[i] += elapsed; sample == 'p' || sample == 'o' && i == 1 {
				quiet[i] = 0
			}
			s.Ranks = append(s.Ranks, inspect.Rank{
				Rank: i, State: inspect.Running, Held: sample == 'h', Trend: inspect.Trend{Known: true, Progressed: quiet[i] == 0, Quiet: quiet[i]},
			})
		}
		d := inspect.Diagnosis{Verdict: inspect.Stuck, Waiting: inspect.NewRankSet(0)}
		switch sample {
		case 'p':
			d = inspect.Diagnosis{Verdict: inspect.Progressing}
		case 'w', 'h':
			d.Verdict = inspect.Waiting
		case 't':
			s.Ranks[1].State = inspect.Stopped
		case 'u':
			s.Ranks, s.Unreachable = s.Ranks[:1], []inspect.Unreachable{{Ranks: inspect.NewRankSet(1)}}
		}
		a := p.judge(s, d)
		signs = append(signs, map[[2]bool]byte{{false, false}: '.', {true, false}: 'r', {false, true}: 'e'}[[2]bool{a.report, a.end}])
	}
	return string(signs)
}

func TestWhenTheWatchdogReportsAndEnds(t *testing.T) {
	for _, c := range []struct {
		name          string
		limit         time.Duration
		endsAt        concern
		samples, want string
	}{
		{"it only reports unless asked", 3, noConcern, "pssssss", "..r...."},
		{"a proof is reported at once, and waits out the limit", 6, provenHang, "psssssss", "..r....e"},
		{"so it does where no proof is needed", 6, allIdle, "psssssss", "..r....e"},
		{"a wrong proof costs nothing", 6, provenHang, "pssssspsss", "..r.....r."},
		{"the last look finds progress", 3, provenHang, "pssspw", "..r..."},
		{"the last look finds no proof", 3, provenHang, "psssww", "..r..."},
		{"a late proof still gets its last look", 3, provenHang, "pwwwwsss", "...r..re"},
		{"one sample is no proof", 3, provenHang, "pspsp", "....."},
		{"a slow job is reported once for each stall", 3, provenHang, "pwwwwwpwww", "...r.....r"},
		{"a slow job is ended on request", 3, allIdle, "pwwww", "...re"},
		{"but not if it moves at the last look", 3, allIdle, "pwwwp", "...r."},
		{"other ranks still work", 3, allIdle, "pooooooo", "..r....."},
		{"a rank worked until it went out of reach", 3, provenHang, "poooouuuu", "..r.....e"},
		{"a hold does not count", 3, allIdle, "pwhhhhww", ".......r"},
		{"a hold breaks a proof", 3, provenHang, "pshs", "...."},
		{"a hold voids the last look", 3, allIdle, "pwwwhww", "...r..e"},
		{"a suspension does not count", 3, provenHang, "pzssss", "...r.e"},
		{"a stopped rank may be continued", 3, provenHang, "pttpttp", "......."},
		{"but not for ever", 3, provenHang, "pttttt", "...rre"},
	} {
		if got := story(policy{limit: c.limit * time.Second, interval: time.Second, endsAt: c.endsAt}, c.samples); got != c.want {
			t.Errorf("%s: %s gives %s, not %s", c.name, c.samples, got, c.want)
		}
	}
}
