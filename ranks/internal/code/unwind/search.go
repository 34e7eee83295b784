package unwind

import (
	"errors"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"

	"mpistuck/ranks/internal/proc/cpu"
)

// A search for a lost register is bounded, and a guess counts only if the stack unwinds from it to
// its end.
const (
	maxSearch   = 8 << 20 // bytes of stack: the usual limit of a whole one
	maxTrials   = 64
	maxCodeScan = 256 << 10
)

// follow unwinds from a guessed caller, and reports whether that led to the outermost frame.
func (w *Walker) follow(frames []Frame, caller cursor) ([]Frame, bool, error) {
	if w.trials--; w.trials < 0 {
		return nil, false, nil
	}
	whole, err := w.walk(slices.Clone(frames), caller)
	return whole, err == nil || errors.Is(err, errTooDeep), err
}

// withoutRegister goes on from a frame whose rules need a register that no inner frame saved.
//
// It tries each place on the stack as the register's value. Old return addresses linger in
// uninitialised locals, so the search starts above the locals that the prologue reserved, and the
// call before a candidate must be one that can have led to this function.
func (w *Walker) withoutRegister(frames []Frame, at cursor, missing missingError) ([]Frame, error) {
	if w.Arch.hasLink && uint64(missing) == w.Arch.link {
		return w.withoutLink(frames, missing)
	}
	last := &frames[len(frames)-1]
	row, bias := w.row(last.Lookup)
	entry, end := row.begin+bias, row.end+bias
	size, fixed := w.Arch.frameSize(w.code(entry, end))
	first := last.SP + size
	for guess := first; guess-first < maxSearch && w.trials > 0; guess += 8 {
		if _, ok := readWord(w.Memory, guess); !ok {
			break
		}
		at.Set(uint64(missing), guess)
		caller, err := w.step(last, &at)
		if err != nil {
			continue
		}
		certain := fixed && guess == first
		kind := w.classifyCall(caller, entry)
		if kind == noCall || kind == callElsewhere && !certain {
			continue
		}
		whole, complete, err := w.follow(frames, caller)
		inside := func(f Frame) bool { return f.Lookup-entry < end-entry }
		switch {
		case certain && whole != nil:
			return whole, err
		case !complete:
		case kind == callUnknown && slices.ContainsFunc(whole[len(frames):], inside):
			// This is what is left of an earlier call from this very frame.
		default:
			return whole, err
		}
	}
	last.CFA = 0
	return frames, missing
}

type callKind int

const (
	noCall callKind = iota
	callElsewhere
	callUnknown
	callHere
)

// classifyCall says whether the instruction before a return address can have led to a function.
func (w *Walker) classifyCall(caller cursor, entry uint64) callKind {
	target, isCall := w.Arch.callBefore(w.Memory, caller.PC)
	switch {
	case !isCall && w.isTrampoline(caller):
		return callUnknown
	case !isCall:
		return noCall
	case target == 0 || !w.Code.IsCode(target):
		return callUnknown
	}
	if target = w.Arch.ThroughStub(w.Memory, target); target == entry {
		return callHere
	}
	// The callee may have ended in a tail call, or jumped to its cold part.
	if row, bias := w.row(target); row != nil {
		for _, jump := range w.Arch.jumps(w.code(target, row.end+bias), target) {
			if jump == entry || w.Code.IsCode(jump) && w.Arch.ThroughStub(w.Memory, jump) == entry {
				return callHere
			}
		}
	}
	return callElsewhere
}

func (w *Walker) isTrampoline(at cursor) bool {
	sp, _ := at.Get(w.Arch.SP)
	if _, ok := w.Arch.signalContext(w.Memory, at.PC, sp); ok {
		return true
	}
	row, _ := w.row(at.lookup())
	return row != nil && row.signal
}

func (w *Walker) code(begin, end uint64) []byte {
	code := make([]byte, min(end-begin, maxCodeScan))
	if !w.Memory.Read(begin, code) {
		return nil
	}
	return code
}

// withoutLink goes on from a leaf function on arm64, whose return address is in a register only.
// The nearest frame record is its caller's. That gives the rest of the stack, and the call that
// made the record names the caller, though not the line in it.
func (w *Walker) withoutLink(frames []Frame, missing missingError) ([]Frame, error) {
	start := frames[len(frames)-1].SP
	for record := start; record-start < maxSearch && w.trials > 0; record += 8 {
		if _, ok := readWord(w.Memory, record); !ok {
			break
		}
		outer, callee, ok := w.frameRecord(record)
		if !ok {
			continue
		}
		callee = w.Arch.ThroughStub(w.Memory, callee)
		known := append(slices.Clip(frames), Frame{PC: callee, Lookup: callee, SP: start, Vague: true})
		if whole, complete, err := w.follow(known, outer); complete {
			return whole, err
		}
	}
	return frames, missing
}

// frameRecord reads a saved frame pointer and return address. It returns the frame that they
// belong to, and the function that this frame called, or 0.
func (w *Walker) frameRecord(record uint64) (outer cursor, callee uint64, ok bool) {
	fp, _ := readWord(w.Memory, record)
	pc, _ := readWord(w.Memory, record+8)
	pc &= w.Arch.addressMask
	if !w.Code.IsCode(pc) {
		return outer, 0, false
	}
	outer = cursor{cpu.Registers{PC: pc}, true}
	outer.Set(w.Arch.FP, fp)
	outer.Set(w.Arch.SP, record+16)
	// On arm64 a record may lie anywhere in its frame, so the outer one tells where its frame starts.
	if row, _ := w.row(pc - 1); w.Arch.hasLink && row != nil && row.cfa.Reg == w.Arch.SP {
		for _, rule := range row.rules {
			if rule.column == w.Arch.FP && rule.Rule == frame.RuleOffset {
				outer.Set(w.Arch.SP, fp-uint64(rule.Offset+row.cfa.Offset))
			}
		}
	}
	sp, _ := outer.Get(w.Arch.SP)
	callee, ok = w.Arch.callBefore(w.Memory, pc)
	return outer, callee, ok && sp > record
}

// withoutRules goes on from code that has no call frame information, such as hand-written
// assembly, generated code, or the target of a wild jump.
func (w *Walker) withoutRules(frames []Frame, at cursor) ([]Frame, error) {
	last := &frames[len(frames)-1]
	var guesses []cursor
	if len(frames) == 1 || !at.called {
		if caller, ok := w.frameless(at, last.SP); ok {
			guesses = append(guesses, caller)
		}
	}
	if fp, known := at.Get(w.Arch.FP); known && fp >= last.SP {
		if caller, _, ok := w.frameRecord(fp); ok {
			guesses = append(guesses, caller)
		}
	}
	for _, caller := range guesses {
		if whole, complete, err := w.follow(frames, caller); complete {
			whole[len(frames)-1].CFA, _ = caller.Get(w.Arch.SP)
			return whole, err
		}
	}
	return frames, errNoRules
}

// frameless returns the caller of a function that has not touched the stack.
func (w *Walker) frameless(at cursor, sp uint64) (cursor, bool) {
	at.called = true
	if w.Arch.hasLink {
		at.PC, _ = at.Get(w.Arch.link)
		at.PC &= w.Arch.addressMask
	} else {
		at.PC, _ = readWord(w.Memory, sp)
		at.Set(w.Arch.SP, sp+8)
	}
	_, isCall := w.Arch.callBefore(w.Memory, at.PC)
	return at, isCall && w.Code.IsCode(at.PC)
}
