package inspect

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// RankSet is a set of ranks as sorted spans that neither overlap nor touch.
type RankSet []Span

// Span is the ranks from First to Last, both included.
type Span struct{ First, Last int }

// NewRankSet returns the set of the given ranks, which may repeat and come in any order.
func NewRankSet(ranks ...int) RankSet {
	if !slices.IsSorted(ranks) {
		ranks = slices.Sorted(slices.Values(ranks))
	}
	var set RankSet
	for _, rank := range ranks {
		set = set.extend(Span{rank, rank})
	}
	return set
}

// extend adds a span that begins no earlier than the last one.
func (s RankSet) extend(span Span) RankSet {
	if n := len(s); n > 0 && span.First <= s[n-1].Last+1 {
		s[n-1].Last = max(s[n-1].Last, span.Last)
		return s
	}
	return append(s, span)
}

// ParseRankSet reads a set written like "0-3,7".
func ParseRankSet(text string) (RankSet, error) {
	var spans RankSet
	for part := range strings.SplitSeq(text, ",") {
		from, to, isSpan := strings.Cut(part, "-")
		if !isSpan {
			to = from
		}
		first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 31)
		last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 31)
		if errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("%q is not a rank or a rising range of ranks; write a set like 0-3,7", part)
		}
		spans = append(spans, Span{int(first), int(last)})
	}
	return spans.Union(nil), nil
}

// Union returns the ranks that are in either set.
func (s RankSet) Union(other RankSet) RankSet {
	spans := slices.Concat(s, other)
	slices.SortFunc(spans, func(a, b Span) int { return a.First - b.First })
	var set RankSet
	for _, span := range spans {
		set = set.extend(span)
	}
	return set
}

// Without returns the ranks of s that are not in other.
func (s RankSet) Without(other RankSet) RankSet {
	var set RankSet
	for _, span := range s {
		for len(other) > 0 && other[0].Last < span.First {
			other = other[1:]
		}
		for _, cut := range other {
			if cut.First > span.Last {
				break
			}
			if cut.First > span.First {
				set = append(set, Span{span.First, cut.First - 1})
			}
			span.First = cut.Last + 1
		}
		if span.First <= span.Last {
			set = append(set, span)
		}
	}
	return set
}

// Contains reports whether the rank is in the set.
func (s RankSet) Contains(rank int) bool {
	i, _ := slices.BinarySearchFunc(s, rank, func(span Span, rank int) int { return span.Last - rank })
	return i < len(s) && s[i].First <= rank
}

// Len is the number of ranks.
func (s RankSet) Len() int {
	n := 0
	for _, span := range s {
		n += span.Last - span.First + 1
	}
	return n
}

// All yields the ranks in rising order.
func (s RankSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, span := range s {
			for rank := span.First; rank <= span.Last; rank++ {
				if !yield(rank) {
					return
				}
			}
		}
	}
}

// String writes the set like "0-3,7".
func (s RankSet) String() string {
	parts := make([]string, len(s))
	for i, span := range s {
		parts[i] = strconv.Itoa(span.First)
		if span.Last > span.First {
			parts[i] += "-" + strconv.Itoa(span.Last)
		}
	}
	return strings.Join(parts, ",")
}

// Phrase names the set in a sentence, as "rank 3" or "ranks 0-3,7". A ragged set is cut short.
func (s RankSet) Phrase() string {
	const mostSpans = 8
	switch {
	case len(s) == 0:
		return "no rank"
	case s.Len() == 1:
		return "rank " + s.String()
	case len(s) > mostSpans:
		return fmt.Sprintf("ranks %s and %d more", s[:mostSpans], s[mostSpans:].Len())
	}
	return "ranks " + s.String()
}

// Intersect returns the ranks that are in both sets.
func (s RankSet) Intersect(other RankSet) RankSet { return s.Without(s.Without(other)) }
