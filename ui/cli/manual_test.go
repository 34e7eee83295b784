package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
)

// commandLine is an mpistuck command at the start of a line of an example, without what the shell takes.
var commandLine = regexp.MustCompile(`(?m)^(?:\$ |exec |nohup |  )?mpistuck((?: [^\s#|>&]+)*)(?:$| +[#|>&])`)

func TestEveryExampleIsAValidCommandLine(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	var examples strings.Builder
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range regexp.MustCompile("(?s)```(?:sh|console)\n(.*?)```").FindAllSubmatch(text, -1) {
			examples.Write(block[1])
		}
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)[#)]`).FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), string(link[1]))); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
	for _, c := range rootCommand(nil).Commands() {
		examples.WriteString(c.Example + "\n")
	}
	lines := commandLine.FindAllStringSubmatch(examples.String(), -1)
	if len(lines) < 30 {
		t.Errorf("only %d examples were found", len(lines))
	}
	for _, line := range lines {
		if err := parse(line[1]); err != nil {
			t.Errorf("mpistuck%s: %v", line[1], err)
		}
	}
}

func parse(line string) error {
	words, err := shellquote.Split(line)
	if err != nil {
		return err
	}
	c, rest, err := rootCommand(nil).Find(words)
	if err != nil {
		return err
	}
	c.InitDefaultVersionFlag()
	if err := c.ParseFlags(rest); err != nil {
		return err
	}
	return c.ValidateArgs(c.Flags().Args())
}
