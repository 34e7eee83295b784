// Package clock reads the times by which a user names a moment of a recording.
package clock

import (
	"strconv"
	"time"
)

// Span is a stretch of time that a user named: all of the second 03:15:00, say. One with no length
// means the nearest sample.
type Span struct {
	From   time.Time
	Length time.Duration
}

// Parse returns nil for a text that is no time.
func Parse(text string) func(first, last time.Time) Span {
	offset := text
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		offset += "s"
	}
	if offset, err := time.ParseDuration(offset); err == nil {
		return func(first, last time.Time) Span {
			if text[0] == '-' {
				return Span{From: last.Add(offset)}
			}
			return Span{From: first.Add(offset)}
		}
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.TimeOnly, "15:04"} {
		t, err := time.ParseInLocation(layout, text, time.Local)
		if err != nil {
			continue
		}
		return func(first, _ time.Time) Span {
			named := Span{From: t}
			if t.Nanosecond() == 0 {
				named.Length = time.Second - 1
			}
			if t.Year() == 0 { // the first time that the clock shows this
				year, month, day := first.Local().Date()
				named.From = time.Date(year, month, day, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), time.Local)
				if named.From.Add(time.Minute).Before(first) {
					named.From = named.From.AddDate(0, 0, 1)
				}
			}
			return named
		}
	}
	return nil
}
