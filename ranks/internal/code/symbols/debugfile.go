package symbols

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"
	"path"
	"strings"
)

const (
	systemDebugFolder = "/usr/lib/debug"
	maxNotesSize      = 64 << 10
)

// BuildID returns the id that the linker gave the file, or nil, and its address in the file.
func (o *Object) BuildID() (id []byte, address uint64) {
	for _, segment := range o.Progs {
		if segment.Type != elf.PT_NOTE {
			continue
		}
		notes, _ := io.ReadAll(io.LimitReader(segment.Open(), maxNotesSize))
		if id, offset := findBuildID(notes); id != nil {
			return id, segment.Vaddr + offset
		}
	}
	// In a debug file the segments may describe the original, while the sections are its own.
	if section := o.Section(".note.gnu.build-id"); section != nil {
		id, offset := findBuildID(contents(section, maxNotesSize))
		return id, section.Addr + offset
	}
	return nil, 0
}

func findBuildID(notes []byte) (id []byte, offset uint64) {
	const header, buildIDNote = 12, 3
	word := func(at uint64) uint64 { return uint64(binary.LittleEndian.Uint32(notes[at:])) }
	for at := uint64(0); at+header <= uint64(len(notes)); {
		start := at + header + (word(at)+3)&^3
		end := start + word(at+4)
		if end > uint64(len(notes)) {
			break
		}
		if word(at+8) == buildIDNote && string(notes[at+header:start]) == "GNU\x00" && end > start {
			return notes[start:end], start
		}
		at = (end + 3) &^ 3
	}
	return nil, 0
}

// FindDebug returns the separate debug file of an object, or nil. The object has that path for a
// process whose root folder we see at root.
func (o *Object) FindDebug(root, file string) *Object {
	if o.root, o.path = root, file; o.Section(".debug_info") != nil {
		return nil
	}
	id, _ := o.BuildID()
	candidates := byBuildID(root, id)
	link, checksum := o.debugLink()
	if folder := path.Dir(file); link != "" {
		for _, place := range []string{folder, folder + "/.debug", systemDebugFolder + folder} {
			if candidate := path.Join(place, link); candidate != file {
				candidates = append(candidates, root+candidate)
			}
		}
	}
	found := firstMatch(candidates, func(other *Object) bool { return other.matches(id, checksum) })
	if found == nil {
		found = download(id)
	}
	if found != nil && strings.HasPrefix(found.path, root) {
		found.root, found.path = root, found.path[len(root):]
	}
	return found
}

func byBuildID(root string, id []byte) []string {
	name := hex.EncodeToString(id)
	if name == "" {
		return nil
	}
	file := path.Join(systemDebugFolder, ".build-id", name[:2], name[2:]+".debug")
	return []string{root + file, file}
}

func firstMatch(files []string, matches func(*Object) bool) *Object {
	for _, file := range files {
		if found, err := Open(file); err == nil {
			if matches(found) {
				return found
			}
			found.Close()
		}
	}
	return nil
}

func (o *Object) debugLink() (name string, checksum uint32) {
	data := contents(o.Section(".gnu_debuglink"), maxNotesSize)
	before, after, _ := bytes.Cut(data, []byte{0})
	if len(after) < 4 || strings.Contains(string(before), "/") {
		return "", 0
	}
	return string(before), binary.LittleEndian.Uint32(after[len(after)-4:])
}

// matches keeps a debug file of another build from giving wrong lines.
func (o *Object) matches(id []byte, checksum uint32) bool {
	if id != nil {
		own, _ := o.BuildID()
		return bytes.Equal(own, id)
	}
	hash := crc32.NewIEEE()
	_, err := io.Copy(hash, o.disk)
	return err == nil && hash.Sum32() == checksum
}

// contents returns a section's bytes, or nil if it is missing, unreadable or over the limit.
func contents(section *elf.Section, limit uint64) (data []byte) {
	if section == nil || section.Size > limit {
		return nil
	}
	survive(func() { data, _ = section.Data() })
	return data
}
