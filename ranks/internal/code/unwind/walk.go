// Package unwind walks a thread's stack by call frame information. It can start from no more than
// the stack pointer and program counter, which is all that /proc tells of a sleeping thread.
package unwind

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/op"

	"mpistuck/ranks/internal/proc/cpu"
)

const maxFrames = 512

// Code is the executable mappings of a process.
type Code interface {
	IsCode(address uint64) bool
	// Table returns the table of the file that is mapped at an address, or nil, and how far the
	// file's addresses were shifted in loading it.
	Table(address uint64) (table *Table, bias uint64)
}

// Frame is one activation of a function.
type Frame struct {
	PC uint64 // where it goes on
	// Lookup is the address that stands for it in symbol and line tables. For a caller that is
	// inside the call, since PC may belong to the next line or function.
	Lookup uint64
	SP     uint64
	CFA    uint64 // the caller's stack pointer, which identifies the activation; 0 if unknown
	Signal bool   // it is the trampoline under a signal handler
	Vague  bool   // only the function is known, and not the place in it
	// Registers are those of the frame. In any but the innermost, only the ones that calls preserve
	// mean anything: see Arch.Preserved.
	Registers cpu.Registers
}

// Walker unwinds stacks of one process.
type Walker struct {
	Arch   *Arch
	Code   Code
	Memory cpu.Memory

	trials int // how many more guesses may be followed
}

// cursor is a frame that is yet to be unwound.
type cursor struct {
	cpu.Registers
	called bool // PC follows a call or a system call
}

func (c *cursor) lookup() uint64 {
	if c.called {
		return c.PC - 1
	}
	return c.PC
}

var (
	errOutermost  = errors.New("the stack ends here")
	errNoRules    = errors.New("there is no unwind information for the last frame")
	errUnreadable = errors.New("the stack could not be read")
	errCorrupt    = errors.New("the stack is corrupt, or changed while it was read")
	errTooDeep    = fmt.Errorf("it is more than %d frames deep", maxFrames)
)

// missingError is the DWARF number of a register that a rule needs and nobody saved.
type missingError uint64

func (missingError) Error() string {
	return "a register that the last frame needs cannot be read without stopping the thread"
}

// Walk returns the frames, innermost first. An error says why the outer ones are missing.
func (w *Walker) Walk(regs cpu.Registers, inSyscall bool) ([]Frame, error) {
	w.trials = maxTrials
	return w.walk(make([]Frame, 0, 12), cursor{regs, inSyscall})
}

func (w *Walker) walk(frames []Frame, at cursor) ([]Frame, error) {
	for len(frames) < maxFrames {
		sp, _ := at.Get(w.Arch.SP)
		frames = append(frames, Frame{PC: at.PC, Lookup: at.lookup(), SP: sp, Registers: at.Registers})
		caller, err := w.step(&frames[len(frames)-1], &at)
		var missing missingError
		switch {
		case err == nil:
			at = caller
		case errors.Is(err, errOutermost):
			return frames, nil
		case errors.Is(err, errNoRules):
			return w.withoutRules(frames, at)
		case errors.As(err, &missing):
			return w.withoutRegister(frames, at, missing)
		default:
			return frames, err
		}
	}
	return frames, errTooDeep
}

// row returns the rules at an address in the process, and the bias of their file.
func (w *Walker) row(address uint64) (*Row, uint64) {
	table, bias := w.Code.Table(address)
	if table == nil {
		return nil, 0
	}
	return table.Row(address - bias), bias
}

// Function returns the range of the function at an address, which is empty if it is unknown.
func Function(code Code, address uint64) (begin, end uint64) {
	if row, bias := (&Walker{Code: code}).row(address); row != nil {
		return row.begin + bias, row.end + bias
	}
	return 0, 0
}

// step finds the caller of a frame, and fills in what that reveals of the frame itself.
func (w *Walker) step(f *Frame, at *cursor) (cursor, error) {
	if interrupted, ok := w.Arch.signalContext(w.Memory, at.PC, f.SP); ok {
		f.Signal = true
		return cursor{Registers: interrupted}, nil
	}
	row, _ := w.row(f.Lookup)
	if row == nil {
		return cursor{}, errNoRules
	}
	caller, err := w.apply(row, at)
	if err != nil {
		return caller, err
	}
	f.Signal = row.signal
	f.CFA, _ = caller.Get(w.Arch.SP)
	switch {
	case row.signal: // the handler may have a stack of its own, and the fault may be a wild jump
		return caller, nil
	case caller.PC == 0:
		return caller, errOutermost
	case f.CFA < f.SP, f.CFA == f.SP && caller.PC == at.PC, !w.Code.IsCode(caller.PC):
		return caller, errCorrupt
	}
	return caller, nil
}

