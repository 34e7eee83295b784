package unwind

import (
	"encoding/binary"

	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"mpistuck/ranks/internal/proc/cpu"
)

var arm64 = &Arch{
	SP: regnum.ARM64_SP, FP: regnum.ARM64_BP, link: regnum.ARM64_LR, hasLink: true,
	Preserved:     0x7ff<<19 | 1<<regnum.ARM64_SP, // x19 to x29
	Arguments:     []uint64{0, 1, 2, 3, 4, 5, 6, 7},
	addressMask:   1<<48 - 1,
	syscallArgs:   [6]uint64{0, 1, 2, 3, 4, 5},
	callBefore:    armCallBefore,
	ThroughStub:   armThroughStub,
	jumps:         armJumps,
	frameSize:     func([]byte) (uint64, bool) { return 0, false },
	signalContext: armSignalContext,
}

func armInstruction(m cpu.Memory, address uint64) uint32 {
	var code [4]byte
	if address%4 != 0 || !m.Read(address, code[:]) {
		return 0
	}
	return binary.LittleEndian.Uint32(code[:])
}

// armBranchTarget decodes the 26-bit displacement of b and bl.
func armBranchTarget(inst uint32, address uint64) uint64 {
	return address + uint64(int32(inst<<6)>>4)
}

func armCallBefore(m cpu.Memory, returnAddress uint64) (uint64, bool) {
	inst := armInstruction(m, returnAddress-4)
	if inst>>26 == 0b100101 { // bl
		return armBranchTarget(inst, returnAddress-4), true
	}
	return 0, inst&0xfefff000 == 0xd63f0000 // blr, with or without authentication
}

func armThroughStub(m cpu.Memory, address uint64) uint64 {
	const landingPad = 0xd503245f // bti c
	at := address
	if armInstruction(m, at) == landingPad {
		at += 4
	}
	page, load := armInstruction(m, at), armInstruction(m, at+4)
	if page&0x9f00001f != 0x90000010 || load&0xffc003ff != 0xf9400211 { // adrp x16; ldr x17, [x16, #n]
		return address
	}
	pages := int64(int32(page<<8)>>13)<<2 | int64(page>>29&3)
	if target, ok := readWord(m, at&^0xfff+uint64(pages<<12)+uint64(load>>10&0xfff)*8); ok {
		return target
	}
	return address
}

func armJumps(code []byte, address uint64) []uint64 {
	var targets []uint64
	for i := 0; i+4 <= len(code); i += 4 {
		if inst := binary.LittleEndian.Uint32(code[i:]); inst>>26 == 0b000101 {
			targets = append(targets, armBranchTarget(inst, address+uint64(i)))
		}
	}
	return targets
}

// armSignalContext reads the kernel's rt_sigframe, since its trampoline comes without usable CFI.
func armSignalContext(m cpu.Memory, pc, sp uint64) (cpu.Registers, bool) {
	const (
		loadSigreturn = 0xd2801168 // mov x8, #139
		supervisor    = 0xd4000001 // svc #0
		savedX0       = 128 + 176 + 8
	)
	var saved [33 * 8]byte // x0 to x30, sp, pc
	if armInstruction(m, pc) != loadSigreturn || armInstruction(m, pc+4) != supervisor || !m.Read(sp+savedX0, saved[:]) {
		return cpu.Registers{}, false
	}
	regs := cpu.Registers{PC: binary.LittleEndian.Uint64(saved[32*8:])}
	for i := range uint64(cpu.RegisterCount) {
		regs.Set(i, binary.LittleEndian.Uint64(saved[i*8:]))
	}
	return regs, true
}
