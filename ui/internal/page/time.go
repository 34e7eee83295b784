package page

import (
	"fmt"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

// Stages is a table of how far the ranks have come, least first.
func Stages(stages []inspect.Stage, most int) []Line {
	count := func(n int64) Span { return Plain.Of(when(n >= 0, words.Count(n))) }
	return Table("ranks|collectives|messages to a peer|loop|in|at", stages, most, func(s inspect.Stage) Line {
		return Row(Strong.Of(Ranks(s.Ranks)), count(s.Collectives), count(s.Messages),
			Plain.Of(when(s.Counter != "", fmt.Sprint(s.Counter, " = ", s.Iteration))), Doing(s.Position), Plain.Of(s.Site.Place()))
	})
}

// Profile says where a rank's time has gone.
func Profile(s *inspect.Snapshot, p *inspect.Profile) []Line {
	if p == nil {
		return nil
	}
	return append([]Line{Prose(Plain.Ofs("In MPI in %.0f%% of %d samples over the last %s, and waiting for a CPU for %.0f%% of it.", 100*p.InMPI, p.Samples, Age(p.Span), 100*p.Queued))},
		Indent(Table("share|in|at", p.Places, len(p.Places), func(place inspect.Place) Line {
			call, site := s.Stacks[place.Stack].MPICall()
			line := Row(Plain.Ofs("%.0f%%", 100*place.Share), Doing(inspect.Position{Call: call, Site: site}), Plain.Of(site.Place()))
			line.Site = site
			return line
		}), 2)...)
}
