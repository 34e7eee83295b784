package unwind

import (
	"bytes"
	"encoding/binary"

	"github.com/go-delve/delve/pkg/dwarf/regnum"
	"golang.org/x/arch/x86/x86asm"

	"mpistuck/ranks/internal/proc/cpu"
)

var amd64 = &Arch{
	SP: regnum.AMD64_Rsp, FP: regnum.AMD64_Rbp, link: regnum.AMD64_Rip,
	Preserved:   1<<regnum.AMD64_Rbx | 1<<regnum.AMD64_Rbp | 1<<regnum.AMD64_Rsp | 0xf<<regnum.AMD64_R12,
	Arguments:   []uint64{regnum.AMD64_Rdi, regnum.AMD64_Rsi, regnum.AMD64_Rdx, regnum.AMD64_Rcx, regnum.AMD64_R8, regnum.AMD64_R9},
	addressMask: ^uint64(0),
	syscallArgs: [6]uint64{
		regnum.AMD64_Rdi, regnum.AMD64_Rsi, regnum.AMD64_Rdx, regnum.AMD64_R10, regnum.AMD64_R8, regnum.AMD64_R9,
	},
	callBefore:    x86CallBefore,
	ThroughStub:   x86ThroughStub,
	jumps:         x86Jumps,
	frameSize:     x86FrameSize,
	signalContext: func(cpu.Memory, uint64, uint64) (cpu.Registers, bool) { return cpu.Registers{}, false },
}

var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

// relative adds a 32-bit displacement to the address of the next instruction.
func relative(next uint64, displacement []byte) uint64 {
	return next + uint64(int32(binary.LittleEndian.Uint32(displacement)))
}

func x86CallBefore(m cpu.Memory, returnAddress uint64) (uint64, bool) {
	var code [7]byte
	if !m.Read(returnAddress-uint64(len(code)), code[:]) {
		return 0, false
	}
	if code[2] == 0xe8 {
		return relative(returnAddress, code[3:]), true
	}
	if code[1] == 0xff && code[2] == 0x15 { // through the GOT, as with -fno-plt
		target, _ := readWord(m, relative(returnAddress, code[3:]))
		return target, true
	}
	for start := range len(code) - 1 {
		if code[start] != 0xff {
			continue
		}
		if inst, err := x86asm.Decode(code[start:], 64); err == nil && inst.Op == x86asm.CALL && start+inst.Len == len(code) {
			return 0, true
		}
	}
	return 0, false
}

func x86ThroughStub(m cpu.Memory, address uint64) uint64 {
	var stub [11]byte
	if !m.Read(address, stub[:]) {
		return address
	}
	const boundsPrefix = "\xf2"
	jump := bytes.TrimPrefix(bytes.TrimPrefix(stub[:], endbr64), []byte(boundsPrefix))
	if jump[0] != 0xff || jump[1] != 0x25 {
		return address
	}
	next := address + uint64(len(stub)-len(jump)) + 6
	if target, ok := readWord(m, relative(next, jump[2:])); ok {
		return target
	}
	return address
}

// x86Jumps matches bytes and does not decode. A false match is harmless, since the caller looks for
// one particular target.
func x86Jumps(code []byte, address uint64) []uint64 {
	var targets []uint64
	for i, b := range code {
		switch at := address + uint64(i); {
		case b == 0xe9 && i+5 <= len(code):
			targets = append(targets, relative(at+5, code[i+1:]))
		case b == 0xeb && i+2 <= len(code):
			targets = append(targets, at+2+uint64(int8(code[i+1])))
		}
	}
	return targets
}

func x86FrameSize(code []byte) (uint64, bool) {
	var size uint64
	framed := false
	for rest := bytes.TrimPrefix(code, endbr64); len(rest) > 0; {
		inst, err := x86asm.Decode(rest, 64)
		if err != nil || inst.Op == 0 {
			break
		}
		rest = rest[inst.Len:]
		if _, branches := inst.Args[0].(x86asm.Rel); branches || inst.Op == x86asm.CALL || inst.Op == x86asm.RET {
			break
		}
		amount, immediate := inst.Args[1].(x86asm.Imm)
		onStack := framed && immediate && inst.Args[0] == x86asm.RSP
		switch {
		case inst.Op == x86asm.MOV && inst.Args[0] == x86asm.RBP && inst.Args[1] == x86asm.RSP:
			framed = true
		case inst.Op == x86asm.PUSH && framed:
			size += 8
		case inst.Op == x86asm.SUB && onStack && amount > 0:
			size += uint64(amount)
		case inst.Op == x86asm.ADD && onStack && amount < 0:
			size += uint64(-amount)
		}
	}
	return size, framed && !x86MovesStack(code)
}

// x86MovesStack looks for "sub REG, rsp" and "and IMM, rsp": alloca and realignment.
func x86MovesStack(code []byte) bool {
	for i := 0; i+3 <= len(code); i++ {
		prefix, opcode, operands := code[i], code[i+1], code[i+2]
		subtracts := opcode == 0x29 && operands&0xc7 == 0xc4
		aligns := (opcode == 0x83 || opcode == 0x81) && operands == 0xe4
		if prefix&0xfb == 0x48 && (subtracts || aligns) {
			return true
		}
	}
	return false
}
