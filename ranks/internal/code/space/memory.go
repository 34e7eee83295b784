package space

import (
	"bytes"
	"encoding/binary"

	"mpistuck/ranks/internal/proc/task"
)

// pageSize is the unit of reading. No kernel's pages are smaller.
const pageSize = 4096

// Memory reads a process for one look at one thread, and keeps what it has read.
type Memory struct {
	thread task.ID
	start  uint64
	stack  []byte
	pages  map[uint64][]byte
}

// NewMemory returns memory that serves a copy of the stack from start on, and reads the rest live.
func NewMemory(thread task.ID, start uint64, stack []byte) *Memory {
	return &Memory{thread, start, stack, map[uint64][]byte{}}
}

// Read fills all of buf, or returns false.
func (m *Memory) Read(address uint64, buf []byte) bool {
	for len(buf) > 0 {
		n := copy(buf, m.from(address))
		if n == 0 {
			return false
		}
		buf, address = buf[n:], address+uint64(n)
	}
	return true
}

func (m *Memory) from(address uint64) []byte {
	if offset := address - m.start; offset < uint64(len(m.stack)) {
		return m.stack[offset:]
	}
	start := address &^ (pageSize - 1)
	page, known := m.pages[start]
	if !known {
		page = make([]byte, pageSize)
		if n, _ := m.thread.ReadMemory(start, page); n < pageSize {
			page = nil
		}
		m.pages[start] = page
	}
	if page == nil {
		return nil
	}
	return page[address-start:]
}

// Text reads a C string, up to a length.
func (m *Memory) Text(address uint64, most int) string {
	var text []byte
	for len(text) < most {
		piece := m.from(address + uint64(len(text)))
		piece, _, ended := bytes.Cut(piece[:min(len(piece), most-len(text))], []byte{0})
		if text = append(text, piece...); ended || len(piece) == 0 {
			break
		}
	}
	return string(text)
}

// Number reads an integer of up to 8 bytes. It is 0 if it cannot be read.
func (m *Memory) Number(address uint64, size int) uint64 {
	var word [8]byte
	if !m.Read(address, word[:size]) {
		return 0
	}
	return binary.LittleEndian.Uint64(word[:])
}
