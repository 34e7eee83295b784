package symbols

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
)

// Address returns where in the file a variable of that name lies, or 0.
func (f *File) Address(name string) uint64 {
	address, known := f.objects.Load(name)
	if !known {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.load()
		address, _ = f.objects.LoadOrStore(name, f.functions.variable(name))
	}
	return address.(uint64)
}

func (t symbolTable) variable(name string) uint64 {
	wanted := append([]byte(name), 0)
	for rest := t.entries; len(rest) >= elf.Sym64Size; rest = rest[elf.Sym64Size:] {
		offset := int(binary.LittleEndian.Uint32(rest))
		defined := elf.SectionIndex(binary.LittleEndian.Uint16(rest[6:])) != elf.SHN_UNDEF
		if elf.ST_TYPE(rest[4]) == elf.STT_OBJECT && defined && offset < len(t.names) && bytes.HasPrefix(t.names[offset:], wanted) {
			return binary.LittleEndian.Uint64(rest[8:])
		}
	}
	return 0
}

// VariableAt returns the name of the variable at an address in the file, or "".
func (f *File) VariableAt(address uint64) string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.load()
	for rest := f.functions.entries; len(rest) >= elf.Sym64Size; rest = rest[elf.Sym64Size:] {
		if offset := int(binary.LittleEndian.Uint32(rest)); elf.ST_TYPE(rest[4]) == elf.STT_OBJECT && binary.LittleEndian.Uint64(rest[8:]) == address && offset < len(f.functions.names) {
			name, _, _ := bytes.Cut(f.functions.names[offset:], []byte{0})
			return string(name)
		}
	}
	return ""
}

// WithTypes calls read with the file's debug information, if it has any. read may panic.
func (f *File) WithTypes(read func(*dwarf.Data)) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.load(); f.source != nil {
		survive(func() { read(f.source.data) })
	}
}

// ReadAt fills all of buf with what the file has at an address, or returns false.
func (f *File) ReadAt(buf []byte, address uint64) bool {
	return copy(buf, f.object.loaded(address, uint64(len(buf)))) == len(buf)
}

// Writable returns the range of addresses in the file at which its variables lie.
func (f *File) Writable() (begin, end uint64) {
	for _, segment := range f.object.Progs {
		if segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_W != 0 && segment.Memsz > end-begin {
			begin, end = segment.Vaddr, segment.Vaddr+segment.Memsz
		}
	}
	return begin, end
}
