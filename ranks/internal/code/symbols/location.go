package symbols

import (
	"bytes"
	"debug/dwarf"
	"encoding/binary"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"
	"github.com/go-delve/delve/pkg/dwarf/loclist"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// Activation is a frame of a process, against which locations are worked out.
type Activation struct {
	Address  uint64 // in the file
	Bias     uint64
	CFA      uint64
	Register func(number uint64) (value uint64, known bool)
	Read     func(address uint64, buf []byte) bool
}

// scope is an Activation in the function that holds it.
type scope struct {
	Activation
	source    *sourceInfo
	unit      *unit
	frameBase uint64
}

// inFunction calls read with the bodies that hold an address, the function's own first.
func (f *File) inFunction(at Activation, read func(*scope, []body)) {
	// A rank's memory may never answer, and all ranks share the file.
	readMemory := at.Read
	at.Read = func(address uint64, buf []byte) bool {
		f.mutex.Unlock()
		defer f.mutex.Lock()
		return readMemory(address, buf)
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.load()
	survive(func() {
		s := &scope{Activation: at, source: f.source, unit: f.source.unitAt(at.Address)}
		if s.unit == nil {
			return
		}
		s.source = s.unit.source
		var bodies []body
		for _, b := range s.unit.bodies {
			if slices.ContainsFunc(b.spans, func(s span) bool { return s.holds(at.Address) }) {
				if b.entry.Tag == dwarf.TagSubprogram {
					bodies = nil
				}
				bodies = append(bodies, b)
			}
		}
		if len(bodies) > 0 {
			s.frameBase, _, _ = s.execute(s.expression(bodies[0].entry, dwarf.AttrFrameBase))
			read(s, bodies)
		}
	})
}

// expression returns the location that an attribute gives for this place in the code, or nil.
func (s *scope) expression(entry *dwarf.Entry, attribute dwarf.Attr) []byte {
	field := entry.AttrField(attribute)
	if field == nil {
		return nil
	}
	var offset uint64
	switch value := field.Val.(type) {
	case []byte:
		return value
	case int64:
		offset = uint64(value)
	case uint64: // an index in the unit's table of offsets
		base, _ := s.unit.root.Val(dwarf.AttrLoclistsBase).(int64)
		offset = uint64(base) + uint64(binary.LittleEndian.Uint32(s.source.lazy("loclists")[uint64(base)+4*value:]))
	}
	var lists loclist.Reader = loclist.NewDwarf2Reader(s.source.lazy("loc"), 8)
	if s.source.version(s.unit) >= 5 {
		lists = loclist.NewDwarf5Reader(s.source.lazy("loclists"))
	}
	if lists.Empty() {
		return nil
	}
	low, _ := s.unit.root.Val(dwarf.AttrLowpc).(uint64)
	if found, _ := lists.Find(int(offset), 0, low, s.Address, s.addresses()); found != nil {
		return found.Instr
	}
	return nil
}

func (s *scope) addresses() *godwarf.DebugAddr {
	base, has := s.unit.root.Val(dwarf.AttrAddrBase).(int64)
	if !has {
		return nil
	}
	return godwarf.ParseAddr(s.source.lazy("addr")).GetSubsection(uint64(base))
}

// execute fails where an expression needs a register that is lost, which Delve would take for 0.
func (s *scope) execute(expression []byte) (result uint64, pieces []op.Piece, ok bool) {
	const registers = 32
	if len(expression) == 0 {
		return 0, nil, false
	}
	// The same expression under two guesses at the lost registers shows whether it used one.
	var results [2]int64
	var all [2][]op.Piece
	for guess := range uint64(len(results)) {
		regs := op.NewDwarfRegisters(s.Bias, make([]*op.DwarfRegister, registers), binary.LittleEndian, 0, 0, 0, 0)
		regs.CFA, regs.FrameBase = int64(s.CFA), int64(s.frameBase)
		for number := range uint64(registers) {
			value, known := s.Register(number)
			if !known {
				value = guess * (0x3b9aca07 + number*0x10001)
			}
			regs.AddReg(number, &op.DwarfRegister{Uint64Val: value})
		}
		err := op.ErrMemoryReadUnavailable
		survive(func() { results[guess], all[guess], err = op.ExecuteStackProgram(*regs, expression, 8, s.readMemory) })
		if err != nil {
			return 0, nil, false
		}
	}
	same := slices.EqualFunc(all[0], all[1], func(a, b op.Piece) bool { return a.Val == b.Val && bytes.Equal(a.Bytes, b.Bytes) })
	return uint64(results[0]), all[0], same && results[0] == results[1]
}

func (s *scope) readMemory(buf []byte, address uint64) (int, error) {
	if !s.Read(address, buf) {
		return 0, op.ErrMemoryReadUnavailable
	}
	return len(buf), nil
}

// load returns the bytes at a location, or nil.
func (s *scope) load(expression []byte, size int) []byte {
	address, pieces, ok := s.execute(expression)
	if !ok {
		return nil
	}
	if pieces == nil {
		pieces = []op.Piece{{Kind: op.AddrPiece, Val: address}}
	}
	var value []byte
	for _, piece := range pieces {
		part := s.piece(piece, size-len(value))
		if part == nil {
			return nil
		}
		value = append(value, part...)
	}
	if len(value) != size {
		return nil
	}
	return value
}

func (s *scope) piece(piece op.Piece, most int) []byte {
	size, known := most, true
	if piece.Size > 0 {
		size = min(piece.Size, most)
	}
	switch piece.Kind {
	case op.AddrPiece:
		if data := make([]byte, size); s.Read(piece.Val, data) {
			return data
		}
		return nil
	case op.RegPiece:
		piece.Val, known = s.Register(piece.Val)
	case op.ImmPiece:
		if piece.Bytes != nil {
			return piece.Bytes[:min(size, len(piece.Bytes))]
		}
		known = piece.Size == 0 // Delve gives a part that was optimised away as a 0
	}
	if !known || size > 8 {
		return nil
	}
	return binary.LittleEndian.AppendUint64(nil, piece.Val)[:size]
}

// GNU's forerunners of DWARF 5's call sites.
const (
	tagGNUCallSite       dwarf.Tag  = 0x4109
	attrGNUCallSiteValue dwarf.Attr = 0x2111
)

// CallArguments returns the values that were in registers when a frame made its call, by register,
// as far as the compiler described them. It does so only in optimised code. at.Address is the last
// byte of the call.
func (f *File) CallArguments(at Activation) map[uint64]uint64 {
	values := map[uint64]uint64{}
	f.inFunction(at, func(s *scope, bodies []body) {
		for _, parameter := range s.unit.callParameters(bodies[0].entry, at.Address+1) {
			register, _ := parameter.Val(dwarf.AttrLocation).([]byte)
			expression, isNew := parameter.Val(dwarf.AttrCallValue).([]byte)
			if !isNew {
				expression, _ = parameter.Val(attrGNUCallSiteValue).([]byte)
			}
			if value, _, ok := s.execute(expression); ok && len(register) == 1 && register[0] >= byte(op.DW_OP_reg0) && register[0] <= byte(op.DW_OP_reg31) {
				values[uint64(register[0]-byte(op.DW_OP_reg0))] = value
			}
		}
	})
	return values
}

func (u *unit) callParameters(function *dwarf.Entry, returnAddress uint64) []*dwarf.Entry {
	if parameters, known := u.calls[returnAddress]; known {
		return parameters
	}
	var parameters []*dwarf.Entry
	u.visit(function, func(entry *dwarf.Entry) bool {
		switch entry.Tag {
		case dwarf.TagCallSite:
			return entry.Val(dwarf.AttrCallReturnPC) == returnAddress
		case tagGNUCallSite:
			return entry.Val(dwarf.AttrLowpc) == returnAddress
		case dwarf.TagCallSiteParameter, tagGNUCallSite + 1:
			parameters = append(parameters, entry)
		}
		return true
	})
	if u.calls == nil {
		u.calls = map[uint64][]*dwarf.Entry{}
	}
	u.calls[returnAddress] = parameters
	return parameters
}

// visit calls enter for each child of an entry, and for the children of those that it accepts.
func (u *unit) visit(parent *dwarf.Entry, enter func(*dwarf.Entry) bool) {
	reader := u.data.Reader()
	reader.Seek(parent.Offset)
	if self, _ := reader.Next(); self == nil || !self.Children {
		return
	}
	for depth := 1; depth > 0; {
		entry, err := reader.Next()
		switch {
		case entry == nil || err != nil:
			return
		case entry.Tag == 0:
			depth--
		case !enter(entry):
			reader.SkipChildren()
		case entry.Children:
			depth++
		}
	}
}
