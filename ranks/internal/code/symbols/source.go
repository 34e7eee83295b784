package symbols

import (
	"debug/dwarf"
	"debug/elf"
	"os"
	"slices"
	"strings"
	"sync"

	delve "github.com/go-delve/delve/pkg/dwarf"
	"github.com/go-delve/delve/pkg/dwarf/godwarf"
	"golang.org/x/sys/unix"
)

const (
	// cheapToInflate is about 2 ms of work. The C library's debug file is forty times that.
	cheapToInflate = 256 << 10
	maxInflated    = 64 << 30
)

// worthReading leaves out the lines of a system library if they would have to be inflated at length.
// That would take longer than a whole dump, for source that the user does not have at hand.
func worthReading(path string, object *Object) bool {
	info := object.Section(".debug_info")
	if info == nil || info.Type == elf.SHT_NOBITS {
		return false
	}
	system := strings.HasPrefix(path, "/usr/lib") || strings.HasPrefix(path, "/lib")
	return !system || info.Flags&elf.SHF_COMPRESSED == 0 || info.Size <= cheapToInflate
}

// sourceInfo is the DWARF of a file. Only the compilation units that hold a wanted address are decoded.
type sourceInfo struct {
	data  *dwarf.Data
	spans []unitSpan

	mutex   sync.Mutex // sections are inflated side by side
	mapped  [][]byte
	failure error // why a section could not be had

	// These serve variables, and are filled on first use.
	object   *Object
	sections map[string][]byte
	types    map[dwarf.Offset]godwarf.Type

	companions   []*sourceInfo
	common       *sourceInfo
	sharedSought bool
}

type unitSpan struct {
	span
	unit *unit
}

// span is a range of addresses, without its end.
type span [2]uint64

func (s span) holds(address uint64) bool { return s[0] <= address && address < s[1] }

func openSource(object *Object) (*sourceInfo, error) {
	s := &sourceInfo{object: object, sections: map[string][]byte{}}
	var loaders sync.WaitGroup
	for _, name := range []string{"info", "abbrev", "line", "str", "rnglists"} {
		loaders.Go(func() {
			data := s.section(object, ".debug_"+name)
			s.mutex.Lock()
			defer s.mutex.Unlock()
			s.sections[name] = data
		})
	}
	loaders.Wait()
	survive(func() {
		s.parse("", nil)
		s.indexUnits()
	})
	if len(s.spans) == 0 || s.failure != nil {
		s.close()
		return nil, s.failure
	}
	return s, nil
}

// parse takes the sections with a suffix, but for those that are given.
func (s *sourceInfo) parse(suffix string, given map[string][]byte) {
	section := func(name string) []byte {
		if data, is := given[name]; is {
			return data
		}
		return s.lazy(name + suffix)
	}
	if s.data, _ = dwarf.New(section("abbrev"), nil, nil, section("info"), section("line"), nil, section("ranges"), section("str")); s.data != nil {
		for _, name := range []string{"addr", "line_str", "str_offsets", "rnglists"} {
			_ = s.data.AddSection(".debug_"+name, section(name))
		}
	}
}

// lazy returns a section by its name without ".debug_".
func (s *sourceInfo) lazy(name string) []byte {
	if _, read := s.sections[name]; !read {
		s.sections[name] = s.section(s.object, ".debug_"+name)
	}
	return s.sections[name]
}

// version returns the DWARF version of a unit, which the standard library keeps to itself.
func (s *sourceInfo) version(u *unit) uint8 {
	if u.version == 0 {
		u.version = delve.ReadUnitVersions(s.lazy("info"))[u.root.Offset]
	}
	return u.version
}

// section maps a section where it can, so that the units that nobody asks for are never read.
func (s *sourceInfo) section(object *Object, name string) []byte {
	section := object.Section(name)
	if section == nil {
		return nil
	}
	if object.disk != nil && section.Flags&elf.SHF_COMPRESSED == 0 {
		lead := section.Offset % uint64(os.Getpagesize())
		data, err := unix.Mmap(int(object.disk.Fd()), int64(section.Offset-lead), int(section.Size+lead), unix.PROT_READ, unix.MAP_PRIVATE)
		if err == nil {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			s.mapped = append(s.mapped, data)
			return data[lead:]
		}
	}
	if object.disk == nil || section.Size < largeSection || section.Size > maxInflated {
		return contents(section, largeSection)
	}
	data, err := inflate(object, section)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.mapped = append(s.mapped, data); err != nil {
		s.failure = err
	}
	return data
}

func (s *sourceInfo) close() {
	if s == nil {
		return
	}
	for _, data := range s.mapped {
		_ = unix.Munmap(data)
	}
	for _, companion := range s.companions {
		companion.close()
		companion.object.Close()
	}
}

func (s *sourceInfo) indexUnits() {
	for reader := s.data.Reader(); ; reader.SkipChildren() {
		entry, err := reader.Next()
		if entry == nil || err != nil {
			return
		}
		u := &unit{source: s, data: s.data, root: entry}
		for _, r := range codeSpans(s.data, entry) {
			s.spans = append(s.spans, unitSpan{r, u})
		}
	}
}

// codeSpans leaves out the code that the linker discarded, which it moves to address 0 or 1.
func codeSpans(data *dwarf.Data, entry *dwarf.Entry) []span {
	ranges, _ := data.Ranges(entry)
	var spans []span
	for _, r := range ranges {
		if r[0] > 1 && r[0] < r[1] {
			spans = append(spans, r)
		}
	}
	return spans
}

// unitAt returns the decoded unit that holds an address, or nil.
func (s *sourceInfo) unitAt(address uint64) *unit {
	if s == nil {
		return nil
	}
	i := slices.IndexFunc(s.spans, func(u unitSpan) bool { return u.holds(address) })
	if i < 0 {
		return nil
	}
	s.spans[i].unit.decode()
	return s.spans[i].unit
}
