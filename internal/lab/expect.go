package lab

import (
	"os"
	"strings"
	"testing"
)

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Says ends the test unless the text has all the parts.
func Says(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// Exits checks a command's status, and its words on either stream. It returns the standard output.
func Exits(t testing.TB, result Result, status int, parts ...string) string {
	t.Helper()
	if result.Status != status {
		t.Fatalf("the exit status is %d and not %d:\n%s%s", result.Status, status, result.Stdout, result.Stderr)
	}
	Says(t, result.Stdout+result.Stderr, parts...)
	return result.Stdout
}

// Statement returns a line of a source file, and the next if a list goes on there.
func Statement(t testing.TB, file string, line int) string {
	text, err := os.ReadFile(file)
	Must(t, err)
	lines := strings.Split(string(text), "\n")[max(line, 1)-1:]
	if !strings.HasSuffix(lines[0], ",") {
		return lines[0]
	}
	return lines[0] + lines[1]
}
