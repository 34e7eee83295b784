package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

// Probed counts the ranks that have the probe.
func Probed(s *inspect.Snapshot) int {
	probed := 0
	for i := range s.Ranks {
		if s.Ranks[i].Probed {
			probed++
		}
	}
	return probed
}

// Extent says how large the job is, and how much of it has the probe.
func Extent(s *inspect.Snapshot) string {
	hosts := map[string]bool{}
	for i := range s.Ranks {
		hosts[s.Ranks[i].Host] = true
	}
	for _, lost := range s.Unreachable {
		hosts[lost.Host] = true
	}
	probe := "probe on"
	if probed := Probed(s); probed == 0 {
		probe = "no probe"
	} else if probed < len(s.Ranks) {
		probe += " " + words.Count(probed)
	}
	return fmt.Sprintf("%s on %s, %s", words.Plural(max(s.Job.Size, len(s.Ranks)), "rank"), words.Plural(len(hosts), "node"), probe)
}

// ProbeHint is how to see more of a job that has no probe.
const ProbeHint = "For proofs, the ages of calls and RDMA work, start the job as: mpistuck run -- COMMAND"

// VerdictTone is the tone of a verdict.
func VerdictTone(v inspect.Verdict) Tone {
	switch v {
	case inspect.Stuck:
		return Bad
	case inspect.Progressing:
		return Good
	}
	return Warn
}

// Computes reports whether the verdict is "waiting" only because no rank has communicated.
func Computes(s *inspect.Snapshot, d inspect.Diagnosis) bool {
	return d.Verdict == inspect.Waiting && len(d.Waiting)+len(d.Findings) == 0 && len(s.Ranks) > 0 && s.Watched > 0 &&
		!slices.ContainsFunc(s.Ranks, func(r inspect.Rank) bool { return s.Position(&r).Activity != inspect.Runs })
}

// Outlook says in a sentence what the verdict means.
func Outlook(s *inspect.Snapshot, d inspect.Diagnosis) string {
	switch {
	case s.Job.Ended:
		return "The job has ended. This is its last state."
	case d.Verdict == inspect.Stuck:
		return "Nothing that can still happen would free these ranks."
	case d.Verdict == inspect.Progressing:
		return "The job made progress, and no rank was seen to be stuck."
	case s.Watched == 0:
		return "One sample cannot show whether the job makes progress."
	case len(d.Findings) > 0 && (d.Findings[0].Kind == inspect.RankCrashed || len(s.Ranks) == 0):
		return "No progress was seen, and nothing is proven."
	case Computes(s, d):
		return "Every rank computes outside MPI, and none waits."
	case len(d.Findings) > 0 && d.Findings[0].Cause != nil && len(d.Waiting) > 0:
		return fmt.Sprintf("No progress was seen on %s, and nothing is proven.", d.Waiting.Phrase())
	case len(d.Waiting) == 0:
		return "No progress was seen, and nothing is proven. The job may only be slow."
	}
	return fmt.Sprintf("No progress was seen on %s, and nothing is proven. The job may only be slow.", d.Waiting.Phrase())
}

// Headline names a finding, its culprits and its certainty.
func Headline(f inspect.Finding) Line {
	tone := Warn
	if f.Proven {
		tone = Bad
	}
	line := Prose(tone.Of(string(f.Kind)), Strong.Of(when(len(f.Culprits) > 0, " on "+f.Culprits.Phrase())), tone.Ofs(" (%s)", f.Certainty()))
	if len(f.Blocked) > 0 {
		line.Spans = append(line.Spans, Plain.Ofs(", blocking %s", f.Blocked.Phrase()))
	}
	return line
}

// Evidence lists a finding's facts, each with a link to where it can be seen.
func Evidence(f inspect.Finding, most int) []Line {
	return List(f.Evidence, most, func(e inspect.Evidence) Line {
		line := Item(Faint.Of("- "), Plain.Of(e.Text))
		line.Link = Link{e.Rank, e.Layer, e.Object}
		return line
	})
}

