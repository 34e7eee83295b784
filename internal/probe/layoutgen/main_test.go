package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestGoLayoutsMatchTheHeadersOnBothArchitectures(t *testing.T) {
	for _, cc := range []string{"x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc"} {
		files, err := generateAll("../../..", cc)
		if err != nil {
			t.Fatal(err)
		}
		if len(files) != 4 {
			t.Errorf("found %d layouts, want the core's, the ring's and each half's", len(files))
		}
		for path, want := range files {
			got, _ := os.ReadFile(path)
			if diff := cmp.Diff(string(want), string(got)); diff != "" {
				t.Errorf("%s differs from its header under %s; run \"go generate ./internal/probe\":\n%s", path, cc, diff)
			}
		}
	}
}
