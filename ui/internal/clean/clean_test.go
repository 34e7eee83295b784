package clean

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

var examples = map[string]string{
	"":                   "",
	"halo_exchange<int>": "halo_exchange<int>",
	"海洋 modèle 🙂":        "海洋 modèle 🙂",
	"\x1b[2J":            `\x1b[2J`,
	"a\r\nb\t\x00\x7f":   `a\x0d\x0ab\x09\x00\x7f`,
	"\u009b2J":           `\u009b2J`,
	"\xff\xc3":           `\xff\xc3`,
	"gnp.\u202eexe":      `gnp.\u202eexe`,
	"a\u200db\ufe0f":     `a\u200db\ufe0f`,
	"\U0001f1e9":         `\U0001f1e9`,
}

func TestText(t *testing.T) {
	for text, want := range examples {
		if got := Text(text); got != want {
			t.Errorf("%q is shown as %q, not %q", text, got, want)
		}
	}
}

func FuzzText(f *testing.F) {
	for text := range examples {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shown := Text(text)
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsGraphic(r) }) || Text(shown) != shown {
			t.Errorf("%q is shown as %q", text, shown)
		}
	})
}
