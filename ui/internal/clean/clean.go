// Package clean makes text from a job safe to show.
package clean

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text returns one line that a terminal shows and never obeys. Whatever is not a visible character
// is spelled out, as in \x1b or \u202e, so that two names which differ still look different.
func Text(text string) string {
	if !strings.ContainsFunc(text, isHidden) {
		return text
	}
	var out []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case !isHidden(r):
			out = append(out, text[:size]...)
		case size == 1:
			out = fmt.Appendf(out, `\x%02x`, text[0])
		case r <= 0xffff:
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = fmt.Appendf(out, `\U%08x`, r)
		}
		text = text[size:]
	}
	return string(out)
}

// joiners change the width of their neighbours in some terminals and not in others, which would
// shift everything after them on the line: Hangul fillers, flag letters and skin tones.
var joiners = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x115f, Hi: 0x1160, Stride: 1}, {Lo: 0x3164, Hi: 0x3164, Stride: 1}},
	R32: []unicode.Range32{{Lo: 0x1f1e6, Hi: 0x1f1ff, Stride: 1}, {Lo: 0x1f3fb, Hi: 0x1f3ff, Stride: 1}},
}

func isHidden(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return r == utf8.RuneError || !unicode.IsGraphic(r) || unicode.In(r, unicode.Variation_Selector, joiners)
}
