package symbols

import (
	"bufio"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/readahead"
	"golang.org/x/sys/unix"
)

// largeSection is the size from which a compressed section is inflated into a file. Only the units that
// stacks lead to are then read back, and the kernel can drop the rest when memory is short.
const largeSection = 16 << 20

// inflate returns a mapping of a compressed section's contents. The file has no name, and goes with the mapping.
func inflate(object *Object, section *elf.Section) ([]byte, error) {
	file, err := os.CreateTemp("", "mpistuck-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if err := os.Remove(file.Name()); err != nil {
		return nil, err
	}
	var header elf.Chdr64
	packed := bufio.NewReaderSize(io.NewSectionReader(object.disk, int64(section.Offset), int64(section.FileSize)), 1<<20)
	if err := binary.Read(packed, binary.LittleEndian, &header); err != nil {
		return nil, err
	}
	var plain io.Reader = section.Open()
	if elf.CompressionType(header.Type) == elf.COMPRESS_ZLIB { // about twice as fast as the standard library's
		const zlibHeader = 2 // its checksum comes after the last byte that is read
		_, _ = packed.Discard(zlibHeader)
		plain = flate.NewReader(packed)
	}
	// The file is written on another core meanwhile.
	ahead := readahead.NewReader(io.LimitReader(plain, int64(section.Size)))
	defer func() { _ = ahead.Close() }()
	if _, err := io.CopyN(struct{ io.Writer }{file}, ahead, int64(section.Size)); err != nil {
		return nil, err
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(section.Size), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("mapping %d MB: %w", section.Size>>20, err)
	}
	return data, unix.Madvise(data, unix.MADV_RANDOM)
}
