package unprobed

import (
	"encoding/binary"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/cpu"
)

// thread is a thread of the program in one sample.
type thread struct {
	*inspect.Thread
	signature
	call   string
	site   inspect.Frame
	inLoop bool // it sleeps in a loop that makes the call

	trail   *space.Trail
	memory  *space.Memory
	inner   int      // how many of the trail's frames are the call's own
	sources []source // of its arguments, the surest first
}

// callAt returns the MPI call that the function at an address is, and whether it is Fortran's.
func callAt(s *space.Space, address uint64) (name string, fortran bool) {
	frames := s.Frames(address)
	outer := frames[len(frames)-1:]
	name, _ = inspect.Stack{Frames: outer}.MPICall()
	return name, strings.TrimPrefix(outer[0].Function, "P") != name
}

func (l *look) readThread(t *inspect.Thread, trail *space.Trail) *thread {
	s := &thread{Thread: t, trail: trail, memory: l.Memory(trail)}
	stack := l.stacks[t.Stack]
	named, site := stack.MPICall()
	// In a callback the thread works, and waits only in a call of the callback's own.
	for i, f := range slices.Backward(trail.Frames[:len(trail.Frames)-1]) {
		entry := f.Lookup
		if named == "" && s.call == "" && !stack.InCallback() && l.Space.Frames(entry)[0].Origin() == inspect.MPICode {
			// The call has jumped to a function of the library's, and left no frame.
			entry = unwind.Native().Callee(s.memory, trail.Frames[i+1].PC)
		}
		call, fortran := callAt(l.Space, entry)
		if s.call == "" && call != "" && (call == named || !stack.InCallback()) {
			s.call, s.site, s.signature, s.inner = call, site, signatureOf(call), i+1
		} else if s.call == "" || call != s.call && call+"_c" != s.call {
			continue
		}
		// A binding for Fortran calls the one for C, which has the same arguments by value.
		caller := l.caller(s, i+1)
		begin, _ := unwind.Function(l.Space, entry)
		s.sources = append([]source{
			{sync.OnceValue(func() callsite.Arguments { return caller.Received(begin, trail.Frames[:i+1]) }), fortran},
			{sync.OnceValue(func() callsite.Arguments { return caller.Arguments(entry) }), fortran},
		}, s.sources...)
	}
	if s.call == "" && naps(t) {
		l.findPoll(s)
		s.inLoop = s.kind == poll
	} else if s.kind == local && idles(t, stack) {
		l.findPoll(s)
	}
	return s
}

func (l *look) caller(s *thread, frame int) callsite.Caller {
	return callsite.Caller{Cache: &l.shared.code, Space: l.Space, Memory: s.memory, Frame: &s.trail.Frames[frame]}
}

// naps reports whether a thread may be in the short sleep between two polls.
func naps(t *inspect.Thread) bool {
	const longest = time.Second
	return t.Syscall != nil && t.Syscall.Timeout != nil && *t.Syscall.Timeout <= longest && len(t.Syscall.Descriptors) == 0
}

var idleCalls = []string{"sched_yield", "access", "clock_gettime", "gettimeofday", "MPI_Wtime"}

// idles reports whether a thread runs in a call of the program's that only yields, or looks at the clock or for a file.
func idles(t *inspect.Thread, stack inspect.Stack) bool {
	own := slices.IndexFunc(stack.Frames, func(f inspect.Frame) bool { return f.Origin() == inspect.ProgramCode })
	return t.State == inspect.Running && own > 0 && slices.Contains(idleCalls, strings.TrimLeft(stack.Frames[own-1].Function, "_P"))
}

// findPoll looks for a Test or Iprobe in the loop that a thread sleeps or idles in. Samples would seldom
// catch it in the call itself.
func (l *look) findPoll(s *thread) {
	for i, f := range s.trail.Frames {
		if l.Space.Frames(f.Lookup)[0].Origin() != inspect.ProgramCode {
			continue
		}
		calls, inLoop := l.caller(s, i).Loop()
		for _, c := range calls {
			if name, fortran := callAt(l.Space, c.Callee); signatureOf(name).kind == poll {
				s.call, s.signature = name, signatureOf(name)
				_, s.site = inspect.Stack{Frames: l.Space.Frames(c.Return - 1)}.MPICall()
				s.sources = []source{{sync.OnceValue(func() callsite.Arguments { return l.caller(s, i).ArgumentsOf(c.Return) }), fortran}}
			}
		}
		if inLoop {
			return
		}
	}
}

// fingerprint is the state of the frames that made a call. None of it can change until the call
// returns, and one turn of a loop nearly always changes some of it.
type fingerprint struct {
	path      uint64 // their return addresses
	locals    uint64
	registers cpu.Registers
}

var seed = maphash.MakeSeed()

func (s *thread) fingerprint() fingerprint {
	// Compilers put scalars at one end of a frame, and arrays between may be of any size.
	const mostFrames, reach = 8, 512
	var path, locals maphash.Hash
	path.SetSeed(seed)
	locals.SetSeed(seed)
	var piece [reach]byte
	for i, f := range s.trail.Frames[s.inner:] {
		_, _ = path.Write(binary.LittleEndian.AppendUint64(piece[:0], f.PC))
		if size := min(f.CFA-f.SP, reach); i < mostFrames && f.CFA > f.SP {
			for _, from := range slices.Compact([]uint64{f.SP, f.CFA - size}) {
				if s.memory.Read(from, piece[:size]) {
					_, _ = locals.Write(piece[:size])
				}
			}
		}
	}
	return fingerprint{path.Sum64(), locals.Sum64(), unwind.Native().AtCall(&s.trail.Frames[s.inner])}
}

// registersDiffer compares those that both know. Fewer are known of a thread that is asleep.
func (f *fingerprint) registersDiffer(other *fingerprint) bool {
	for number := range uint64(len(f.registers.Values)) {
		a, inOne := f.registers.Get(number)
		if b, inBoth := other.registers.Get(number); inOne && inBoth && a != b {
			return true
		}
	}
	return false
}
