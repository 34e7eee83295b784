package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

// These bounds keep the report a page, however large the job.
const (
	textWidth    = 100
	mostFindings = 4
	mostSites    = 3
	mostRows     = 12
	mostTreeRows = 30
	mostCulprits = 2
	mostChosen   = 32
	chosenRows   = 64
	sourceReach  = 2
)

func (r report) text() {
	lines := page.Join(
		r.heading(),
		r.findings(),
		section("Did not answer", page.Unreachable(r.Snapshot, mostRows)),
		section("Who waits for whom", page.Waits(r.diagnosis.Waits, mostRows)),
		section("Ranks", page.Groups(r.Groups(), mostRows)),
		section("Who is behind, least advanced first", r.stages()),
		section("Stacks, merged, outermost frame first", page.Tree{Rows: mostTreeRows}.Lines(r.StackTree().Program)),
		r.details(),
		section("Not observed", page.Unobserved(r.Snapshot, mostRows)),
	)
	if len(r.Ranks) > 0 && page.Probed(r.Snapshot) == 0 {
		lines = page.Join(lines, []page.Line{page.Row(page.Plain.Of(page.ProbeHint))})
	}
	for _, line := range page.Wrap(lines, textWidth) {
		r.printf("%s\n", page.PlainDrawing(line.String()))
	}
}

// stages are worth their room only where the table of ranks is no longer taken in at a glance.
func (r report) stages() []page.Line {
	const manyRanks = 8
	if len(r.Ranks) < manyRanks {
		return nil
	}
	return page.Stages(r.diagnosis.Stages, mostRows)
}

func section(title string, lines []page.Line) []page.Line {
	return page.Titled(title, page.Indent(lines, 2))
}

func (r report) heading() []page.Line {
	return []page.Line{
		page.Item(page.Plain.Ofs("%s: ", strings.ToUpper(string(r.diagnosis.Verdict))), page.Plain.Of(page.Outlook(r.Snapshot, r.diagnosis))),
		page.Prose(page.Plain.Ofs("Job %s (%s): %s.", r.Job.ID, r.Job.Program, page.Extent(r.Snapshot))),
		page.Row(page.Plain.Ofs("Watched for %s until %s.", page.Age(r.Watched), r.Time.Format(time.DateTime+" MST"))),
	}
}

func (r report) findings() []page.Line {
	var blocks [][]page.Line
	findings := r.diagnosis.Findings
	for i, f := range findings[:min(len(findings), mostFindings)] {
		head := page.Headline(f).After(page.Plain.Ofs("%d. ", i+1))
		blocks = append(blocks, append([]page.Line{head}, page.Indent(r.finding(f), 3)...))
	}
	return page.Join(append(blocks, section("Further findings", page.List(findings[len(blocks):], mostRows, page.Headline)))...)
}

func (r report) finding(f inspect.Finding) []page.Line {
	story := append([]page.Line{page.Prose(page.Plain.Of(f.Summary))}, page.Evidence(f, mostRows)...)
	cure := page.Advice(f)
	if recorded := r.History.Source != nil; recorded && len(f.Remedies) > 0 {
		cure = append(cure, page.Row(page.Plain.Ofs("On the running job, the remedy was %s.", f.Remedies[0].Action)))
	} else if len(f.Remedies) > 0 {
		cure = append(cure, page.Row(page.Plain.Of("To free it now: "+page.UnblockCommand(r.Job, f.Remedies))))
	}
	blocks, sites := [][]page.Line{story, cure}, byLine(f.Sites)
	if o := f.Origin; o != nil {
		blocks = slices.Insert(blocks, 0, append([]page.Line{page.Origin(o, r.source(o.Frame))}, r.excerpt(o.Frame)...))
		sites = slices.DeleteFunc(sites, func(s inspect.Site) bool { return s.Frame.File == o.Frame.File && s.Frame.Line == o.Frame.Line })
	}
	for _, site := range sites[:min(len(sites), mostSites)] {
		blocks = append(blocks, page.Titled(fmt.Sprintf("%s:%d, on %s", site.Frame.File, site.Frame.Line, site.Ranks.Phrase()), r.excerpt(site.Frame)))
	}
	return page.Join(blocks...)
}

func (r report) source(site inspect.Frame) page.Source {
	if _, read := r.sources[site.File]; !read {
		r.sources[site.File] = page.SourceOf(r.Snapshot, site.File)
	}
	return r.sources[site.File]
}

func (r report) excerpt(site inspect.Frame) []page.Line {
	lines := r.source(site).Around(site.Line, sourceReach)
	if than, newer := r.source(site).Newer(r.Snapshot, site); newer {
		return append(page.Note("The source is newer than %s, so it may not be the code that runs.", than), lines...)
	}
	return lines
}

// byLine joins the sites that share a line, as the calls inside one library function do.
func byLine(sites []inspect.Site) (joined []inspect.Site) {
	for _, site := range sites {
		at := slices.IndexFunc(joined, func(s inspect.Site) bool { return s.Frame.File == site.Frame.File && s.Frame.Line == site.Frame.Line })
		if at < 0 {
			joined = append(joined, site)
		} else {
			joined[at].Ranks = joined[at].Ranks.Union(site.Ranks)
		}
	}
	return joined
}

// details shows the ranks that were asked for, or else the first culprits.
func (r report) details() []page.Line {
	most, rows := mostChosen, chosenRows
	if r.options.Ranks == nil {
		if len(r.diagnosis.Findings) == 0 || len(r.diagnosis.Findings[0].Culprits) == 0 {
			return nil
		}
		r.options.Ranks, most, rows = r.diagnosis.Findings[0].Culprits, mostCulprits, mostRows
	}
	var blocks [][]page.Line
	var shown, seen []int
	for rank := range r.chosen() {
		if seen = append(seen, rank.Rank); len(shown) < most {
			shown, blocks = append(shown, rank.Rank), append(blocks, r.detail(rank, rows))
		}
	}
	if left := seen[len(shown):]; len(left) > 0 {
		blocks = append(blocks, page.Note("Not shown: %s. Choose some with --ranks.", inspect.NewRankSet(left...).Phrase()))
	}
	if unseen := r.options.Ranks.Without(inspect.NewRankSet(seen...)); len(unseen) > 0 {
		blocks = append(blocks, page.Note("Not seen: %s.", unseen.Phrase()))
	}
	return page.Join(blocks...)
}

func (r report) detail(rank *inspect.Rank, rows int) []page.Line {
	detail := page.Detail{Snapshot: r.Snapshot, Rank: rank, Rows: rows, Brief: true}
	var blocks [][]page.Line
	for _, layer := range page.Layers {
		blocks = append(blocks, section(string(layer), detail.Layer(layer)))
	}
	title := fmt.Sprintf("Rank %d: pid %d on %s, state %s", rank.Rank, rank.PID, rank.Host, rank.State)
	return append([]page.Line{page.Row(page.Strong.Of(title))}, page.Indent(page.Join(blocks...), 2)...)
}
