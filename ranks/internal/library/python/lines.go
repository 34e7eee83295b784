package python

// lineAt returns how far from a function's first line the instruction at a byte offset is. It is false
// for an instruction that belongs to no line.
func lineAt(minor int, table []byte, offset int) (line int, known bool) {
	if minor >= 11 {
		return locationAt(table, offset)
	}
	const noLine = -128
	for end := 0; len(table) >= 2; table = table[2:] {
		end += int(table[0])
		if minor == 9 && end > offset { // there a step of the line follows the step of the offset
			break
		}
		step := int(int8(table[1]))
		if known = minor == 9 || step != noLine; known {
			line += step
		}
		if minor == 10 && end > offset {
			return line, known
		}
	}
	return line, minor == 9
}

// locationAt reads the table of 3.11 and later. An entry's first byte alone has the top bit set, and
// gives its form and how many instructions it covers.
func locationAt(table []byte, offset int) (line int, known bool) {
	const firstOneLine, noColumns, long, noLocation = 10, 13, 14, 15
	end := 0
	for i, b := range table {
		if b&0x80 == 0 {
			continue
		}
		form := int(b >> 3 & 15)
		if form == noColumns || form == long {
			line += signedAt(table[i+1:])
		} else if form >= firstOneLine && form < noColumns {
			line += form - firstOneLine
		}
		if end += 2 * int(b&7+1); end > offset {
			return line, form != noLocation
		}
	}
	return line, false
}

// signedAt reads a number in pieces of six bits, whose lowest bit is its sign.
func signedAt(data []byte) int {
	value := 0
	for i, b := range data[:min(len(data), 6)] {
		if value |= int(b&63) << (6 * i); b&64 == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}
