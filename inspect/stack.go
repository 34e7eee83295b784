package inspect

import (
	"fmt"
	"hash/fnv"
	"path"
)

// Frame is one function on a stack, or one place in a program.
type Frame struct {
	Function string // as a person writes it; empty where no symbol covers the address
	File     string // the full path, as far as the debug information gives it
	Line     int
	Library  string // the path of the executable or shared object
	Offset   uint64 // in Library; set only where Function is empty
	Inlined  bool   // the compiler inlined it into the next frame
	InMPI    bool   // Library exports the calls of an MPI, or its bindings
	Owner    Owner  // set by Snapshot.Claim
}

// Name is the function, or library+offset for an address outside every symbol.
func (f Frame) Name() string {
	switch {
	case f.Function != "":
		return f.Function
	case f.Library == "":
		return fmt.Sprintf("%#x", f.Offset)
	}
	return fmt.Sprintf("%s+%#x", path.Base(f.Library), f.Offset)
}

// Place is "file:line", or the frame's name where there is no line. It is empty for a zero Frame.
func (f Frame) Place() string {
	switch {
	case f == Frame{}:
		return ""
	case f.File == "" || f.Line == 0:
		return f.Name()
	}
	return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
}

// Stack is the frames of a thread, innermost first.
type Stack struct {
	Frames    []Frame
	Truncated string // why the outer frames are missing, if they are
}

// StackID is a hash of a stack's contents, so equal stacks have one id on every node.
type StackID uint64

// ID returns the stack's id, which is never 0.
func (s Stack) ID() StackID {
	hash := fnv.New64a()
	var text []byte
	for _, f := range s.Frames {
		text = fmt.Appendf(text, "%s\x00%s\x00%d\x00%s\x00%d\x00", f.Function, f.File, f.Line, f.Library, f.Offset)
	}
	_, _ = hash.Write(append(text, s.Truncated...))
	return StackID(hash.Sum64() | 1)
}
