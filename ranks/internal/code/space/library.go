package space

import (
	"bytes"

	"mpistuck/ranks/internal/code/symbols"
)

// Library is a program or shared object as one process has loaded it.
type Library struct {
	*symbols.File // nil if there is none, or it could not be read
	Path          string
	Bias          uint64
}

// Library returns the first file whose path fits.
func (s *Space) Library(fits func(path string) bool) Library {
	for _, m := range s.mappings {
		if m.inode != 0 && fits(m.path) {
			return s.LibraryAt(m.start)
		}
	}
	return Library{}
}

// LibraryAt returns the file whose code holds an address.
func (s *Space) LibraryAt(address uint64) Library {
	library := Library{Path: s.Unnamed(address).Library}
	if m := s.module(address); m.file != nil {
		library.File, library.Bias = m.symbols, m.bias
	}
	return library
}

// Variable returns the address of one of the library's variables in the process, or 0.
func (l Library) Variable(name string) uint64 {
	if l.File == nil || l.Address(name) == 0 {
		return 0
	}
	return l.Address(name) + l.Bias
}

// Text returns the short constant string in one of the library's arrays, or "".
func (l Library) Text(name string) string {
	var text [32]byte
	if l.Variable(name) == 0 || !l.ReadAt(text[:], l.Address(name)) {
		return ""
	}
	before, _, _ := bytes.Cut(text[:], []byte{0})
	return string(before)
}
