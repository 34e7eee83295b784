package inspect

import (
	"cmp"
	"slices"
)

// StackNode is a frame that some ranks reached by the same calls.
type StackNode struct {
	Frame    Frame
	Call     bool // the frame stands for an MPI call, under whichever symbol it was made
	Ranks    RankSet
	Children []*StackNode // the one with the fewest ranks first

	byFrame map[Frame]*StackNode
}

// StackTree is the stacks of all ranks, merged from the outermost frame inward.
type StackTree struct {
	Program []*StackNode
	Helpers []*StackNode // threads that run none of the program's code
}

// stackShape is all that decides a thread's path through the tree.
type stackShape struct {
	stack    StackID
	spinning bool
	lead     bool
	poll     string
	pollSite Frame
}

// StackTree merges the stacks. A thread that spins in an MPI call is in another of the library's
// frames at every look, so its path ends at the call.
func (s *Snapshot) StackTree() StackTree {
	var shapes []stackShape
	ranks := map[stackShape]RankSet{}
	for i := range s.Ranks {
		r := &s.Ranks[i]
		for j := range r.Threads {
			shape := shapeOf(&r.Threads[j], j == 0)
			if ranks[shape] == nil {
				shapes = append(shapes, shape)
			}
			ranks[shape] = ranks[shape].extend(Span{r.Rank, r.Rank})
		}
	}
	var program, helpers StackNode
	for _, shape := range shapes {
		node := &program
		if !shape.lead && s.Stacks[shape.stack].IsRuntime() {
			node = &helpers
		}
		frames, call := shape.path(s.Stacks[shape.stack])
		for i, frame := range frames {
			node = node.child(frame, i == call)
			node.Ranks = append(node.Ranks, ranks[shape]...)
		}
	}
	return StackTree{program.settle(), helpers.settle()}
}

// Path returns a thread's frames as the StackTree has them.
func (s *Snapshot) Path(t *Thread) []Frame {
	frames, _ := shapeOf(t, true).path(s.Stacks[t.Stack])
	return frames
}

func shapeOf(t *Thread, main bool) stackShape {
	shape := stackShape{stack: t.Stack, lead: main || t.Call != nil}
	shape.spinning = t.State == Running || t.State == Sleeping && t.Trend.Ran
	if t.InCall() && t.Call.Waits == Polls {
		shape.poll, shape.pollSite = t.Call.Name, t.Call.Site
	}
	return shape
}

// path returns the frames from the outermost in, and the index of the MPI call among them, or -1.
func (shape stackShape) path(stack Stack) (frames []Frame, call int) {
	frames = slices.Clone(stack.Frames)
	slices.Reverse(frames)
	if start := slices.IndexFunc(frames, func(f Frame) bool { return f.Origin() != SystemCode && f.Function != "_start" }); start > 0 {
		frames = frames[start:]
	}
	// A loop that polls may be caught between two calls, and is still the same loop.
	if site := shape.pollSite; site.Function != "" {
		if at := slices.IndexFunc(frames, func(f Frame) bool { return f.Function == site.Function }); at >= 0 {
			return append(frames[:at], site, Frame{Function: shape.poll}), at + 1
		}
	}
	name, _ := stack.MPICall()
	call = slices.IndexFunc(frames, func(f Frame) bool { return name != "" && mpiCallName(f) == name })
	if call < 0 {
		return frames, call
	}
	frames[call] = Frame{Function: name}
	if shape.spinning {
		frames = frames[:call+1]
	}
	return frames, call
}

func (n *StackNode) child(frame Frame, call bool) *StackNode {
	frame.Inlined = false
	child := n.byFrame[frame]
	if child == nil {
		if n.byFrame == nil {
			n.byFrame = map[Frame]*StackNode{}
		}
		child = &StackNode{Frame: frame, Call: call}
		n.byFrame[frame], n.Children = child, append(n.Children, child)
	}
	return child
}

// settle turns the gathered spans beneath a node into sets, and returns its children in order.
func (n *StackNode) settle() []*StackNode {
	n.byFrame = nil
	for _, child := range n.Children {
		child.Ranks = child.Ranks.Union(nil)
		child.settle()
	}
	slices.SortStableFunc(n.Children, func(a, b *StackNode) int { return cmp.Compare(a.Ranks.Len(), b.Ranks.Len()) })
	return n.Children
}
