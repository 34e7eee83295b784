package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"

	"mpistuck/ranks/internal/proc/cpu"
)

// Sizes come from files that a rank chose, so each has a limit.
const (
	maxIndexSize   = 64 << 20
	maxSectionSize = 256 << 20
	maxEntrySize   = 1 << 20
)

// Table is the call frame information of one ELF file. It decodes only the entries that are asked
// for, and is safe for concurrent use.
type Table struct {
	file     *elf.File
	debug    *elf.File // may be nil
	index    func() searchIndex
	sections func() frame.FrameDescriptionEntries
	rows     sync.Map // address in the file → *Row
}

// Row says how to get from one instruction to its caller.
type Row struct {
	begin, end uint64 // of the function, in the file
	signal     bool   // the function is a signal trampoline
	cfa        frame.DWRule
	link       uint64
	rules      []columnRule
}

type columnRule struct {
	column uint64
	frame.DWRule
}

// NewTable returns the table of a file. Its separate debug file may be nil.
func NewTable(file, debug *elf.File) *Table {
	t := &Table{file: file, debug: debug}
	t.index = sync.OnceValue(t.readIndex)
	t.sections = sync.OnceValue(t.parseSections)
	return t
}

// Row returns the rules at an address in the file, or nil if it has none.
func (t *Table) Row(address uint64) *Row {
	row, ok := t.rows.Load(address)
	if !ok {
		row, _ = t.rows.LoadOrStore(address, t.decode(address))
	}
	return row.(*Row)
}

func (t *Table) decode(address uint64) (row *Row) {
	defer func() { _ = recover() }() // Delve panics on corrupt input
	entry := t.indexedEntry(address)
	if entry == nil {
		if entry, _ = t.sections().FDEForPC(address); entry == nil {
			return nil
		}
	}
	patched := *entry
	patched.Instructions = rewrite(entry.Instructions)
	state, err := patched.EstablishFrame(address)
	if err != nil {
		return nil
	}
	row = &Row{
		begin: entry.Begin(), end: entry.End(), cfa: state.CFA, link: state.RetAddrReg,
		signal: strings.Contains(entry.CIE.Augmentation, "S"),
	}
	for column, rule := range state.Regs {
		if column < cpu.RegisterCount && rule.Rule != frame.RuleSameVal {
			row.rules = append(row.rules, columnRule{column, rule})
		}
	}
	return row
}

// searchIndex is the sorted table of .eh_frame_hdr: pairs of function and entry, relative to base.
type searchIndex struct {
	base  uint64
	pairs []byte
}

func (t *Table) readIndex() searchIndex {
	// Version 1, a 4-byte pointer and count, then 4-byte pairs: what every linker writes.
	const usualHeader = "\x01\x1b\x03\x3b"
	for _, segment := range t.file.Progs {
		if segment.Type != elf.PT_GNU_EH_FRAME || segment.Filesz < 12 || segment.Filesz > maxIndexSize {
			continue
		}
		if data := t.read(segment.Vaddr, segment.Filesz); bytes.HasPrefix(data, []byte(usualHeader)) {
			count := min(int(binary.LittleEndian.Uint32(data[8:])), (len(data)-12)/8)
			return searchIndex{segment.Vaddr, data[12 : 12+8*count]}
		}
	}
	return searchIndex{}
}

// indexedEntry has Delve parse a section that holds just one entry and its CIE.
func (t *Table) indexedEntry(address uint64) *frame.FrameDescriptionEntry {
	index := t.index()
	after := sort.Search(len(index.pairs)/8, func(i int) bool { return relative(index.base, index.pairs[8*i:]) > address })
	if after == 0 {
		return nil
	}
	at := relative(index.base, index.pairs[8*after-4:])
	entry := t.readEntry(at)
	if len(entry) < 8 {
		return nil
	}
	common := t.readEntry(at + 4 - uint64(binary.LittleEndian.Uint32(entry[4:])))
	binary.LittleEndian.PutUint32(entry[4:], uint32(len(common)+4))
	entries, err := frame.Parse(slices.Concat(common, entry), binary.LittleEndian, 0, 8, at-uint64(len(common)))
	if err != nil || len(entries) != 1 || !entries[0].Cover(address) {
		return nil
	}
	return entries[0]
}

