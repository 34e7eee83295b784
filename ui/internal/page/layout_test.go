package page

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"mpistuck/inspect"
	"mpistuck/internal/seeded"
	"mpistuck/internal/words"
)

func wantLines(t *testing.T, lines []Line, want ...string) {
	t.Helper()
	var got []string
	for _, line := range lines {
		got = append(got, line.String())
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestWords(t *testing.T) {
	for _, c := range [][2]string{
		{words.Count(999), "999"}, {words.Count(-123456), "-123,456"}, {words.Plural(1, "rank"), "1 rank"}, {words.Plural(2000, "rank"), "2,000 ranks"},
		{words.Bytes(1023), "1023 B"}, {words.Bytes(1536), "1.5 KiB"}, {words.Bytes(uint64(math.MaxUint64)), "16 EiB"},
		{Age(250 * time.Millisecond), "250ms"}, {Age(59600 * time.Millisecond), "1m00s"}, {Age(25*time.Hour + time.Minute), "25h01m"},
		{Rate(0), "0/s"}, {Rate(999.9), "1k/s"}, {Rate(2.5e6), "2.5M/s"}, {Rate(3e9), "3G/s"},
		{Ranks(inspect.NewRankSet(0, 2, 4, 6, 8, 9)), "0,2,4 +3"},
		{Sparkline([]float64{0, 0.001, 4, 7}).String(), "·▁▄▇"}, {Sparkline(nil).String(), ""},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, not %q", c[0], c[1])
		}
	}
}

func TestEveryDrawingCharacterHasAStandIn(t *testing.T) {
	if plain := PlainDrawing(drawing); plain != standIn || len(plain) != utf8.RuneCountInString(drawing) {
		t.Errorf("%q is drawn as %q", drawing, plain)
	}
}

func TestProseHangsFromItsLabel(t *testing.T) {
	wantLines(t, Wrap([]Line{Item(Good.Of("Fix: "), Plain.Of("send before you receive")), Row(Plain.Of("a row is never wrapped"))}, 16),
		"Fix: send before", "     you receive", "a row is never wrapped")
}

func TestTableAlignsWideCharactersAndDropsEmptyColumns(t *testing.T) {
	wantLines(t, Table("name|tag|size", []string{"海洋", "ice", "land"}, 2, func(name string) Line { return Row(Plain.Of(name), Span{}, Plain.Of("4 B")) }),
		"name  size", "海洋  4 B", "ice   4 B", "... and 1 more")
}

func TestWindowsSideBySideKeepTheirColumns(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("ab 海🙂─\x1b")), 0, 12, -1)
	seeded.Check(t, func(t *rapid.T) {
		first, second := Plain.Of(text.Draw(t, "first")), Bad.Of(text.Draw(t, "second"))
		line := Row(first, second, Strong.Of("|"))
		from := rapid.IntRange(0, line.Width()-1).Draw(t, "from")
		width := rapid.IntRange(0, 40).Draw(t, "width")
		if window := line.Window(from, width); window.Width() != width {
			t.Fatalf("%q is %d wide", window, window.Width())
		}
		if rest := line.Window(from, line.Width()-from); !strings.HasSuffix(rest.String(), "|") || Plain.Of(rest.String()).Width() != line.Width()-from {
			t.Fatalf("the last cell has moved in %q", rest)
		}
	})
}

func TestArrows(t *testing.T) {
	var lines []Line
	for _, text := range strings.Fields("a to-b b to-a c to-b") {
		lines = append(lines, Row(Plain.Of(text)))
	}
	wantLines(t, WithArrows(lines, []Arrow{{From: []int{3}, To: 0}, {From: []int{1, 5}, To: 2}}),
		"  ╭─▶ a", "╭─┼── to-b", "├─┼─▶ b", "│ ╰── to-a", "│     c", "╰──── to-b")
}

func TestGraphOfAllToAllStaysSmall(t *testing.T) {
	var waits []inspect.Wait
	for rank := range 1000 {
		waits = append(waits, inspect.Wait{From: inspect.NewRankSet(rank), To: inspect.RankSet{{Last: 999}}})
	}
	g := NewGraph(waits)
	if node, found := g.Home(17); !found || len(g.Nodes) != 1001 || len(g.Edges[node][0].To) != 1 {
		t.Errorf("%d nodes, and rank 17 has the edges %v", len(g.Nodes), g.Edges[node])
	}
}

func TestFramesFoldLibrariesButKeepTheCall(t *testing.T) {
	in := func(library, function string) inspect.Frame {
		return inspect.Frame{Function: function, Library: "/lib/" + library + ".so.1"}
	}
	stack := inspect.Stack{Truncated: "no unwind table", Frames: []inspect.Frame{
		in("libc", "poll"), in("libopen-pal", "opal_progress"), in("libmpi", "ompi_wait"), in("libmpi", "MPI_Wait"), {Function: "halo", File: "/src/halo.c", Line: 88},
	}}
	wantLines(t, Frames(stack, false),
		"poll  libc.so.1", "... 2 frames in libopen-pal, libmpi", "MPI_Wait  libmpi.so.1", "halo  halo.c:88", "The outer frames are missing: no unwind table")
}

func TestSource(t *testing.T) {
	folder := t.TempDir()
	file, pipe := filepath.Join(folder, "halo.c"), filepath.Join(folder, "pipe.c")
	if os.WriteFile(file, []byte("one\r\n\ttwo\x1b[2J\r\nthree"), 0o600) != nil || syscall.Mkfifo(pipe, 0o600) != nil {
		t.Fatal("the files were not made")
	}
	wantLines(t, ReadSource(file, "").Around(2, 5), "  1 │ one", `▶ 2 │     two\x1b[2J`, "  3 │ three")
	wantLines(t, ReadSource(file, "").Around(4, 5))
	for _, path := range []string{pipe, folder, "/dev/zero", "halo.c", filepath.Join(folder, "gone.c")} {
		if ReadSource(path, "").Err == nil {
			t.Errorf("%s was read as source", path)
		}
	}

	recorded := &inspect.Snapshot{History: inspect.History{Source: map[string]map[int]string{"/far.c": {math.MaxInt: "last"}}}}
	wantLines(t, SourceOf(recorded, file).Around(2, 5))
	wantLines(t, SourceOf(recorded, "/far.c").Around(math.MaxInt, 5), "▶ 9223372036854775807 │ last")
}
