package python

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
)

// field is a member of one of CPython's structures.
type field int

const (
	firstInterpreter field = iota
	nextInterpreter
	gilLocked
	gilHolder
	firstThread
	nextThread
	threadTID
	threadHandle
	threadFrame
	cframeFrame
	cframePrevious
	framePrevious
	frameCode
	frameInstruction
	frameLocals
	frameGlobals
	frameOwner
	frameIsEntry
	codeFile
	codeName
	codeFirstLine
	codeLines
	codeInstructions
	codeNames
	codeArguments
	objectType
	objectSize
	typeName
	tupleItems
	bytesData
	floatValue
	intDigits
	cellValue
	dictKeys
	keysIndexBytes
	keysKind
	keysUsed
	keysIndexes
	textState
	textLength
	textASCII
	textWide
	fields
)

// offset is where a field is. From 3.13 on the interpreter lists most of them in its _Py_DebugOffsets,
// and listed is then the place in that.
type offset struct{ fixed, listed uint64 }

var interpreterName = regexp.MustCompile(`^(?:lib)?python3\.(\d+)`)

// IsInterpreter reports whether a program or library may be CPython.
func IsInterpreter(file string) bool { return inspect.Frame{Library: file}.IsInterpreter() }

// open finds the interpreter of a process. It returns nil if there is none.
func open(view space.View) (*reader, error) {
	for _, file := range view.Space.Libraries() {
		if !IsInterpreter(file) {
			continue
		}
		library := view.Space.Library(func(path string) bool { return path == file })
		r := &reader{memory: view.Memory(nil), runtime: library.Variable("_PyRuntime"), codeType: library.Variable("PyCode_Type")}
		if r.runtime == 0 {
			continue
		}
		if version := library.Variable("Py_Version"); version != 0 { // from 3.11
			r.minor = int(r.number(version+2, 1))
		} else if name := interpreterName.FindStringSubmatch(path.Base(file)); name != nil {
			r.minor, _ = strconv.Atoi(name[1])
		}
		return r, r.readLayout()
	}
	return nil, nil
}

func (r *reader) readLayout() error {
	const freeThreaded = 16 // after the cookie and the version
	layout, known := layouts[r.minor]
	switch {
	case !known:
		return fmt.Errorf("they can be read from Python 3.9 to 3.14, and this is 3.%d", r.minor)
	case r.minor >= 13 && r.memory.Text(r.runtime, 8) != "xdebugpy":
		return errors.New("the interpreter does not list its layout")
	case r.minor >= 13 && r.word(r.runtime+freeThreaded) != 0:
		return errors.New("it is a free-threaded build of Python")
	}
	for f, o := range layout {
		if r.offsets[f] = o.fixed; o.listed != 0 {
			r.offsets[f] = r.word(r.runtime + o.listed)
		}
	}
	return nil
}
