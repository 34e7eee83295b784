// Package remedies chooses what "mpistuck unblock" applies, from the findings and the user's wishes.
package remedies

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mpistuck/inspect"
)

// Wish is what the user asked for. Any part may be left out.
type Wish struct {
	Action inspect.Action
	Ranks  inspect.RankSet
	Signal uint64
}

func (w Wish) wants(rank int) bool { return w.Ranks == nil || w.Ranks.Contains(rank) }

// offered returns a finding's remedies of one action, on the ranks that the user wants.
func (w Wish) offered(f *inspect.Finding, action inspect.Action) []inspect.Remedy {
	return slices.DeleteFunc(slices.Clone(f.Remedies), func(r inspect.Remedy) bool { return r.Action != action || !w.wants(r.Rank) })
}

// Choose returns one or more remedies of one action, and the finding that they are for, if any.
func (w Wish) Choose(s *inspect.Snapshot, d inspect.Diagnosis) (*inspect.Finding, []inspect.Remedy, error) {
	findings := slices.DeleteFunc(slices.Clone(d.Findings), func(f inspect.Finding) bool {
		return w.Ranks != nil && len(f.Culprits.Intersect(w.Ranks)) == 0 &&
			!slices.ContainsFunc(f.Remedies, func(r inspect.Remedy) bool { return w.wants(r.Rank) })
	})
	action := w.Action
	if action == "" {
		return w.chooseDefault(findings, d)
	}
	var first *inspect.Finding
	if len(findings) > 0 {
		first = &findings[0]
	}
	for i := range findings {
		if len(w.offered(&findings[i], action)) > 0 {
			return &findings[i], w.alike(findings[i:], action), nil
		}
	}
	ranks, err := w.unaidedRanks(s, first, action)
	var remedies []inspect.Remedy
	for rank := range ranks.All() {
		remedies = append(remedies, inspect.Remedy{Action: action, Rank: rank, Object: w.Signal})
	}
	return first, remedies, err
}

// alike gathers the remedies of the first finding, and of the others that differ only in their
// ranks. A QP is flushed only for the finding that the user has been shown.
func (w Wish) alike(findings []inspect.Finding, action inspect.Action) []inspect.Remedy {
	var remedies []inspect.Remedy
	seen := map[inspect.Remedy]bool{}
	for i, f := range findings {
		if f.Kind != findings[0].Kind || f.Proven != findings[0].Proven || i > 0 && action.MayEndJob() {
			continue
		}
		for _, remedy := range w.offered(&f, action) {
			if !seen[remedy] {
				remedies, seen[remedy] = append(remedies, remedy), true
			}
		}
	}
	return remedies
}

func (w Wish) chooseDefault(findings []inspect.Finding, d inspect.Diagnosis) (*inspect.Finding, []inspect.Remedy, error) {
	switch {
	case len(findings) == 0 && len(d.Findings) > 0:
		return nil, nil, fmt.Errorf("no finding blames %s; the first blames %s", w.Ranks.Phrase(), d.Findings[0].Culprits.Phrase())
	case len(findings) == 0 && d.Verdict == inspect.Progressing:
		return nil, nil, errors.New("the job is making progress, so there is nothing to unblock")
	case len(findings) == 0:
		return nil, nil, errors.New(`no cause of a hang was found, so there is no remedy; "mpistuck dump" shows where the ranks are`)
	}
	f := &findings[0]
	harsh := "--action abort ends the job."
	for _, remedy := range f.Remedies {
		switch {
		case !w.wants(remedy.Rank):
		case remedy.Action.MayEndJob():
			harsh = fmt.Sprintf("--action %s may free it, but can end the job.", remedy.Action)
		default:
			return f, w.alike(findings, remedy.Action), nil
		}
	}
	return f, nil, fmt.Errorf("nothing can safely free this job\n%s", strings.TrimSpace(f.Advice+"\n"+harsh))
}

// unaidedRanks picks the ranks for an action that no finding offers.
func (w Wish) unaidedRanks(s *inspect.Snapshot, first *inspect.Finding, action inspect.Action) (inspect.RankSet, error) {
	if w.Ranks != nil {
		return w.Ranks, nil
	}
	var culprits, alive []int
	for i := range s.Ranks {
		if r := &s.Ranks[i]; !r.State.Dead() {
			if alive = append(alive, r.Rank); first != nil && first.Culprits.Contains(r.Rank) {
				culprits = append(culprits, r.Rank)
			}
		}
	}
	switch {
	case action == inspect.Abort && len(alive) > 0:
		return inspect.NewRankSet(append(culprits, alive...)[0]), nil
	case action == inspect.Signal && len(culprits) > 0:
		return inspect.NewRankSet(culprits...), nil
	}
	return nil, fmt.Errorf("no finding calls for %s; to apply it all the same, name its ranks with --ranks", action)
}
