package symbols

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ulikunitz/xz"
)

// This file finds the parts of a file's debug information that build systems put elsewhere.

// withMiniDebugInfo adds the functions of .gnu_debugdata, which has those that the dynamic symbols lack.
func (t symbolTable) withMiniDebugInfo(object *Object) symbolTable {
	packed, err := xz.NewReader(bytes.NewReader(contents(object.Section(".gnu_debugdata"), maxTableSize)))
	if err != nil || object.SectionByType(elf.SHT_SYMTAB) != nil {
		return t
	}
	const largest = 64 << 20
	image, _ := io.ReadAll(io.LimitReader(packed, largest))
	mini, err := FromImage(image)
	if err != nil {
		return t
	}
	more := readSymbols(mini, nil)
	for rest := more.entries; len(rest) >= elf.Sym64Size; rest = rest[elf.Sym64Size:] {
		binary.LittleEndian.PutUint32(rest, binary.LittleEndian.Uint32(rest)+uint32(len(t.names)))
	}
	return symbolTable{slices.Concat(t.entries, more.entries), slices.Concat(t.names, more.names)}
}

// shared returns the file into which dwz has moved what several have in common, or nil.
func (s *sourceInfo) shared() *sourceInfo {
	if s.sharedSought {
		return s.common
	}
	s.sharedSought = true
	link, id, _ := bytes.Cut(contents(s.object.Section(".gnu_debugaltlink"), maxNotesSize), []byte{0})
	if len(id) == 0 {
		return nil
	}
	file := string(link)
	if !path.IsAbs(file) {
		file = path.Join(path.Dir(s.object.path), file)
	}
	object := firstMatch(append(byBuildID(s.object.root, id), s.object.root+file), func(o *Object) bool { return o.matches(id, 0) })
	if object == nil {
		object = download(id)
	}
	if object != nil {
		s.common = s.companion(object)
		s.common.parse("", nil)
	}
	return s.common
}

func (s *sourceInfo) companion(object *Object) *sourceInfo {
	s.companions = append(s.companions, &sourceInfo{object: object, sections: map[string][]byte{}, sharedSought: true})
	return s.companions[len(s.companions)-1]
}

// text returns a string attribute of one of the file's entries.
func (s *sourceInfo) text(entry *dwarf.Entry, attribute dwarf.Attr) string {
	if field := entry.AttrField(attribute); field != nil && field.Class == dwarf.ClassStringAlt && s.shared() != nil {
		all := s.common.lazy("str")
		offset, _ := field.Val.(int64)
		text, _, _ := bytes.Cut(all[min(uint64(offset), uint64(len(all))):], []byte{0})
		return string(text)
	}
	text, _ := entry.Val(attribute).(string)
	return text
}

// refer returns the file and the place that the first of some attributes refers to, or nil.
func (s *sourceInfo) refer(entry *dwarf.Entry, attributes ...dwarf.Attr) (*sourceInfo, dwarf.Offset) {
	for _, attribute := range attributes {
		switch offset := entry.Val(attribute).(type) {
		case dwarf.Offset:
			return s, offset
		case int64:
			if s.shared() != nil && s.common.data != nil {
				return s.common, dwarf.Offset(offset)
			}
		}
	}
	return nil, 0
}

// follow is refer, with the entry that is there.
func (s *sourceInfo) follow(entry *dwarf.Entry, attributes ...dwarf.Attr) (*sourceInfo, *dwarf.Entry) {
	in, offset := s.refer(entry, attributes...)
	if in == nil {
		return nil, nil
	}
	reader := in.data.Reader()
	reader.Seek(offset)
	entry, _ = reader.Next()
	return in, entry
}

// split returns the .dwo file with the functions of a skeleton unit, and their unit in it, or nil.
func (s *sourceInfo) split(skeleton *dwarf.Entry) (*sourceInfo, *dwarf.Entry) {
	const toID, listsHeader, offsetsHeader = 12, 12, 8
	file := s.text(skeleton, dwarf.AttrDwoName)
	base, _ := skeleton.Val(dwarf.AttrAddrBase).(int64)
	if file == "" || skeleton.Tag != dwarf.TagSkeletonUnit {
		return nil, nil
	}
	candidates := []string{file, path.Join(s.text(skeleton, dwarf.AttrCompDir), file), path.Join(path.Dir(s.object.path), path.Base(file))}
	for _, candidate := range candidates {
		object, err := Open(s.object.root + candidate)
		if err != nil {
			continue
		}
		dwo := s.companion(object)
		after := func(section []byte, skip int64) []byte { return section[min(uint64(skip), uint64(len(section))):] }
		// The two units have the same id at the end of their headers, unless the source was compiled again.
		if !bytes.HasPrefix(after(dwo.lazy("info.dwo"), toID), after(s.lazy("info"), int64(skeleton.Offset)-8)[:8]) {
			continue
		}
		dwo.parse(".dwo", map[string][]byte{
			"addr": after(s.lazy("addr"), base), "rnglists": after(dwo.lazy("rnglists.dwo"), listsHeader), "str_offsets": after(dwo.lazy("str_offsets.dwo"), offsetsHeader),
		})
		if dwo.data != nil {
			root, _ := dwo.data.Reader().Next()
			return dwo, root
		}
	}
	return nil, nil
}

// downloadPatience is how long after the first download all may be waited for. One that takes longer
// goes on, and is in the cache for the next look.
const downloadPatience = 1500 * time.Millisecond

var (
	downloads     sync.Map // build id → func() string
	downloadsOver = sync.OnceValue(func() time.Time { return time.Now().Add(downloadPatience) })
)

// download asks the servers that the user has named, through elfutils' client and its cache.
func download(id []byte) *Object {
	if len(id) == 0 || strings.TrimSpace(os.Getenv("DEBUGINFOD_URLS")) == "" {
		return nil
	}
	name := hex.EncodeToString(id)
	once, _ := downloads.LoadOrStore(name, sync.OnceValue(func() string {
		file, _ := exec.Command("debuginfod-find", "debuginfo", name).Output()
		return strings.TrimSpace(string(file))
	}))
	found := make(chan string, 1)
	go func() { found <- once.(func() string)() }()
	select {
	case file := <-found:
		return firstMatch([]string{file}, func(o *Object) bool { return o.matches(id, 0) })
	case <-time.After(max(time.Until(downloadsOver()), time.Millisecond)):
		return nil
	}
}
