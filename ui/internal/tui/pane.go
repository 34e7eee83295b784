package tui

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// The panes that are no layer of a rank.
const (
	sourcePane = "Source"
	waitsPane  = "Waits"
	treePane   = "Tree"
	mapPane    = "Map"
	logPane    = "Log"
)

// paneRows bounds each table of a pane.
const paneRows = 400

// pane is one tab of the largest box.
type pane struct {
	name, key, about string
	ofRank           bool // it shows the selected rank, and not the job
	fill             func(m *model, width int) sheet
}

var panes []pane

// The panes lead to one another, so they cannot be listed where they are declared.
func init() {
	panes = []pane{
		layerPane(inspect.StackLayer, "1", "every thread's frames and system call"),
		{sourcePane, "2", "the code around the call", true, (*model).sourceSheet},
		{string(inspect.ProgressLayer), "3", "recent rates, and the progress engine", true, (*model).progressSheet},
		layerPane(inspect.MPILayer, "4", "calls, requests, communicators and messages"),
		layerPane(inspect.RDMALayer, "5", "QPs, work requests, CM ids and ports"),
		layerPane(inspect.CQLayer, "6", "completion queues, and whether they are armed"),
		layerPane(inspect.MemoryLayer, "7", "registered memory and its limits"),
		layerPane(inspect.ProcessLayer, "8", "the process and its settings"),
		{waitsPane, "w", "who waits for whom", false, (*model).waitsSheet},
		{treePane, "t", "the stacks of all ranks, merged", false, (*model).treeSheet},
		{mapPane, "m", "all ranks by node", false, (*model).atlasSheet},
		{"Time", "i", "each rank's time in MPI, the job's rate of progress, and who is behind", false, (*model).timeSheet},
		{"Diff", "d", "the selected rank beside a marked or typical one", false, (*model).diffSheet},
		{logPane, "L", "what was done to the job, and recorded events", false, (*model).logSheet},
	}
}

// paneNamed returns the index of a pane, or of the first for a name that is none.
func paneNamed(name string) int {
	return max(0, slices.IndexFunc(panes, func(p pane) bool { return p.name == name }))
}

// hides reports whether a pane is about RDMA, in a job that uses none.
func (m *model) hides(pane int) bool {
	layer := inspect.Layer(panes[pane].name)
	return pane != m.pane && !m.now.usesRDMA && (layer == inspect.RDMALayer || layer == inspect.CQLayer || layer == inspect.MemoryLayer)
}

// nextPane returns the pane whose tab is before or after the one in front.
func (m *model) nextPane(direction int) int {
	pane := (m.pane + direction + len(panes)) % len(panes)
	for m.hides(pane) {
		pane += direction
	}
	return pane
}

// paneState is what the panes keep between moments.
type paneState struct {
	whole   bool                    // show library frames and helper threads
	closed  map[uint64]bool         // the folded lines of the tree
	sources map[string]*page.Source // nil while a file is being read
	changes int                     // counts changes to whatever a paneKey does not hold
	sheet   memo[paneKey, sheet]
}

// paneKey is all that a pane is made from.
type paneKey struct {
	now                                        *moment
	pane, rank, other, width, changes, finding int
	whole                                      bool
	site                                       inspect.Frame
}

func layerPane(layer inspect.Layer, key, about string) pane {
	return pane{string(layer), key, about, true, func(m *model, width int) sheet { return sheetOf(m.layer(layer), width) }}
}

func (m *model) layer(layer inspect.Layer) []page.Line {
	return page.Detail{Snapshot: m.now.Snapshot, Rank: m.selected(), Rows: paneRows, Whole: m.panes.whole}.Layer(layer)
}

func (m *model) fillPane(b *box) {
	p, width := panes[m.pane], textWidth(b.width)
	b.title, _ = m.tabs(*b)
	if p.ofRank {
		b.pinned = []page.Line{m.subject(width)}
	}
	b.marked = m.cursors[inPane].seeks != 0 || p.name == waitsPane && len(m.now.Waits) > 0 || p.name == logPane && m.player.onEvent()
	b.sheet = m.paneSheet(width)
}

