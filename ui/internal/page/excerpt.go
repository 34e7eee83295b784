package page

import "strings"

// Excerpt returns the lines within reach of one, by number, for a recording to keep.
func (s Source) Excerpt(line, reach int) map[int]string {
	excerpt := map[int]string{}
	for n := max(1, line-reach); line <= len(s.lines) && n <= min(len(s.lines), line+reach); n++ {
		text := s.lines[n-1]
		excerpt[n] = strings.Clone(text[:min(len(text), 4*widestSource)])
	}
	return excerpt
}