func (t *Table) readEntry(address uint64) []byte {
	length := t.read(address, 4)
	if length == nil || binary.LittleEndian.Uint32(length) > maxEntrySize {
		return nil
	}
	return t.read(address, 4+uint64(binary.LittleEndian.Uint32(length)))
}

func (t *Table) read(address, size uint64) []byte {
	for _, segment := range t.file.Progs {
		if segment.Type == elf.PT_LOAD && address-segment.Vaddr < segment.Filesz {
			data := make([]byte, size)
			if n, _ := segment.ReadAt(data, int64(address-segment.Vaddr)); n == len(data) {
				return data
			}
		}
	}
	return nil
}

// parseSections is the slow way, for a file without an index or with its rules in .debug_frame.
func (t *Table) parseSections() (entries frame.FrameDescriptionEntries) {
	if section := t.file.Section(".eh_frame"); section != nil && len(t.index().pairs) == 0 {
		entries = entries.Append(parseSection(section, section.Addr))
	}
	for _, file := range []*elf.File{t.file, t.debug} {
		if file != nil && file.Section(".debug_frame") != nil {
			entries = entries.Append(parseSection(file.Section(".debug_frame"), 0))
		}
	}
	return entries
}

func parseSection(section *elf.Section, address uint64) frame.FrameDescriptionEntries {
	defer func() { _ = recover() }() // Delve panics on corrupt input
	data, _ := io.ReadAll(io.LimitReader(section.Open(), maxSectionSize))
	entries, _ := frame.Parse(data, binary.LittleEndian, 0, 8, address)
	return entries
}

// operands gives each CFA opcode's operands: a digit is that many bytes, n a number, b a block.
var operands = map[byte]string{
	frame.DW_CFA_set_loc: "8", frame.DW_CFA_advance_loc1: "1", frame.DW_CFA_advance_loc2: "2",
	frame.DW_CFA_advance_loc4: "4", frame.DW_CFA_offset_extended: "nn", frame.DW_CFA_restore_extended: "n",
	frame.DW_CFA_undefined: "n", frame.DW_CFA_same_value: "n", frame.DW_CFA_register: "nn",
	frame.DW_CFA_def_cfa: "nn", frame.DW_CFA_def_cfa_register: "n", frame.DW_CFA_def_cfa_offset: "n",
	frame.DW_CFA_def_cfa_expression: "b", frame.DW_CFA_expression: "nb", frame.DW_CFA_offset_extended_sf: "nn",
	frame.DW_CFA_def_cfa_sf: "nn", frame.DW_CFA_def_cfa_offset_sf: "n", frame.DW_CFA_val_offset: "nn",
	frame.DW_CFA_val_offset_sf: "nn", frame.DW_CFA_val_expression: "nb", frame.DW_CFA_GNU_args_size: "n",
	frame.DW_CFA_offset: "n",
}

// rewrite works round two gaps in Delve. It takes a restored register for an undefined one, which
// would end the stack in an arm64 epilogue, and it rejects the opcode for a signed return address.
func rewrite(program []byte) []byte {
	const negateReturnAddressState, kind = 0x2d, 0xc0
	out := make([]byte, 0, len(program)+8)
	for in := bytes.NewBuffer(program); in.Len() > 0; {
		rest := in.Bytes()
		opcode := in.Next(1)[0]
		if opcode&kind != 0 {
			opcode &= kind
		}
		skipOperands(in, operands[opcode])
		whole := rest[:len(rest)-in.Len()]
		switch opcode {
		case negateReturnAddressState:
		case frame.DW_CFA_restore:
			out = append(out, frame.DW_CFA_same_value, whole[0]&^kind)
		case frame.DW_CFA_restore_extended:
			out = append(append(out, frame.DW_CFA_same_value), whole[1:]...)
		default:
			out = append(out, whole...)
		}
	}
	return out
}

func skipOperands(in *bytes.Buffer, kinds string) {
	for _, kind := range kinds {
		switch kind {
		case 'n':
			leb128.DecodeUnsigned(in)
		case 'b':
			size, _ := leb128.DecodeUnsigned(in)
			in.Next(int(size))
		default:
			in.Next(int(kind - '0'))
		}
	}
}
