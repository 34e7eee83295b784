package symbols

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
)

const maxTableSize = 1 << 30

// symbolTable is a symbol table as it lies in the file. A dump asks for a few dozen addresses, each
// once, and a pass over the raw entries for each costs less than decoding and sorting them.
type symbolTable struct{ entries, names []byte }

func readSymbols(object, debugFile *Object) symbolTable {
	for _, kind := range []elf.SectionType{elf.SHT_SYMTAB, elf.SHT_DYNSYM} {
		for _, o := range []*Object{object, debugFile} {
			if o == nil {
				continue
			}
			if section := o.SectionByType(kind); section != nil && int(section.Link) < len(o.Sections) {
				return symbolTable{contents(section, maxTableSize), contents(o.Sections[section.Link], maxTableSize)}
			}
		}
	}
	return loadedSymbols(object)
}

// loadedSymbols finds the dynamic symbols of an image that was copied from memory, and so has no
// sections. Its dynamic segment must hold addresses in the file.
func loadedSymbols(o *Object) symbolTable {
	tags := map[elf.DynTag]uint64{}
	for _, segment := range o.Progs {
		var entry elf.Dyn64
		for r := segment.Open(); segment.Type == elf.PT_DYNAMIC && binary.Read(r, binary.LittleEndian, &entry) == nil && entry.Tag != 0; {
			tags[elf.DynTag(entry.Tag)] = entry.Val
		}
	}
	// Nothing states the table's size, but it ends where the next table starts.
	start, end := tags[elf.DT_SYMTAB], ^uint64(0)
	for _, next := range []elf.DynTag{elf.DT_STRTAB, elf.DT_VERSYM, elf.DT_HASH, elf.DT_GNU_HASH} {
		if tags[next] > start {
			end = min(end, tags[next])
		}
	}
	if start == 0 || end-start > maxTableSize {
		return symbolTable{}
	}
	return symbolTable{o.loaded(start, end-start), o.loaded(tags[elf.DT_STRTAB], tags[elf.DT_STRSZ])}
}

func (o *Object) loaded(address, size uint64) []byte {
	for _, segment := range o.Progs {
		if segment.Type == elf.PT_LOAD && address-segment.Vaddr < segment.Filesz {
			data, _ := io.ReadAll(io.NewSectionReader(segment, int64(address-segment.Vaddr), int64(min(size, maxTableSize))))
			return data
		}
	}
	return nil
}

// at returns the best name of the smallest function whose range holds the address, or "".
func (t symbolTable) at(address uint64) string {
	var best alias
	for rest := t.entries; len(rest) >= elf.Sym64Size; rest = rest[elf.Sym64Size:] {
		start, size := binary.LittleEndian.Uint64(rest[8:]), binary.LittleEndian.Uint64(rest[16:])
		if address-start >= size {
			continue
		}
		kind, offset := elf.ST_TYPE(rest[4]), int(binary.LittleEndian.Uint32(rest))
		isCode := kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC || kind == elf.STT_NOTYPE
		if !isCode || elf.SectionIndex(binary.LittleEndian.Uint16(rest[6:])) == elf.SHN_UNDEF || offset >= len(t.names) {
			continue
		}
		name, _, _ := bytes.Cut(t.names[offset:], []byte{0})
		name, _, _ = bytes.Cut(name, []byte("@"))
		candidate := alias{string(name), size, elf.ST_BIND(rest[4]) == elf.STB_LOCAL}
		if candidate.name != "" && (best.name == "" || candidate.compare(best) < 0) {
			best = candidate
		}
	}
	return best.name
}
