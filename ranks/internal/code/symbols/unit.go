package symbols

import (
	"cmp"
	"debug/dwarf"
	"path"
	"slices"
	"sort"

	"mpistuck/inspect"
)

// unit is one compilation unit.
type unit struct {
	source  *sourceInfo // that has its functions
	data    *dwarf.Data
	root    *dwarf.Entry
	decoded bool
	version uint8

	fortran bool
	files   []string
	rows    []lineRow                 // sorted, and disjoint
	bodies  []body                    // an inlined call comes after what it is inlined into
	scopes  map[dwarf.Offset]string   // the namespace, class or module of a function
	calls   map[uint64][]*dwarf.Entry // by return address, the parameters of the calls that were asked for
}

type lineRow struct {
	span
	file      string
	line      int
	statement bool
}

// body is the code of a function, or of one inlined call.
type body struct {
	entry *dwarf.Entry
	spans []span
}

func (u *unit) decode() {
	if u.decoded {
		return
	}
	u.decoded = true
	u.readLines()
	if split, root := u.source.split(u.root); root != nil {
		u.source, u.data, u.root = split, split.data, root
	}
	language, _ := u.root.Val(dwarf.AttrLanguage).(int64)
	u.fortran = slices.Contains([]int64{0x07, 0x08, 0x0e, 0x22, 0x23, 0x2d}, language) // 77 to 2018
	u.readBodies()
}

func (u *unit) readLines() {
	reader, err := u.data.LineReader(u.root)
	if reader == nil || err != nil {
		return
	}
	folder := u.source.text(u.root, dwarf.AttrCompDir)
	paths := map[*dwarf.LineFile]string{nil: ""}
	fullPath := func(file *dwarf.LineFile) string {
		if _, known := paths[file]; !known {
			paths[file] = path.Clean(file.Name)
			if !path.IsAbs(file.Name) && path.IsAbs(folder) {
				paths[file] = path.Join(folder, file.Name)
			}
		}
		return paths[file]
	}
	previous, discarded, statement := dwarf.LineEntry{EndSequence: true}, false, false
	for entry := (dwarf.LineEntry{}); reader.Next(&entry) == nil; previous = entry {
		if previous.EndSequence {
			discarded, statement = entry.Address <= 1, false
			continue
		}
		// Of several rows at one address the last gives the line, but any may start a statement.
		statement = statement || previous.IsStmt
		if entry.Address > previous.Address && !discarded {
			u.rows = append(u.rows, lineRow{span{previous.Address, entry.Address}, fullPath(previous.File), previous.Line, statement})
			statement = false
		}
	}
	slices.SortFunc(u.rows, func(a, b lineRow) int { return cmp.Compare(a.span[0], b.span[0]) })
	for _, file := range reader.Files() {
		u.files = append(u.files, fullPath(file))
	}
}

func (u *unit) readBodies() {
	u.scopes = map[dwarf.Offset]string{}
	reader := u.data.Reader()
	reader.Seek(u.root.Offset)
	if root, _ := reader.Next(); root == nil || !root.Children {
		return
	}
	for scopes := []string{""}; len(scopes) > 0; {
		entry, err := reader.Next()
		if entry == nil || err != nil {
			return
		}
		scope := scopes[len(scopes)-1]
		switch entry.Tag {
		case 0:
			scopes = scopes[:len(scopes)-1]
		case dwarf.TagNamespace, dwarf.TagModule, dwarf.TagClassType, dwarf.TagStructType, dwarf.TagUnionType:
			if name := u.source.text(entry, dwarf.AttrName); name != "" {
				scope += name + "::"
			} else if entry.Tag == dwarf.TagNamespace {
				scope += "(anonymous namespace)::"
			}
		case dwarf.TagSubprogram, dwarf.TagInlinedSubroutine:
			if scope != "" {
				u.scopes[entry.Offset] = scope
			}
			if spans := codeSpans(u.data, entry); spans != nil {
				u.bodies = append(u.bodies, body{entry, spans})
			}
		default:
		}
		if entry.Children {
			scopes = append(scopes, scope)
		}
	}
}

// rowAt returns the index of the row that holds an address, or -1.
func (u *unit) rowAt(address uint64) int {
	i := sort.Search(len(u.rows), func(i int) bool { return u.rows[i].span[0] > address }) - 1
	if i < 0 || !u.rows[i].holds(address) {
		return -1
	}
	return i
}

func (u *unit) stretch(address uint64) Line {
	if u == nil || u.rowAt(address) < 0 {
		return Line{}
	}
	first := u.rowAt(address)
	here, last := u.rows[first], first
	joined := func(i int) bool {
		a, b := u.rows[i], u.rows[i+1]
		return a.span[1] == b.span[0] && a.line == b.line && a.file == b.file
	}
	for first > 0 && joined(first-1) {
		first--
	}
	for last+1 < len(u.rows) && joined(last) {
		last++
	}
	return Line{u.rows[first].span[0], u.rows[last].span[1], here.statement && here.span[0] == address}
}

// frames returns at least one frame.
func (u *unit) frames(address uint64) []inspect.Frame {
	var frames []inspect.Frame
	var next inspect.Frame
	if i := u.rowAt(address); i >= 0 {
		next.File, next.Line = u.rows[i].file, u.rows[i].line
	}
	for _, b := range slices.Backward(u.bodies) {
		if !slices.ContainsFunc(b.spans, func(s span) bool { return s.holds(address) }) {
			continue
		}
		next.Function = u.name(b.entry)
		if b.entry.Tag == dwarf.TagSubprogram {
			break
		}
		if next.Inlined = true; next.Function != "" {
			frames = append(frames, next)
		}
		line, _ := b.entry.Val(dwarf.AttrCallLine).(int64)
		next = inspect.Frame{Line: int(line)}
		if file, ok := b.entry.Val(dwarf.AttrCallFile).(int64); ok && uint64(file) < uint64(len(u.files)) {
			next.File = u.files[file]
		}
	}
	return append(frames, next)
}

// name follows a function's references to the entry that names it.
func (u *unit) name(entry *dwarf.Entry) string {
	const maxReferences = 8
	plain, in := "", u.source
	for i := 0; i < maxReferences && entry != nil; i++ {
		if name := in.text(entry, dwarf.AttrName); name != "" && in == u.source {
			plain = u.scopes[entry.Offset] + name
		} else if name != "" {
			plain = name
		}
		if symbol := in.text(entry, dwarf.AttrLinkageName); symbol != "" && !isFortranMain(symbol) && !spellsOut(symbol, plain) {
			return readable(symbol, u.fortran)
		}
		in, entry = in.follow(entry, dwarf.AttrAbstractOrigin, dwarf.AttrSpecification)
	}
	return plain
}
