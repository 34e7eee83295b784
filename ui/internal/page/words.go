package page

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"mpistuck/inspect"
)

type integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64
}

// Count writes a number with its thousands set apart.
func Count[N integer](n N) string {
	digits := fmt.Sprint(n)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// Plural writes "1 rank" or "2 ranks".
func Plural[N integer](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Bytes writes a size in the largest unit that suits it.
func Bytes[N integer](n N) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1024, "KMGTPE"
	for size >= 1024 {
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[:1] + "iB"
}

// Age writes a duration as exactly as a person cares for.
func Age(d time.Duration) string {
	if d >= time.Second {
		d = d.Round(time.Second)
	}
	switch {
	case d < time.Second:
		return strconv.FormatInt(d.Milliseconds(), 10) + "ms"
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	}
	return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
}

// Rate writes a number of events per second.
func Rate(perSecond float64) string {
	switch {
	case perSecond >= 999.5e6:
		return fmt.Sprintf("%.3gG/s", perSecond/1e9)
	case perSecond >= 999.5e3:
		return fmt.Sprintf("%.3gM/s", perSecond/1e6)
	case perSecond >= 999.5:
		return fmt.Sprintf("%.3gk/s", perSecond/1e3)
	}
	return fmt.Sprintf("%.3g/s", perSecond)
}

// Ranks writes a set in few enough characters for a column.
func Ranks(set inspect.RankSet) string {
	const mostSpans = 4
	if len(set) <= mostSpans {
		return set.String()
	}
	return fmt.Sprintf("%s +%s", set[:mostSpans-1], Count(set[mostSpans-1:].Len()))
}

// Activity is the word for what a rank does, in the tone that it deserves.
func Activity(a inspect.Activity) Span {
	tone := Plain
	switch a {
	case inspect.Works:
		tone = Good
	case inspect.InStateD, inspect.IsDead, inspect.IsStopped:
		tone = Bad
	case inspect.IsHeld:
		tone = Warn
	case inspect.IsFinished:
		tone = Faint
	}
	return tone.Of(string(a))
}

// Doing is the MPI call at a position, or else the function.
func Doing(p inspect.Position) Span {
	if p.Call != "" {
		return Accent.Of(p.Call)
	}
	if p.Site.Line == 0 {
		return Span{}
	}
	return Plain.Of(p.Site.Function)
}

// ageOf writes how long ago a moment was, or nothing if there was none.
func ageOf(r *inspect.Rank, moment inspect.Stamp) Span {
	if moment == 0 {
		return Span{}
	}
	return Plain.Of(Age(r.Age(moment)))
}

// when returns the text if the condition holds.
func when(holds bool, text string) string {
	if holds {
		return text
	}
	return ""
}

// commas joins the parts that are not empty.
func commas(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, ", ")
}

// At is " at file:line", or nothing if the place is not known.
func At(f inspect.Frame) string { return when(f.Place() != "", " at "+f.Place()) }
