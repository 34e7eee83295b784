package page

import (
	"math"
	"slices"
	"strings"
)

// Every character that a view draws with, above the ASCII that stands in for it.
const (
	drawing = "─│╭╮╰╯├┤┬┴┼━┃▌▸▾▶◀›✖●○·≠█░▁▂▃▄▅▆▇↑↓←→"
	standIn = "-|+++++++++=#>+-><>X*o.!#._.,:=+*^v<>"
)

var plainDrawing = func() *strings.Replacer {
	var pairs []string
	for i, r := range []rune(drawing) {
		pairs = append(pairs, string(r), standIn[i:i+1])
	}
	return strings.NewReplacer(pairs...)
}()

// PlainDrawing replaces the characters that views draw with by ASCII of the same width.
func PlainDrawing(text string) string { return plainDrawing.Replace(text) }

// cells is how much of a width a part takes. A part that is not zero always shows.
func cells(part, whole float64, width int) int {
	if part <= 0 || whole <= 0 {
		return 0
	}
	return max(1, int(math.Round(min(1, part/whole)*float64(width))))
}

// gauge shows how full something is.
func gauge(part, whole float64, width int) Span {
	if whole <= 0 {
		return Span{}
	}
	tone, full := Accent, cells(part, whole, width)
	if part >= whole {
		tone = Warn
	}
	return tone.Of(strings.Repeat("█", full) + strings.Repeat("░", width-full))
}

// Sparkline draws the values against the largest, and a zero as a dot.
func Sparkline(values []float64) Span {
	levels := []rune("·▁▂▃▄▅▆▇")
	line := make([]rune, len(values))
	largest := slices.Max(append([]float64{0}, values...))
	for i, value := range values {
		line[i] = levels[cells(value, largest, len(levels)-1)]
	}
	return Accent.Of(string(line))
}