func (m *model) paneSheet(width int) sheet {
	p := panes[m.pane]
	return m.panes.sheet.get(paneKey{m.now, m.pane, m.rank, m.counterpart(), width, m.panes.changes, m.finding, m.panes.whole, m.site}, func() sheet {
		if p.ofRank && m.selected() == nil {
			return sheetOf(m.absence(), width)
		}
		return p.fill(m, width)
	})
}

// absence says why the selected rank was not seen.
func (m *model) absence() []page.Line {
	for _, lost := range m.now.Unreachable {
		if lost.Ranks.Contains(m.rank) {
			return []page.Line{page.Prose(page.Warn.Ofs("%s did not answer: %s", lost.Host, lost.Why))}
		}
	}
	return page.Note("It was not seen in this sample.")
}

// subject names the rank that a pane shows.
func (m *model) subject(width int) page.Line {
	name, r := page.Row(page.Strong.Ofs("Rank %d", m.rank)), m.selected()
	if r == nil {
		return name
	}
	at := m.now.position(m.now.index(m.rank))
	doing := page.Doing(at)
	name = name.Then(page.Gap(1), page.Activity(at.Activity), page.Plain.Of(either(doing.Width() > 0, " in ", "")), doing, page.Plain.Of(words.At(at.Site)))
	if where := page.Row(page.Faint.Ofs("pid %d on %s", r.PID, r.Host).Cut(width / 2)); name.Width()+where.Width() < width {
		return spread(name, where, width)
	}
	return name
}

// tabs returns the top edge of the pane, with the cell at which each tab starts and the last ends.
// The tab in front is in brackets, so that it shows without colour.
func (m *model) tabs(b box) (page.Line, []int) {
	var line page.Line
	var starts []int
	roomy := b.width >= 96
	for i, p := range panes {
		if m.hides(i) {
			starts = append(starts, line.Width())
			continue
		}
		if i == 0 || p.ofRank != panes[i-1].ofRank {
			line = line.Then(b.edge().Of(either(i > 0 && (roomy || i-1 != m.pane), " ─", "─")))
		}
		starts = append(starts, line.Width())
		afterBracket := i == m.nextPane(1) && i > m.pane && p.ofRank == panes[m.pane].ofRank
		if roomy && (i == m.pane || i > 0 && p.ofRank == panes[i-1].ofRank && !afterBracket) {
			line = line.Then(page.Gap(1))
		}
		if i == m.pane {
			line = line.Then(page.Accent.Ofs("[%s]", p.name).On(page.Filled))
		} else {
			line = line.Then(page.Plain.Of(either(afterBracket && !roomy, "", " ") + p.name))
		}
	}
	starts = append(starts, line.Width())
	line = line.Then(page.Gap(either(m.pane == len(panes)-1, 0, 1)))
	// On a narrow screen the row slides, to keep the tab in front in view.
	shift := max(0, starts[m.pane+1]-(b.width-2))
	for i := range starts {
		starts[i] -= shift
	}
	return line.Window(shift, line.Width()-shift), starts
}

// fillTree keeps the merged stacks in view beneath the ranks.
func (m *model) fillTree(b *box) {
	if b.width > 0 {
		b.title = b.titled(page.Strong.Of(treePane), page.Faint.Of(" of all stacks"))
		b.sheet = sheetOf(page.Tree{Closed: m.panes.closed, Rows: b.room()}.Lines(m.now.tree.Program), textWidth(b.width))
	}
}

func (m *model) treeSheet(width int) sheet {
	tree := page.Tree{Libraries: m.panes.whole, Closed: m.panes.closed, Rows: paneRows}
	lines := tree.Lines(m.now.tree.Program)
	if m.panes.whole {
		lines = page.Join(lines, page.Titled("Helper threads", tree.Lines(m.now.tree.Helpers)))
	}
	if len(lines) == 0 {
		lines = page.Note("No stack was observed.")
	}
	return sheetOf(lines, width)
}
