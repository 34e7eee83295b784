package cli

import (
	"errors"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"mpistuck/inspect"
)

// ownerFlags correct the guess at which code is the user's.
type ownerFlags struct{ own, library patternsFlag }

func addOwnerFlags(c *cobra.Command) *ownerFlags {
	var f ownerFlags
	c.Flags().Var(&f.own, "own", "take code whose file or library fits this for your own, such as libsolver or '*.hpp'")
	c.Flags().Var(&f.library, "library", "take code whose file or library fits this for a library's, such as vendor/")
	return &f
}

// patternsFlag may be given several times.
type patternsFlag []string

func (*patternsFlag) Type() string     { return "PATTERN" }
func (f *patternsFlag) String() string { return strings.Join(*f, " ") }

func (f *patternsFlag) Set(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil || strings.TrimSpace(pattern) == "" {
		return errors.New("write a part of a path, or a glob such as 'lib*.so'")
	}
	*f = append(*f, pattern)
	return nil
}

// claimed is a recording as those flags would have it.
type claimed struct {
	inspect.Timeline
	*ownerFlags
}

func (t claimed) At(i int) (*inspect.Snapshot, error) {
	s, err := t.Timeline.At(i)
	if err != nil {
		return s, err
	}
	return s.Claim(t.own, t.library), nil
}
