package spread

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// Larger files are no scripts, and the end of a long command is a list of inputs.
const (
	largestScript = 64 << 10
	mostFilesRead = 64
)

var (
	setsPreload  = regexp.MustCompile(`\bLD_PRELOAD=|(\bunset|\bsetenv|-g?env|-u)\s+LD_PRELOAD\b`)
	keepsPreload = regexp.MustCompile(`\$\{?LD_PRELOAD\b`)
)

// doubts names what still replaces LD_PRELOAD: text for a shell, and the scripts and launchers' files
// that the command names.
func (c *commandLine) doubts() (notes []string) {
	doubt := func(where string) {
		note := fmt.Sprintf("%s replaces LD_PRELOAD, so the ranks that it applies to will run without the probe; add :%s to its value", where, c.library)
		if !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	for i, word := range c.words {
		text := word
		if word == preload && i > 0 && i+1 < len(c.words) && strings.HasSuffix(c.words[i-1], "env") {
			text += "=" + c.words[i+1]
		}
		if c.drops(text) {
			doubt(fmt.Sprintf("%.80q in the command", text))
		} else if i < mostFilesRead && c.drops(script(word)) {
			doubt(fmt.Sprintf("the file %q", word))
		}
	}
	return notes
}

func (c *commandLine) drops(text string) bool {
	for line := range strings.Lines(text) {
		if setsPreload.MatchString(line) && !keepsPreload.MatchString(line) && !strings.Contains(line, c.library) &&
			!strings.HasPrefix(strings.TrimSpace(line), "#") {
			return true
		}
	}
	return false
}

// script is the text of a small file, or else empty. Reading a pipe would take the job's input.
func script(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > largestScript {
		return ""
	}
	text, _ := os.ReadFile(path)
	if bytes.IndexByte(text, 0) >= 0 {
		return ""
	}
	return string(text)
}
