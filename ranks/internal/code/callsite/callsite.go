// Package callsite works out what a program passed to a call that has not returned, and what else
// the loop around a call calls. Debug information describes arguments only in optimised code, so on
// x86-64 the few instructions before the call are also replayed, on paper.
package callsite

import (
	"encoding/binary"
	"runtime"
	"sync"

	"golang.org/x/arch/x86/x86asm"

	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/code/symbols"
	"mpistuck/ranks/internal/code/unwind"
	"mpistuck/ranks/internal/proc/cpu"
)

// Cache keeps decoded functions for all the processes that map them. The zero value is ready.
type Cache struct {
	functions sync.Map // functionKey → func() *decoded
}

type functionKey struct {
	file  *symbols.File
	begin uint64
}

// Caller is a frame that has made a call.
type Caller struct {
	Cache  *Cache
	Space  *space.Space
	Memory cpu.Memory
	Frame  *unwind.Frame
}

// Arguments is the integer and pointer arguments of a call.
type Arguments struct {
	registers cpu.Registers
	stack     uint64 // where the further ones are, or 0
	memory    cpu.Memory
}

// At returns an argument by its position, if it is known.
func (a Arguments) At(position int) (uint64, bool) {
	inRegisters := unwind.Native().Arguments
	if position < len(inRegisters) {
		return a.registers.Get(inRegisters[position])
	}
	var word [8]byte
	known := a.stack != 0 && a.memory.Read(a.stack+uint64(8*(position-len(inRegisters))), word[:])
	return binary.LittleEndian.Uint64(word[:]), known
}

// Activation describes a frame for the reader of debug information. In any frame but the innermost,
// only the registers that calls preserve are known.
func Activation(s *space.Space, memory cpu.Memory, frame *unwind.Frame) (space.Library, symbols.Activation) {
	library, regs := s.LibraryAt(frame.Lookup), frame.Registers
	if frame.Lookup != frame.PC {
		regs = unwind.Native().AtCall(frame)
	}
	return library, symbols.Activation{Address: frame.Lookup - library.Bias, Bias: library.Bias, CFA: frame.CFA, Register: regs.Get, Read: memory.Read}
}

// Arguments returns what the frame passed to the function that holds the address callee. Nothing is
// known if it called another, which then jumped there.
func (c Caller) Arguments(callee uint64) Arguments {
	entry, _ := unwind.Function(c.Space, callee)
	if entry == 0 || unwind.Native().Callee(c.Memory, c.Frame.PC) != entry {
		return Arguments{}
	}
	found := c.ArgumentsOf(c.Frame.PC)
	found.stack = c.Frame.SP
	return found
}

// ArgumentsOf returns what the frame, as it is now, would pass in registers to the call that returns
// to an address.
func (c Caller) ArgumentsOf(returnAddress uint64) Arguments {
	found := Arguments{memory: c.Memory}
	if code, begin := c.function(); code != nil {
		found.registers, _ = replay(code, begin, returnAddress, unwind.Native().AtCall(c.Frame), c.Memory)
	}
	if library, at := Activation(c.Space, c.Memory, c.Frame); library.File != nil {
		at.Address = returnAddress - 1 - library.Bias
		for register, value := range library.CallArguments(at) {
			found.registers.Set(register, value)
		}
	}
	return found
}

// Call is a call in a program's code.
type Call struct{ Callee, Return uint64 }

// Loop returns the calls in the innermost loop around the frame's own call, and whether there is one.
func (c Caller) Loop() (calls []Call, found bool) {
	code, begin := c.function()
	for _, inst := range code.cycle(c.Frame.PC - begin) {
		if inst.Op == x86asm.CALL {
			calls = append(calls, Call{unwind.Native().Callee(c.Memory, begin+inst.end), begin + inst.end})
		}
	}
	return calls, len(calls) > 0
}

// Cycle returns the addresses of that loop's instructions.
func (c Caller) Cycle() (addresses []uint64) {
	code, begin := c.function()
	for _, inst := range code.cycle(c.Frame.PC - begin) {
		addresses = append(addresses, begin+inst.begin())
	}
	return addresses
}

// Within returns the call that has opened a stretch around the frame's own call, as one that takes a
// lock does. role is 1 for such a call, and -1 for one that closes the stretch.
func (c Caller) Within(role func(Call) int) (opener Call, inside bool) {
	code, begin := c.function()
	at := func(offset uint64) Call { return Call{unwind.Native().Callee(c.Memory, begin+offset), begin + offset} }
	offset, inside := code.opener(c.Frame.PC-begin, func(end uint64) int { return role(at(end)) })
	return at(offset), inside
}

// largestFunction is about 10 ms of decoding.
const largestFunction = 256 << 10

// decoded is a function, with what follows from its code alone.
type decoded struct {
	function
	flow func() map[uint64]*holdings
}

func (c Caller) function() (code function, begin uint64) {
	if found, begin := c.functionAt(c.Frame.Lookup); found != nil {
		return found.function, begin
	}
	return nil, 0
}

func (c Caller) functionAt(address uint64) (code *decoded, begin uint64) {
	library := c.Space.LibraryAt(address)
	begin, end := unwind.Function(c.Space, address)
	if runtime.GOARCH != "amd64" || library.File == nil || begin == end || end-begin > largestFunction {
		return nil, 0
	}
	key := functionKey{library.File, begin - library.Bias}
	once, known := c.Cache.functions.Load(key)
	if !known {
		once, _ = c.Cache.functions.LoadOrStore(key, sync.OnceValue(func() *decoded {
			if text := make([]byte, end-begin); library.ReadAt(text, key.begin) {
				if code := decode(text); code != nil {
					return &decoded{code, sync.OnceValue(code.trace)}
				}
			}
			return nil
		}))
	}
	return once.(func() *decoded)(), begin
}
