package page

import (
	"hash/fnv"
	"path"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

// frameLine shows a function with its line, or else with its library.
func frameLine(f inspect.Frame) Line {
	name, where := Faint.Of(f.Name()), Faint.Of(when(f.Library != "" && f.Function != "", path.Base(f.Library)))
	if f.Line > 0 {
		where = Faint.Of(f.Place())
	}
	if f.IsOwn() {
		name.Tone, where.Tone = Strong, Plain
	}
	line := Row(name.Cut(2*widestCell), Gap(2), where, Faint.Of(when(f.Inlined, " (inlined)")))
	line.Site = f
	return line
}

// foldedLine stands for a run of library frames.
func foldedLine(frames []inspect.Frame) Line {
	if len(frames) == 1 && !frames[0].IsInterpreter() {
		return frameLine(frames[0])
	}
	var libraries []string
	for _, f := range frames {
		name, _, _ := strings.Cut(path.Base(f.Library), ".")
		if f.IsScript() {
			name = path.Base(path.Dir(f.File))
		}
		if !slices.Contains(libraries, name) {
			libraries = append(libraries, name)
		}
	}
	return Row(Faint.Ofs("... %s in %s", words.Plural(len(frames), "frame"), commas(libraries...)).Cut(2 * widestCell))
}

// Frames lists a stack, innermost first. Unless libraries is set, library frames are folded, but
// for the innermost and those that the program called.
func Frames(stack inspect.Stack, libraries bool) []Line {
	var lines []Line
	var run []inspect.Frame
	for i, f := range stack.Frames {
		called := i+1 < len(stack.Frames) && stack.Frames[i+1].IsOwn() && !f.IsInterpreter()
		if !libraries && i > 0 && !called && !f.IsOwn() {
			run = append(run, f)
			continue
		}
		if len(run) > 0 {
			lines, run = append(lines, foldedLine(run)), nil
		}
		line := frameLine(f)
		if called && !f.IsOwn() {
			line.Spans[0].Tone = Accent
		}
		lines = append(lines, line)
	}
	if len(run) > 0 {
		lines = append(lines, foldedLine(run))
	}
	if stack.Truncated != "" {
		lines = append(lines, Prose(Warn.Ofs("The outer frames are missing: %s", stack.Truncated)))
	}
	return lines
}

// Tree draws merged stacks. Each line's Object is the same for the same path in every Snapshot.
type Tree struct {
	Libraries bool            // show every library frame
	Closed    map[uint64]bool // the lines whose callees are hidden
	Rows      int

	lines []Line
	left  int
}

// Lines draws the trees under the roots.
func (t Tree) Lines(roots []*inspect.StackNode) []Line {
	t.branches(roots, "", 0, true, false)
	if t.left > 0 {
		return append(t.lines, Note("... and %s more branches", words.Count(t.left))...)
	}
	return t.lines
}

func (t *Tree) branches(nodes []*inspect.StackNode, indent string, parent uint64, top, called bool) {
	const fork, end, rail = "├─ ", "╰─ ", "│  "
	for i, node := range nodes {
		// The last branch has the most ranks, so it is drawn even where others are left out.
		last := i == len(nodes)-1
		switch {
		case len(t.lines) >= 2*t.Rows || len(t.lines) >= t.Rows && !last:
			t.left++
		case top:
			t.chain(node, "", "  ", parent, called)
		case last:
			t.chain(node, indent+end, indent+"   ", parent, called)
		default:
			t.chain(node, indent+fork, indent+rail, parent, called)
		}
	}
}

// chain draws frames beneath one another for as long as the ranks stay together.
func (t *Tree) chain(node *inspect.StackNode, first, indent string, key uint64, called bool) {
	for head := true; ; head = false {
		var line Line
		line, node = t.step(node, called)
		called = node.Frame.IsOwn()
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(line.String()))
		key = key*31 + hash.Sum64()
		if line.Object = key; len(node.Children) == 0 {
			line.Link = Link{Rank: node.Ranks[0].First, Layer: inspect.StackLayer}
		}
		if head {
			line.Spans = append(line.Spans, Gap(2), Good.Ofs("[%s]", Ranks(node.Ranks)))
			line = line.After(Faint.Of(first))
		} else {
			line = line.After(Faint.Of(indent))
		}
		closed := t.Closed[key] && len(node.Children) > 0
		line.Spans = append(line.Spans, Warn.Of(when(closed, "  (folded)")))
		t.lines = append(t.lines, line)
		if closed {
			return
		}
		if !together(node) || len(t.lines) >= 2*t.Rows {
			t.branches(node.Children, indent, key, false, called)
			return
		}
		node = node.Children[0]
	}
}

// step draws one node, or a run of library frames, and returns the last node that it covers. A
// function that the user's code has called is not folded.
func (t *Tree) step(node *inspect.StackNode, called bool) (Line, *inspect.StackNode) {
	if node.Call {
		return Row(Accent.Of(node.Frame.Function)), node
	}
	foldable := func(n *inspect.StackNode) bool {
		return !n.Call && len(n.Children) > 0 && !n.Frame.IsOwn()
	}
	run := []inspect.Frame{node.Frame}
	if called && !node.Frame.IsInterpreter() || t.Libraries {
		return frameLine(node.Frame), node
	}
	for foldable(node) && together(node) && foldable(node.Children[0]) {
		node = node.Children[0]
		run = append(run, node.Frame)
	}
	return foldedLine(run), node
}

func together(node *inspect.StackNode) bool {
	return len(node.Children) == 1 && slices.Equal(node.Children[0].Ranks, node.Ranks)
}
