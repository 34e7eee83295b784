package tui

import (
	"errors"
	"testing"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/simulated"
)

// timeline has a Snapshot for each second. A nil one is damaged.
type timeline []*inspect.Snapshot

func (l timeline) Len() int             { return len(l) }
func (l timeline) Time(i int) time.Time { return l[0].Time.Add(time.Duration(i) * time.Second) }
func (l timeline) Stalled() (int, bool) { return 3, true }

func (l timeline) At(i int) (*inspect.Snapshot, error) {
	return l[i], either(l[i] == nil, errors.New("its checksum is wrong"), nil)
}

// night works for three seconds, and then hangs until it is killed.
func night() timeline {
	var l timeline
	for i := range 10 {
		s := simulated.Later(simulated.Ring(2), i)
		for rank := range s.Ranks {
			if r := &s.Ranks[rank]; i < 3 {
				r.Trend, r.Threads[0].Trend.Unchanged = inspect.Trend{Known: true, Progressed: true, CallRate: float64(100 * (i + 1))}, false
			}
		}
		l = append(l, s)
	}
	l[1].History.Operations = []inspect.Operation{{Rank: 0, Layer: inspect.MPILayer, Name: "MPI_Send"}, {Rank: 1, Layer: inspect.RDMALayer, Name: "RDMA_WRITE"}}
	l[3].History.Operations = []inspect.Operation{{Rank: 1, Layer: inspect.MPILayer, Name: "MPI_Recv"}}
	l[5].History.Log = []inspect.LogEntry{{Time: l[5].Time, Text: "held rank 1"}}
	l[9].Job.Ended = true
	return l
}

func TestScrubbing(t *testing.T) {
	u := replay(t, night()).sees(`12:00:08 .*!.* 9/10`, `STUCK`)
	u.keys("^").sees(` 1/10`, `PROGRESSING`).keys(". . . . ,").sees(` 4/10`, `STUCK`)
	u.keys("T").types("12:00:01").keys("enter").sees(` 2/10`).keys("!").sees(` 4/10`)
	u.keys("T").types("13:00").keys("enter").sees(`13:00 is not in the recording`)
	u.keys("3").sees(`MPI calls +[▅▄]▇· +0/s`).keys("s").sees(`s is disabled: this is a recording`)
	u.keys("+ + + + p").sees(`playing 30x`, `ENDED`, `paused`).clicks("━").sees(` 1/10`)
}

func TestSteppingByEvent(t *testing.T) {
	u := replay(t, night())
	u.keys("<").sees(` 4/10`, `▌.*rank 1 +enters +MPI_Recv`).keys("<").sees(` 2/10`, `▌.*rank 1 +posts +RDMA_WRITE`)
	u.keys("<").sees(`▌.*rank 0 +enters +MPI_Send`).keys("<").sees(`no more events`).keys("> >").sees(` 4/10`)
}

func TestTheLogHoldsOnlyThePast(t *testing.T) {
	replay(t, night()).keys("L").sees(`12:00:05 +held rank 1`).keys("^").sees(`Nothing has been done`)
}

func TestADamagedStretchCanBePassed(t *testing.T) {
	l := night()
	l[7], l[8] = nil, nil
	replay(t, l).sees(`Sample 9 cannot be read.*checksum`, `deadlock`).keys(", ,").sees(` 7/10`).lacks(`cannot be read`).keys(". . .").sees(`ENDED`)
}

func TestARecordingShowsItsOwnSource(t *testing.T) {
	l := night()
	l[8].History.Source = map[string]map[int]string{"/src/solve.c": {39: "// halo", 40: "MPI_Recv(edge);"}}
	replay(t, l).keys("2").sees(`39 │ // halo`, `▶ 40 │ MPI_Recv\(edge\);  ◀ ranks 0-1`)
}

func TestParseTime(t *testing.T) {
	first := time.Date(2026, 3, 1, 23, 50, 10, 0, time.Local)
	for text, want := range map[string]string{
		"90s": "01 23:51:40", "-5m": "02 00:45:10", " 23:55:01 ": "01 23:55:01", "00:20": "02 00:20:00", "23:50": "01 23:50:00",
		"12:00": "", "": "", "25:00": "", "soon": "",
	} {
		at, err := parseTime(text, first, first.Add(time.Hour))
		if got := either(err == nil, at.Format("02 15:04:05"), ""); got != want {
			t.Errorf("%q is %q, not %q (%v)", text, got, want, err)
		}
	}
}

func FuzzPrompts(f *testing.F) {
	for _, seed := range []string{"0-3,7", "!host:n0 func:", "23:59:60", "-1h", "99999999999999999999-", simulated.Hostile} {
		f.Add(seed)
	}
	now := digest(simulated.Mismatch(70, 5), nil)
	f.Fuzz(func(t *testing.T, text string) {
		list := rankList{filter: text}
		if list.refresh(now, 0); len(list.all().Without(now.seen)) > 0 {
			t.Errorf("/%q passes %s", text, list.all())
		}
		if at, err := parseTime(text, now.Time, now.Time); err == nil && at.IsZero() {
			t.Errorf("%q gives neither a time nor an error", text)
		}
	})
}
