package tui

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"mpistuck/inspect"
	"mpistuck/internal/seeded"
	"mpistuck/internal/simulated"
)

var rewrite = flag.Bool("update", false, "write the key reference in docs/tui.md afresh")

func TestKeyReferenceIsCurrent(t *testing.T) {
	const path, begin, end = "../../../docs/tui.md", "<!-- Generated: go test ./ui/internal/tui -run KeyReference -update -->\n", "\n<!-- End of the generated part. -->"
	manual, err := os.ReadFile(path)
	before, rest, _ := strings.Cut(string(manual), begin)
	written, after, found := strings.Cut(rest, end)
	switch {
	case err != nil || !found:
		t.Fatalf("docs/tui.md has no place for the keys: %v", err)
	case *rewrite:
		if err := os.WriteFile(path, []byte(before+begin+reference()+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	case written != reference():
		t.Error("the keys in docs/tui.md are out of date; run this test with -update")
	}
}

func TestNoKeyHidesAnother(t *testing.T) {
	taken := map[string]binding{}
	for _, b := range bindings() {
		for _, name := range b.Keys() {
			if other, twice := taken[name]; twice && (other.topic != intervening || b.topic != replaying) {
				t.Errorf("%s is both %q and %q", name, other.Help().Desc, b.Help().Desc)
			}
			taken[name] = b
		}
	}
}

func TestOpensOnTheAnswer(t *testing.T) {
	u := watch(t, sourceOf(simulated.Mismatch(512, 77)), nil)
	u.sees(`STUCK 4m12s`, `collective-mismatch on rank 77 \(proven\)`, `Fix: `, `▌ ✖  77 +spins +MPI_Barrier +checkpoint solve.c:88`, `\[Waits\]`, `wait for 77 in MPI_Allreduce`)
}

func TestEvidenceLeadsToItsPaneAndBack(t *testing.T) {
	u := watch(t, sourceOf(simulated.Ring(4)), nil)
	u.keys("e").sees(`▌  - Rank 0 waits`).keys("j j").sees(`▌  - Rank 2 waits`)
	u.keys("enter").sees(`\[MPI\]`, `Rank 2 spins`).keys("esc").sees(`\[Waits\]`, `▌  - Rank 2 waits`)
}

func TestFollowingAMergedWaitFindsTheRanksOwnPeer(t *testing.T) {
	u := watch(t, sourceOf(simulated.Ring(1000)), nil)
	u.sees(`From the selected rank: 0 → 1 → 2 → 3`).keys("1 f f f").sees(`Rank 3 spins`, `Rank 2 waits for 3 `).keys("esc esc").sees(`Rank 1 spins`)
}

func TestFilter(t *testing.T) {
	now := digest(simulated.Mismatch(200, 77), nil)
	for filter, want := range map[string]string{
		"0-3,7": "0-3,7", "0-3,": "0-3", "n0001": "64-127", "host:0003": "192-199", "BARRIER": "77", "call:reduce 70-80": "70-76,78-80",
		"func:checkpoint": "77", "opal_progress": "0-199", "solve.c:88": "77", "!allreduce": "77", "state:spins !0-197": "198-199",
		"host:barrier": "", "asleep": "", "5000": "", "  ! ": "0-199",
	} {
		for order := range orders {
			list := rankList{filter: filter, order: order}
			if list.refresh(now, 0); list.all().String() != want {
				t.Errorf("/%s by %s passes %q, not %q", filter, orders[order].name, list.all(), want)
			}
		}
	}
}

func TestFilterMovesTheSelectionAndEscClearsIt(t *testing.T) {
	u := watch(t, sourceOf(simulated.Mismatch(200, 77)), nil)
	u.keys("1 /").types("n0002").sees(`/n0002: 64 of 200`, `Rank 128 spins`).keys("enter esc").sees(`0-76,78-199`, `Rank 128 spins`)
	u.keys("/").types("nothing").sees(`No rank matches`).keys("esc").sees(`✖  77`)
}

func TestOrders(t *testing.T) {
	u := watch(t, sourceOf(simulated.Mismatch(130, 77)), nil)
	u.keys("z o g").sees(`by number`, `▌ +0 +spins`)
	u.keys("o").sees(`by node`, `✖▸ n0001 +64-127 +64 ranks`)
	u.keys("o o g").sees(`by CPU use`, `▌ +19 +95%`)
	u.keys("o g").sees(`by registered memory`, `▌ +6 +56 KiB`)
}

func TestSelectionStaysOnItsRankWhenTheGroupsChange(t *testing.T) {
	job := sourceOf(simulated.Mismatch(8, 2))
	u := watch(t, job, nil).keys("1 j enter j j j j").sees(`Rank 4 spins in MPI_Allreduce`)
	job.Store(simulated.Mismatch(8, 4))
	u.sees(`mismatch on rank 4`, `Rank 4 spins in MPI_Barrier`, `▌ ✖  4 `)
	job.Store(simulated.Mismatch(8, 6))
	u.sees(`mismatch on rank 6`, `Rank 4 spins in MPI_Allreduce`, `\[Stack\]`)
}

func TestMapFoldsNodesThatLookAlike(t *testing.T) {
	s := simulated.Mismatch(6400, 1000)
	s.Ranks, s.Unreachable = s.Ranks[:6336], []inspect.Unreachable{{Host: "n0099", Ranks: inspect.RankSet{{First: 6336, Last: 6399}}, Why: "it timed out"}}
	u := watch(t, sourceOf(s), nil).keys("m")
	u.sees(`n0000 \+14 +○{64}`, `n0015 +○{40}✖○{23}`, `n0016 \+82`, `n0099 +\?{64}`, `not seen: 64`, `1 node did not answer`)
	u.clicks("????").keys("1").sees(`Rank 6336`, `n0099 did not answer: it timed out`)
}

func TestTreeFolds(t *testing.T) {
	u := watch(t, sourceOf(simulated.Mismatch(8, 2)), nil).keys("t tab z").sees(`├─ checkpoint +solve.c:88 +\[2\]`)
	u.keys("enter").sees(`main +solve.c:300 +\[0-7\] +\(folded\)`).lacks(`checkpoint`)
	u.keys("enter G enter").sees(`Rank 0 spins`, `\.\.\. 2 frames in libmpi`).keys("x").sees(`ompi_coll_step`)
}

func TestDiffMarksWhatDiffers(t *testing.T) {
	u := watch(t, sourceOf(simulated.Mismatch(8, 2)), nil).keys("d")
	u.sees(`rank 2 +rank 0`, `│   state +spins +spins`, `≠ +checkpoint +solve.c:88 +residual +solve.c:212`, `│  +main +solve.c:300 +main`)
	u.keys("j enter G space g").sees(`rank 2 +rank 7 \(marked\)`)
}

func TestMouse(t *testing.T) {
	u := watch(t, sourceOf(simulated.Mismatch(8, 2)), nil)
	u.clicks("CQs").sees(`\[CQs\]`).clicks("▸ 0-1").sees(`Rank 0 spins`).clicks("▸ 0-1").sees(`▾ 0-1`)
	u.send(tea.MouseWheelMsg{X: 3, Y: u.layout.boxes[inRanks].y + 1, Button: tea.MouseWheelUp}).sees(`Rank 2 spins`)
}

// faltering answers once, fails once, and then hangs.
type faltering struct{ samples int }

func (f *faltering) Sample(ctx context.Context, _ inspect.RankSet) (*inspect.Snapshot, error) {
	switch f.samples++; f.samples {
	case 1:
		return simulated.Ring(4), nil
	case 2:
		return nil, errors.New("the agents are gone")
	}
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestOldDataShowsItsAgeAndKeysStillWork(t *testing.T) {
	u := watch(t, &faltering{}, nil).sees(`The last sample failed: the agents are gone`)
	u.live.arrived = time.Now().Add(-time.Hour)
	u.keys("4").sees(`1h00m OLD`, `deadlock`, `\[MPI\]`)
}

func TestSavingOverwritesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	u := watch(t, sourceOf(simulated.Ring(4)), nil)
	u.keys("W").sees(`120000\.txt`).keys("W").sees(`120000-2\.txt`)
	files, _ := filepath.Glob("*")
	if text, _ := os.ReadFile(files[0]); len(files) != 2 || !strings.Contains(string(text), "1. deadlock on ranks 0-3") {
		t.Errorf("saved %q, with:\n%s", files, text)
	}
}

// Whatever the keys, the size and the job's text, the frame fits the terminal and commands nothing.
func TestEveryFrameFitsAndIsInert(t *testing.T) {
	names := strings.Fields("enter enter esc tab tab space up down down down left right pgup pgdown g G { } f e n / o a x z ? 1 2 3 4 5 6 7 8 w t m d L u U p S 漢")
	lonely := &inspect.Snapshot{Job: inspect.Job{Size: 3}, Unreachable: []inspect.Unreachable{{Host: simulated.Hostile, Ranks: inspect.NewRankSet(0, 1, 2)}}}
	var moments []*moment
	for _, s := range []*inspect.Snapshot{simulated.Poison(simulated.Mismatch(130, 5)), simulated.Poison(simulated.Ring(5)), simulated.Ring(1), lonely} {
		moments = append(moments, digest(s, nil))
	}
	seeded.Check(t, func(t *rapid.T) {
		m := liveModel(context.Background(), nil, Options{Actor: &actor{}})
		m.display.ascii = rapid.Bool().Draw(t, "ascii")
		show := func(t *rapid.T) {
			next := moments[rapid.IntRange(0, len(moments)-1).Draw(t, "moment")]
			m.Update(update(func(m *model) tea.Cmd { m.present(next); return nil }))
		}
		resize := func(t *rapid.T) {
			m.Update(tea.WindowSizeMsg{Width: rapid.IntRange(45, 170).Draw(t, "width"), Height: rapid.IntRange(12, 50).Draw(t, "height")})
		}
		press := func(t *rapid.T) { m.Update(keyNamed(rapid.SampledFrom(names).Draw(t, "key"))) }
		resize(t)
		show(t)
		t.Repeat(map[string]func(*rapid.T){
			"show": show, "resize": resize, "press": press, "press more": press, "press again": press,
			"click": func(t *rapid.T) {
				m.Update(tea.MouseClickMsg{X: rapid.IntRange(0, m.display.width).Draw(t, "x"), Y: rapid.IntRange(0, m.display.height).Draw(t, "y"), Button: tea.MouseLeft})
			},
			"": func(t *rapid.T) { checkFrame(t, m) },
		})
	})
}

func checkFrame(t *rapid.T, m *model) {
	// With no colour profile, the frame has no escape sequences of its own.
	frame := m.View().Content
	rows := strings.Split(frame, "\n")
	if m.tooSmall() {
		return
	}
	if len(rows) != m.display.height || slices.ContainsFunc(rows[:len(rows)-1], func(row string) bool { return ansi.StringWidth(row) != m.display.width }) ||
		ansi.StringWidth(rows[len(rows)-1]) > m.display.width {
		t.Fatalf("the frame is not %dx%d:\n%s", m.display.width, m.display.height, frame)
	}
	if strings.ContainsFunc(frame, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) || m.display.ascii && r > '~' }) {
		t.Fatalf("the frame has a character that it may not: %q", frame)
	}
}

// reference is the key reference of the manual, in Markdown.
func reference() string {
	var out strings.Builder
	keys := bindings()
	for i, b := range keys {
		if i == 0 || b.topic != keys[i-1].topic {
			fmt.Fprintf(&out, "\n### %s\n\n| Keys | |\n|---|---|\n", b.topic)
		}
		fmt.Fprintf(&out, "| `%s` | %s |\n", strings.ReplaceAll(b.Help().Key, " ", "` `"), b.Help().Desc)
	}
	return out.String()
}
