package runtimes

import (
	"regexp"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/unwind"
)

func isCPPRuntime(file string) bool { return strings.Contains(file, "/libstdc++.so") }

// libstdc++'s __cxa_refcounted_exception, by the distance from its _Unwind_Exception.
const (
	exceptionClass = 0x474e5543432b2b00 // "GNUCC++"
	toReferences   = 96
	toType         = 80
	toHandlers     = 40
	toObject       = 32
)

// withText matches the standard's exceptions that begin with a pointer to their message.
var withText = regexp.MustCompile(`^std::(\w+_error|invalid_argument|out_of_range)$`)

// findException looks in the program's frames for an exception that is still alive. A frame that runs
// destructors keeps a pointer to it, in a register or a slot, in order to pass it on.
func (t thread) findException(r *inspect.Runtime) {
	const mostFrames, reach = 12, 512
	searched := 0
	for i := range t.frames {
		f := &t.frames[i]
		if i == 0 || !t.place(f.Lookup).IsOwn() || f.CFA < f.SP {
			continue
		}
		var words []uint64
		for regs, number := unwind.Native().AtCall(f), uint64(0); number < uint64(len(regs.Values)); number++ {
			if value, known := regs.Get(number); known {
				words = append(words, value)
			}
		}
		for at := f.CFA - min(f.CFA-f.SP, reach); at < f.CFA; at += 8 {
			words = append(words, t.memory.Number(at, 8))
		}
		for _, word := range words {
			if e, handlers := t.exceptionAt(word); e != nil {
				frames := t.Space.Frames(f.Lookup)
				r.Exception, r.Caught, r.Passing = e, handlers > 0, frames[len(frames)-1]
			}
		}
		// The outermost is the one, since an inner frame may only have saved its caller's registers.
		if searched++; searched == mostFrames {
			return
		}
	}
}

func (t thread) exceptionAt(header uint64) (e *inspect.Exception, handlers int32) {
	const lowest, highest, mostReferences = 1 << 16, 1 << 48, 16
	if header < lowest || header > highest || header%16 != 0 || t.memory.Number(header, 8) != exceptionClass {
		return nil, 0
	}
	// Freeing it leaves the class, but not the count.
	if references := t.memory.Number(header-toReferences, 4); references == 0 || references > mostReferences {
		return nil, 0
	}
	mangled := strings.TrimPrefix(t.memory.Text(t.memory.Number(t.memory.Number(header-toType, 8)+8, 8), 200), "*")
	name, err := demangle.ToString("_ZTS"+mangled, demangle.MaxLength(8))
	if err != nil {
		return nil, 0
	}
	if e = (&inspect.Exception{Type: strings.TrimPrefix(name, "typeinfo name for ")}); withText.MatchString(e.Type) {
		e.Message = t.memory.Text(t.memory.Number(header+toObject+8, 8), 200)
	}
	return e, int32(t.memory.Number(header-toHandlers, 4))
}