func (w *Walker) apply(row *Row, at *cursor) (cursor, error) {
	for _, rule := range row.rules {
		if rule.column == row.link && rule.Rule == frame.RuleUndefined {
			return cursor{}, errOutermost
		}
	}
	cfa, err := w.frameAddress(row.cfa, at)
	if err != nil {
		return cursor{}, err
	}
	caller := cursor{at.Registers, !row.signal}
	caller.Set(w.Arch.SP, cfa)
	for _, rule := range row.rules {
		value, err := w.value(rule.DWRule, cfa, at)
		switch {
		case err == nil:
			caller.Set(rule.column, value)
		case rule.column == row.link:
			return caller, err
		default:
			caller.Known &^= 1 << rule.column
		}
	}
	pc, err := register(&caller, row.link)
	caller.PC = pc & w.Arch.addressMask
	return caller, err
}

func register(at *cursor, number uint64) (uint64, error) {
	if value, ok := at.Get(number); ok {
		return value, nil
	}
	return 0, missingError(number)
}

func (w *Walker) frameAddress(rule frame.DWRule, at *cursor) (uint64, error) {
	if rule.Rule == frame.RuleExpression {
		return w.evaluate(rule.Expression, 0, at)
	}
	base, err := register(at, rule.Reg)
	return base + uint64(rule.Offset), err
}

func (w *Walker) value(rule frame.DWRule, cfa uint64, at *cursor) (uint64, error) {
	switch rule.Rule {
	case frame.RuleOffset:
		return w.load(cfa + uint64(rule.Offset))
	case frame.RuleValOffset:
		return cfa + uint64(rule.Offset), nil
	case frame.RuleRegister:
		return register(at, rule.Reg)
	case frame.RuleExpression, frame.RuleValExpression:
		// A register's expression starts with the CFA on its stack.
		program := append([]byte{byte(op.DW_OP_call_frame_cfa)}, rule.Expression...)
		value, err := w.evaluate(program, cfa, at)
		if err != nil || rule.Rule == frame.RuleValExpression {
			return value, err
		}
		return w.load(value)
	default:
		return 0, errNoRules
	}
}

func (w *Walker) evaluate(program []byte, cfa uint64, at *cursor) (value uint64, err error) {
	defer func() {
		if recover() != nil { // Delve panics on corrupt input
			err = errCorrupt
		}
	}()
	// Compilers start an expression with the one register that it is based on.
	if len(program) > 0 && op.Opcode(program[0]) >= op.DW_OP_breg0 && op.Opcode(program[0]) <= op.DW_OP_breg31 {
		if _, err := register(at, uint64(program[0]-byte(op.DW_OP_breg0))); err != nil {
			return 0, err
		}
	}
	regs := op.NewDwarfRegisters(0, make([]*op.DwarfRegister, cpu.RegisterCount), binary.LittleEndian, 0, 0, 0, 0)
	regs.CFA = int64(cfa)
	for number := range uint64(cpu.RegisterCount) {
		if value, ok := at.Get(number); ok {
			regs.AddReg(number, &op.DwarfRegister{Uint64Val: value})
		}
	}
	if !w.Arch.hasLink { // the rule for a PLT entry reads the program counter from this column
		regs.AddReg(w.Arch.link, &op.DwarfRegister{Uint64Val: at.PC})
	}
	result, _, err := op.ExecuteStackProgram(*regs, program, 8, func(buf []byte, address uint64) (int, error) {
		if !w.Memory.Read(address, buf) {
			return 0, errUnreadable
		}
		return len(buf), nil
	})
	if err != nil {
		return 0, errUnreadable
	}
	return uint64(result), nil
}

func (w *Walker) load(address uint64) (uint64, error) {
	if value, ok := readWord(w.Memory, address); ok {
		return value, nil
	}
	return 0, errUnreadable
}

func readWord(m cpu.Memory, address uint64) (uint64, bool) {
	var word [8]byte
	ok := m.Read(address, word[:])
	return binary.LittleEndian.Uint64(word[:]), ok
}
