// Package words writes numbers, places and sets of ranks as parts of English sentences.
package words

import (
	"fmt"
	"strings"
	"time"

	"mpistuck/inspect"
)

// Integer is any type that counts something.
type Integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64
}

// Capital begins a sentence.
func Capital(text string) string {
	first := min(1, len(text))
	return strings.ToUpper(text[:first]) + text[first:]
}

// Agree picks the form of a verb that fits a set of ranks.
func Agree(ranks inspect.RankSet, one, many string) string {
	if ranks.Len() == 1 {
		return one
	}
	return many
}

// Subject is a set of ranks with a verb, as "rank 1 is" or "ranks 1-3 are".
func Subject(ranks inspect.RankSet, one, many string) string {
	return ranks.Phrase() + " " + Agree(ranks, one, many)
}

// Count writes a number with its thousands set apart.
func Count[N Integer](n N) string {
	digits := fmt.Sprint(n)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// Plural writes "1 rank" or "2 ranks".
func Plural[N Integer](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Bytes writes a size in the largest unit that suits it.
func Bytes[N Integer](n N) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1024, "KMGTPE"
	for size >= 1024 {
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[:1] + "iB"
}

// Size is Bytes for a sentence, in which a small size is exact.
func Size(bytes uint64) string {
	if bytes < 10<<10 {
		return strings.ReplaceAll(Plural(bytes, "byte"), ",", "")
	}
	return Bytes(bytes)
}

// Span writes a duration to a tenth of a second, or from ten seconds on to a second.
func Span(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// At is " at file:line", or nothing if the place is not known.
func At(site inspect.Frame) string {
	if site.Place() == "" {
		return ""
	}
	return " at " + site.Place()
}