// Advice says what to change.
func Advice(f inspect.Finding) []Line {
	if f.Advice == "" {
		return nil
	}
	return []Line{Item(Good.Of("Fix: "), Plain.Of(f.Advice))}
}

// UnblockCommand is the command that applies a finding's first remedy, on every rank that has it.
func UnblockCommand(job inspect.Job, remedies []inspect.Remedy) string {
	target := []string{job.ID}
	if pid, local := strings.CutPrefix(job.ID, "pid:"); local {
		target = []string{"--pid", pid}
	}
	var ranks []int
	for _, remedy := range remedies {
		if remedy.Action == remedies[0].Action {
			ranks = append(ranks, remedy.Rank)
		}
	}
	// Without --ranks it means the same, as long as this is the first finding.
	if set := inspect.NewRankSet(ranks...); len(set) <= 8 {
		target = append(target, "--ranks", set.String())
	}
	return "mpistuck unblock " + shellquote.Join(append(target, "--action", string(remedies[0].Action))...)
}

// Awaited names the ranks that an edge of the wait-for graph leads to.
func Awaited(w inspect.Wait) string {
	switch {
	case len(w.To) == 0:
		return "no one"
	case w.To.Len() == 1:
		return w.To.String()
	case w.Any:
		return "any of " + Ranks(w.To)
	}
	return "all of " + Ranks(w.To)
}

// Waits is the wait-for graph as a table.
func Waits(waits []inspect.Wait, most int) []Line {
	return Table("ranks|wait for|in", waits, most, func(w inspect.Wait) Line {
		return Row(Strong.Of(Ranks(w.From)), Plain.Of(Awaited(w)), Plain.Of(w.What))
	})
}

// Groups is a table of the ranks that are at the same position.
func Groups(groups []inspect.Group, most int) []Line {
	return Table("ranks|count|state|in|at|function", groups, most, func(g inspect.Group) Line {
		return Row(Strong.Of(Ranks(g.Ranks)), Plain.Of(words.Count(g.Ranks.Len())), Activity(g.Activity), Doing(g.Position), Plain.Of(g.Site.Place()),
			Plain.Of(when(g.Call != "" && g.Site.Line > 0, g.Site.Function)))
	})
}

// Unobserved lists what could not be seen, with the ranks that have the same gap together.
func Unobserved(s *inspect.Snapshot, most int) []Line {
	var gaps []inspect.Unobserved
	ranks := map[inspect.Unobserved][]int{}
	for i := range s.Ranks {
		for _, gap := range s.Ranks[i].Unobserved {
			if ranks[gap] == nil {
				gaps = append(gaps, gap)
			}
			ranks[gap] = append(ranks[gap], s.Ranks[i].Rank)
		}
	}
	slices.SortStableFunc(gaps, func(a, b inspect.Unobserved) int { return cmp.Compare(len(ranks[b]), len(ranks[a])) })
	return List(gaps, most, func(gap inspect.Unobserved) Line {
		return gapLine(gap, " on "+inspect.NewRankSet(ranks[gap]...).Phrase())
	})
}

func gapLine(gap inspect.Unobserved, where string) Line {
	return Item(Faint.Of("- "), Warn.Of(gap.What), Plain.Ofs("%s: %s", where, gap.Why), Faint.Of(when(gap.Fix != "", " ("+gap.Fix+")")))
}

// Unreachable lists the hosts that did not answer.
func Unreachable(s *inspect.Snapshot, most int) []Line {
	return List(s.Unreachable, most, func(lost inspect.Unreachable) Line {
		return Item(Faint.Of("- "), Bad.Of(lost.Host), Plain.Ofs("%s: %s", when(len(lost.Ranks) > 0, " ("+lost.Ranks.Phrase()+")"), lost.Why))
	})
}
