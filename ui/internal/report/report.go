// Package report writes one Snapshot and its Diagnosis for people, scripts and other tools.
package report

import (
	"bufio"
	"fmt"
	"io"
	"iter"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

// Formats are the formats that Write knows.
var Formats = []string{"text", "json", "dot", "folded"}

// Options narrow a report.
type Options struct {
	// Ranks are the ranks to detail. Nil means all, or in text the culprits. Findings are never filtered.
	Ranks inspect.RankSet
}

// report is one report being written. A write error sticks to out, and shows when it is flushed.
type report struct {
	*inspect.Snapshot
	diagnosis inspect.Diagnosis
	options   Options
	out       *bufio.Writer
	sources   map[string]page.Source // those that have been read
}

// Write writes the report in one of Formats.
func Write(w io.Writer, format string, s *inspect.Snapshot, d inspect.Diagnosis, options Options) error {
	r := report{s, d, options, bufio.NewWriter(w), map[string]page.Source{}}
	switch format {
	case "text":
		r.text()
	case "json":
		if err := r.json(); err != nil {
			return err
		}
	case "dot":
		r.dot()
	case "folded":
		r.folded()
	default:
		return fmt.Errorf("there is no format %q; choose one of %s", format, strings.Join(Formats, ", "))
	}
	return r.out.Flush()
}

func (r report) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

// chosen yields the ranks that were asked for and seen.
func (r report) chosen() iter.Seq[*inspect.Rank] {
	return func(yield func(*inspect.Rank) bool) {
		for i := range r.Ranks {
			if rank := &r.Ranks[i]; (r.options.Ranks == nil || r.options.Ranks.Contains(rank.Rank)) && !yield(rank) {
				return
			}
		}
	}
}
