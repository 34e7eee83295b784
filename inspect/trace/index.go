package trace

import (
	"bytes"
	"io"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"mpistuck/internal/delta"
)

// header is the payload of the first frame.
type header struct {
	Fields []string `cbor:"fields"`
}

// index lists the group of frames that ends where it begins: a key frame and the deltas after it.
// It holds sizes and no offsets, so that a file's oldest groups can be cut off without changing it.
type index struct {
	Before    uint32    `cbor:"before"` // the size of the index frame that precedes the group
	Snapshots []listing `cbor:"snapshots"`
	Last      bool      `cbor:"last,omitempty"` // the recording was closed
}

type listing struct {
	_          struct{} `cbor:",toarray"`
	Elapsed    int64    // since the snapshot before; for the first, since 1970
	Operations uint32   // the size of its operations frame, which comes first, or 0
	State      uint32   // the size of its key or delta frame
}

// entry is where a snapshot is in the file.
type entry struct {
	time       int64
	offset     int64
	operations uint32
	depth      uint16 // the number of snapshots since the key frame
}

// contents is what a file holds, as far as it is sound.
type contents struct {
	entries []entry
	closed  bool
	end     int64 // of the last good frame
	damage  error // what is wrong at that place
}

// readContents follows the chain of indexes back from the last one, and reads the file from the
// last indexed group on. If the chain is broken, it reads the file from the start.
func readContents(file *io.SectionReader, start int64) contents {
	c := contents{end: start}
	if entries := followIndexes(file, start, findLastIndex(file, start)); entries != nil {
		last := len(entries) - 1
		key := last - int(entries[last].depth)
		c = contents{entries: entries[:key], end: entries[key].offset}
	}
	c.scan(file)
	for i := 1; i < len(c.entries); i++ {
		c.entries[i].time = max(c.entries[i].time, c.entries[i-1].time) // the recorder's clock may have been set back
	}
	return c
}

// findLastIndex returns the offset of the last index frame, or -1.
func findLastIndex(file *io.SectionReader, start int64) int64 {
	const mostMisses = 64 // a payload can hold the marker by chance, but not often
	pattern, misses := append([]byte(marker), indexFrame), 0
	for end, size := file.Size(), int64(2<<10); end > start; end, size = end-size, min(2*size, 1<<20) {
		from := max(start, end-size)
		chunk := make([]byte, min(end+int64(len(pattern))-1, file.Size())-from)
		if readFully(file, chunk, from) != nil {
			return -1
		}
		for at := bytes.LastIndex(chunk, pattern); at >= 0; at = bytes.LastIndex(chunk[:at], pattern) {
			if _, sound := readIndex(file, from+int64(at)); sound {
				return from + int64(at)
			}
			if misses++; misses > mostMisses {
				return -1
			}
		}
	}
	return -1
}

func readIndex(file *io.SectionReader, offset int64) (list index, sound bool) {
	f, err := readFrame(file, offset)
	sound = err == nil && f.kind == indexFrame && cbor.Unmarshal(f.payload, &list) == nil
	return list, sound && len(list.Snapshots) > 0 && len(list.Snapshots) <= longestGroup
}

// followIndexes returns nil unless the chain leads back to the start.
func followIndexes(file *io.SectionReader, start, offset int64) (entries []entry) {
	for offset >= start && len(entries) <= mostSnapshots {
		list, sound := readIndex(file, offset)
		if !sound {
			break
		}
		group := list.entries(offset)
		begins := group[0].offset
		slices.Reverse(group)
		if entries = append(entries, group...); begins == start {
			slices.Reverse(entries)
			return entries
		}
		if list.Before == 0 {
			break
		}
		offset = begins - int64(list.Before)
	}
	return nil
}

// entries places a group that ends at an offset.
func (list index) entries(end int64) []entry {
	for _, l := range list.Snapshots {
		end -= int64(l.Operations) + int64(l.State)
	}
	group := make([]entry, len(list.Snapshots))
	time := int64(0)
	for i, l := range list.Snapshots {
		time += l.Elapsed
		group[i] = entry{time, end, l.Operations, uint16(i)}
		end += int64(l.Operations) + int64(l.State)
	}
	return group
}

// scan adds the snapshots that no index lists.
func (c *contents) scan(file *io.SectionReader) {
	operations := int64(0)
	for c.end < file.Size() && c.damage == nil {
		var f frame
		if f, c.damage = readFrame(file, c.end); c.damage != nil {
			return
		}
		next := entry{time: f.time, offset: c.end - operations, operations: uint32(operations)}
		if n := len(c.entries); f.kind == deltaFrame && n > 0 {
			next.depth = c.entries[n-1].depth + 1
		}
		c.end, c.closed, operations = c.end+f.size(), false, 0
		switch {
		case f.kind == operationsFrame:
			operations = f.size()
		case f.kind == indexFrame:
			var list index
			c.closed = cbor.Unmarshal(f.payload, &list) == nil && list.Last
		case len(c.entries) >= mostSnapshots:
			c.damage = delta.TooLarge("%d snapshots", mostSnapshots+1, mostSnapshots)
		case f.kind == keyFrame || next.depth > 0 && next.depth < longestGroup:
			c.entries = append(c.entries, next)
		default:
			c.damage = delta.ErrMalformed
		}
	}
}
