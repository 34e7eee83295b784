package space

import (
	"bytes"
	"strconv"
	"strings"
)

// fileKey identifies a mapped file, in whichever process.
type fileKey struct {
	device string
	inode  uint64
	path   string
}

// mapping is an executable mapping.
type mapping struct {
	fileKey
	start, end, offset uint64
	header             uint64 // where the start of the file is mapped, or 0
}

const vdso = "[vdso]"

// parseMaps returns the executable mappings. A rank has several hundred others, which are skipped
// without being decoded.
func parseMaps(text []byte) []mapping {
	var mappings []mapping
	var headerLine []byte
	for line := range bytes.Lines(text) {
		_, rest, _ := bytes.Cut(line, []byte(" "))
		if len(rest) < 5 {
			continue
		}
		if bytes.HasPrefix(rest[4:], []byte(" 00000000 ")) {
			headerLine = line
		}
		if rest[2] != 'x' {
			continue
		}
		m, ok := parseMapping(string(line))
		if !ok || len(mappings) > 0 && m.start < mappings[len(mappings)-1].end {
			continue // the list changed between two reads of it
		}
		if header, ok := parseMapping(string(headerLine)); ok && header.fileKey == m.fileKey {
			m.header = header.start
		}
		mappings = append(mappings, m)
	}
	return mappings
}

func parseMapping(line string) (m mapping, ok bool) {
	fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
	if len(fields) < 5 {
		return m, false
	}
	ok = true
	number := func(text string, base int) uint64 {
		n, err := strconv.ParseUint(text, base, 64)
		ok = ok && err == nil
		return n
	}
	start, end, _ := strings.Cut(fields[0], "-")
	m.start, m.end, m.offset = number(start, 16), number(end, 16), number(fields[2], 16)
	m.device, m.inode = fields[3], number(fields[4], 10)
	if len(fields) == 6 {
		m.path = strings.TrimSuffix(strings.TrimLeft(fields[5], " "), " (deleted)")
	}
	return m, ok && m.start < m.end
}
