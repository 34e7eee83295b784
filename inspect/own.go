package inspect

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// Owner is the user's word on whose code a frame is.
type Owner uint8

// The owners.
const (
	OwnerGuessed Owner = iota
	OwnerUser
	OwnerLibrary
)

var (
	installedHeader = regexp.MustCompile(`^/(usr|opt|sw|apps|nix)/(.*/)?include/|/(spack|easybuild|envs|\w*conda\d?|\w*forge\d?)/.*include/|/include/(c\+\+|boost|[eE]igen3?)/`)
	installedScript = regexp.MustCompile(`/(site|dist)-packages/|/lib(64)?/python\d[\d.]*t?/|^<frozen `)
)

// IsScript reports whether the frame is Python's and not the machine's.
func (f Frame) IsScript() bool { return f.Library == "" && f.File != "" }

// IsInterpreter reports whether the frame is the Python interpreter's own code.
func (f Frame) IsInterpreter() bool {
	return strings.HasPrefix(strings.TrimPrefix(f.Library[strings.LastIndexByte(f.Library, '/')+1:], "lib"), "python")
}

// IsOwn reports whether the frame is the user's: the main program or script, and what was built into it.
// Shared libraries, installed headers and packages, and wrappers of MPI's calls are not.
func (f Frame) IsOwn() bool {
	switch file := f.Library[strings.LastIndexByte(f.Library, '/')+1:]; {
	case f.Owner != OwnerGuessed:
		return f.Owner == OwnerUser
	case f.IsScript():
		return !installedScript.MatchString(f.File)
	case file == "" || file == "[vdso]" || strings.Contains(file, ".so") || f.IsInterpreter():
		return false
	}
	return f.Function != "_start" && !strings.HasPrefix(f.Function, "MPI_") && (!strings.Contains(f.File, "/include/") || !installedHeader.MatchString(f.File))
}

// OwnCall returns the innermost frame of the user's own code outside any MPI call, and the function of
// a library that is called there. A frame with a line goes before one without. It is zero if none is the user's.
func (s Stack) OwnCall() (site Frame, api string) {
	call, from := s.outermostCall()
	if callback := s.callback(from); callback >= 0 {
		return Stack{Frames: s.Frames[:callback+1]}.OwnCall()
	}
	at := slices.IndexFunc(s.Frames[from:], func(f Frame) bool { return f.Line > 0 && f.IsOwn() })
	if at < 0 {
		at = slices.IndexFunc(s.Frames[from:], Frame.IsOwn)
	}
	if at < 0 {
		return Frame{}, ""
	}
	for _, f := range slices.Backward(s.Frames[from : from+at]) {
		if !f.IsInterpreter() && f.Function != "" {
			return s.Frames[from+at], bareName(f.Function)
		}
	}
	return s.Frames[from+at], call
}

// bareName leaves out a C++ function's scope and template arguments, as a call of it mostly does.
func bareName(function string) string {
	var name []rune
	depth := 0
	for _, r := range function {
		switch {
		case r == '<' && len(name) > 0 && !strings.Contains(string(name), "operator"):
			depth++
		case r == '>' && depth > 0:
			depth--
		case depth > 0:
		case r == ':' || r == '.' || r == ' ':
			name = nil
		default:
			name = append(name, r)
		}
	}
	return string(name)
}

// Claim returns the Snapshot with the frames that fit a pattern marked as the user's or as a library's.
// A pattern is a part of the path of a source file, program or library, or a glob for its name. own wins.
func (s *Snapshot) Claim(own, library []string) *Snapshot {
	if len(own)+len(library) == 0 {
		return s
	}
	claimed := *s
	claimed.Claimed, claimed.Stacks = true, make(map[StackID]Stack, len(s.Stacks))
	for id, stack := range s.Stacks {
		stack.Frames = slices.Clone(stack.Frames)
		for i, f := range stack.Frames {
			if slices.ContainsFunc(own, f.fits) {
				stack.Frames[i].Owner = OwnerUser
			} else if slices.ContainsFunc(library, f.fits) {
				stack.Frames[i].Owner = OwnerLibrary
			}
		}
		claimed.Stacks[id] = stack
	}
	return &claimed
}

func (f Frame) fits(pattern string) bool {
	return slices.ContainsFunc([]string{f.File, f.Library}, func(file string) bool {
		named, _ := path.Match(pattern, path.Base(file))
		whole, _ := path.Match(pattern, file)
		return file != "" && (named || whole || strings.Contains(file, pattern))
	})
}
