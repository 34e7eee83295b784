package space

import (
	"debug/elf"
	"encoding/binary"

	"mpistuck/ranks/internal/code/symbols"
	"mpistuck/ranks/internal/proc/task"
)

const maxImageSize = 256 << 20

// copyWhole copies the vdso, which is a complete ELF file that exists only in memory.
func copyWhole(thread task.ID, m mapping) *symbols.Object {
	image := make([]byte, min(m.end-m.start, maxImageSize))
	n, _ := thread.ReadMemory(m.start, image)
	object, _ := symbols.FromImage(image[:n])
	return object
}

// copyLoaded puts together what is loaded of a library whose file is out of reach. That is enough
// to unwind, to name the exported functions, and to find a debug file by build id.
func copyLoaded(thread task.ID, m mapping) *symbols.Object {
	if m.header == 0 { // a query for the code alone does not tell
		text, _ := task.ReadFile(thread.Path("maps"), nil)
		for _, listed := range parseMaps(text) {
			if listed.start == m.start {
				m.header = listed.header
			}
		}
	}
	header := make([]byte, pageSize)
	if n, _ := thread.ReadMemory(m.header, header); n < len(header) {
		return nil
	}
	// The section headers are not loaded, so the copy must not claim any.
	clear(header[0x28:0x30])
	clear(header[0x3c:0x40])
	outline, err := symbols.FromImage(header)
	if err != nil {
		return nil
	}
	bias, ok := m.bias(outline)
	if !ok {
		return nil
	}
	var image []byte
	for _, segment := range outline.Progs {
		wanted := segment.Type == elf.PT_DYNAMIC || segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_W == 0
		if !wanted || segment.Off > maxImageSize || segment.Filesz > maxImageSize-segment.Off {
			continue
		}
		end := int(segment.Off + segment.Filesz)
		image = append(image, make([]byte, max(0, end-len(image)))...)
		_, _ = thread.ReadMemory(segment.Vaddr+bias, image[segment.Off:end])
		if segment.Type == elf.PT_DYNAMIC {
			unrelocate(image[segment.Off:end], bias)
		}
	}
	copy(image, header[:binary.Size(elf.Header64{})])
	object, _ := symbols.FromImage(image)
	return object
}

// unrelocate undoes the loader's shifting of the addresses in a dynamic segment.
func unrelocate(dynamic []byte, bias uint64) {
	for ; len(dynamic) >= 16; dynamic = dynamic[16:] {
		if value := binary.LittleEndian.Uint64(dynamic[8:]); value >= bias {
			binary.LittleEndian.PutUint64(dynamic[8:], value-bias)
		}
	}
}
