package tui

import (
	"cmp"
	"context"
	"path"
	"slices"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

const (
	sourceReach = 300
	mostSources = 32
)

// shownSite is the place whose source is wanted: one that the user went to, or the one under the
// pane's cursor, or the rank's own.
func (m *model) shownSite() inspect.Frame {
	if m.site.Line > 0 {
		return m.site
	}
	if m.focus == inPane && m.pane != paneNamed(sourcePane) {
		if site := m.underCursor().Site; site.Line > 0 {
			return site
		}
	}
	return m.ownSite()
}

// ownSite is the finding's origin on the ranks that it is about, and elsewhere where the rank stands.
func (m *model) ownSite() inspect.Frame {
	if f := m.shownFinding(); f != nil && f.Origin != nil && f.Origin.Frame.Line > 0 && f.Origin.Ranks.Contains(m.rank) {
		return f.Origin.Frame
	}
	if index := m.now.index(m.rank); index >= 0 {
		return m.now.position(index).Site
	}
	return inspect.Frame{}
}

// hasSource reports whether any of the program's source could be read.
func (m *model) hasSource() bool {
	if kept := m.now.History.Source; kept != nil {
		return len(kept) > 0
	}
	for _, source := range m.panes.sources {
		if source != nil && source.Err == nil {
			return true
		}
	}
	return false
}

// fetchSource reads the files that are wanted, in the background: they may lie on a dead mount.
func (m *model) fetchSource() tea.Cmd {
	if m.now == nil || m.now.History.Source != nil {
		return nil
	}
	if f := m.shownFinding(); f != nil && f.Origin != nil {
		return tea.Batch(m.fetchFile(f.Origin.Frame), m.fetchFile(m.shownSite()))
	}
	return m.fetchFile(m.shownSite())
}

func (m *model) fetchFile(site inspect.Frame) tea.Cmd {
	if known, asked := m.panes.sources[site.File]; asked && (known == nil || !known.Retry.Due()) || site.Line == 0 {
		return nil
	}
	if len(m.panes.sources) >= mostSources {
		clear(m.panes.sources)
	}
	m.panes.sources[site.File] = nil
	owner := m.now.Job.User
	return m.work.do(func(context.Context) update {
		source := page.ReadSource(site.File, owner)
		return func(m *model) tea.Cmd {
			m.panes.sources[site.File] = &source
			m.panes.changes++
			return nil
		}
	})
}

// source returns nil for a file that has not been read yet.
func (m *model) source(file string) *page.Source {
	if m.now.History.Source != nil {
		return new(page.SourceOf(m.now.Snapshot, file))
	}
	if inside, has := page.SourceInContainer(m.now.Snapshot, file); has {
		return &inside
	}
	return m.panes.sources[file]
}

func (m *model) sourceSheet(width int) sheet { return m.code(m.shownSite(), sourceReach, width) }

// code shows the lines around a site, and says which ranks are at each.
func (m *model) code(site inspect.Frame, reach, width int) sheet {
	source, recorded := m.source(site.File), m.now.History.Source != nil
	switch {
	case site.Line == 0:
		return sheetOf(page.Note("No source line is known here. Compile the program with -g to get one."), width)
	case source == nil:
		return sheetOf(page.Note("Reading %s...", site.File), width)
	case source.Err != nil:
		return sheetOf(page.Note("%s cannot be shown: %v.", site.File, source.Err), width)
	}
	lines := source.Around(site.Line, reach)
	if len(lines) == 0 && recorded {
		return sheetOf(page.Note("The recording lacks %s. It holds only the lines around the culprits' calls.", site.Place()), width)
	} else if len(lines) == 0 {
		return sheetOf(page.Note("%s has no line %d. It has changed since the program was built.", site.File, site.Line), width)
	}
	here := map[uint64]inspect.RankSet{}
	for _, g := range m.now.groups {
		if line := uint64(g.Site.Line); g.Site.File == site.File {
			here[line] = here[line].Union(g.Ranks)
		}
	}
	for i, line := range lines {
		if ranks := here[line.Object]; ranks != nil {
			label := page.Warn.Ofs("  ◀ %s %s", either(ranks.Len() == 1, "rank", "ranks"), page.Ranks(ranks)).Cut(width / 2)
			lines[i] = cut(line, 0, min(line.Width(), width-label.Width())).Then(label)
		}
	}
	marked := site.Line - int(lines[0].Object)
	if than, newer := source.Newer(m.now.Snapshot, site); newer { // beside the marked line, since the top of the file is seldom in view
		lines = slices.Insert(lines, marked+1, page.Row(page.Warn.Ofs("  The source is newer than %s.", than).Cut(width)))
	}
	s := sheetOf(lines, width)
	s.start = marked
	return s
}

// fillCode keeps the source in view beneath the pane.
func (m *model) fillCode(b *box) {
	if b.width == 0 {
		return
	}
	site := m.shownSite()
	b.title = b.titled(page.Strong.Of("Source"))
	if site.Line > 0 {
		b.title = b.titled(page.Strong.Of(path.Base(site.File)), page.Faint.Ofs(" in %s", cmp.Or(site.Function, "?")).Cut(b.width/2))
	}
	b.sheet = m.code(site, b.room()/2, textWidth(b.width))
}
