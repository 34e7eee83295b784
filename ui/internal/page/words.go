package page

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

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
	return fmt.Sprintf("%s +%s", set[:mostSpans-1], words.Count(set[mostSpans-1:].Len()))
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

// Doing is the call into MPI or a library at a position, or else the function.
func Doing(p inspect.Position) Span {
	if p.Call != "" {
		return Accent.Of(cmp.Or(p.API, p.Call))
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
