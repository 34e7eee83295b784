package mpich

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"mpistuck/ranks/internal/code/space"
)

// The parts of a handle, which is also the first field of its object.
const (
	kindMask     = 0x3c000000
	commKind     = 0x04000000
	datatypeKind = 0x0c000000
	requestKind  = 0x2c000000
	builtin      = 1 << 30
	direct       = 2 << 30
	indexMask    = 0xfff
	worldHandle  = builtin | commKind
)

// Layouts remembers where each MPICH library keeps its objects. The zero value is ready, and safe for
// concurrent use.
type Layouts struct {
	known sync.Map // *symbols.File → *layout, which is nil for one that is not known
}

// layout has addresses in the library's file, which are the same for every rank.
type layout struct {
	comms, requests pool
	world           uint64
	comm            commLayout

	noEndpoint atomic.Bool
	mutex      sync.Mutex
	found      map[string]uint64 // the slots that searches have come upon since, by what they hold
}

// pool is an MPIR_Object_alloc_t, by the address of its pointer to the objects that are not on the heap.
type pool struct{ at, size uint64 }

// data yields the words of the library's variables that are not zero, with their addresses.
func (r *Rank) data() iter.Seq2[uint64, uint64] {
	return func(yield func(uint64, uint64) bool) {
		const largest = 64 << 20
		if r.image == nil {
			begin, end := r.library.Writable()
			r.imageAt, r.image = (begin+r.library.Bias)&^7, make([]byte, min(end-begin, largest))
			n, _ := r.view.Thread.ReadMemory(r.imageAt, r.image)
			r.image = r.image[:max(n, 0)]
		}
		for at := 0; at+8 <= len(r.image); at += 8 {
			if word := binary.LittleEndian.Uint64(r.image[at:]); word != 0 && !yield(r.imageAt+uint64(at), word) {
				return
			}
		}
	}
}

// slot returns the address of the variable that holds something, or 0. It searches until one rank has it.
func (r *Rank) slot(name string, holds func(at, word uint64) (slot uint64)) uint64 {
	r.layout.mutex.Lock()
	offset := r.layout.found[name]
	r.layout.mutex.Unlock()
	if offset != 0 {
		return offset + r.library.Bias
	}
	if holds == nil {
		return 0
	}
	for at, word := range r.data() {
		if slot := holds(at, word); slot != 0 {
			r.layout.mutex.Lock()
			defer r.layout.mutex.Unlock()
			r.layout.found[name] = slot - r.library.Bias
			return slot
		}
	}
	return 0
}

func (r *Rank) forget(name string) {
	r.layout.mutex.Lock()
	defer r.layout.mutex.Unlock()
	delete(r.layout.found, name)
}

var errNotStarted = errors.New("MPICH has not made its communicators, or keeps them in a form that is not known")

// findLayout needs no symbol, since MPICH exports none of its state.
func (r *Rank) findLayout() (*layout, error) {
	l, bias := &layout{found: map[string]uint64{}}, r.library.Bias
	const smallest, largest = 64, 8192
	var worlds []uint64
	for at, word := range r.data() {
		if uint32(word) == worldHandle {
			worlds = append(worlds, at)
		}
		if word-r.imageAt >= uint64(len(r.image)) {
			continue
		}
		for _, fields := range []uint64{at - 8, at - 12} { // the kind of its objects, and their size
			found := pool{at - bias, r.number(fields+4, 4)}
			switch kind := r.number(fields, 4) << 26; {
			case found.size < smallest || found.size > largest || found.size%8 != 0 || r.number(at+8, 4) == 0:
			case kind == commKind && l.comms.at == 0:
				l.comms = found
			case kind == requestKind && l.requests.at == 0:
				l.requests = found
			}
		}
	}
	for _, world := range worlds {
		object := make([]byte, l.comms.size)
		if r.number(world+l.comms.size, 4) != worldHandle+1 || l.requests.at == 0 || !r.memory.Read(world, object) {
			continue
		}
		if name := bytes.Index(object, []byte("MPI_COMM_WORLD\x00")); name > 0 && l.comm.calibrate(r, world, world+l.comms.size, uint64(name)) {
			l.world = world - bias
			return l, nil
		}
	}
	return nil, errNotStarted
}

// mostObjects bounds the work on one pool.
const mostObjects = 1 << 17

// objects returns those of a pool that are in use, by their handles, and their addresses in order.
func (r *Rank) objects(p pool, kind uint64) (byHandle map[uint32]uint64, all []uint64) {
	at, steps := p.at+r.library.Bias, 0
	byHandle = map[uint32]uint64{}
	block := func(first, most uint64) {
		for i := uint64(0); i < most && steps < mostObjects; i, steps = i+1, steps+1 {
			object := first + i*p.size
			handle := r.number(object, 4)
			if handle&kindMask != kind || handle&direct == 0 || handle&indexMask != i {
				return
			}
			if int32(r.number(object+4, 4)) > 0 {
				byHandle[uint32(handle)], all = object, append(all, object)
			}
		}
	}
	block(r.word(at), r.number(at+8, 4))
	for _, blocks := range []uint64{at - 32, at - 24} { // from version 4, and before it
		for i, count := uint64(0), r.number(blocks+8, 4); r.word(blocks) > indexMask<<4 && i < count && i < mostObjects>>4; i++ {
			block(r.word(r.word(blocks)+8*i), indexMask+1)
		}
	}
	if steps == mostObjects {
		r.Partial = "there are too many to read"
	}
	return byHandle, all
}

func (r *Rank) number(address uint64, size int) uint64 { return r.memory.Number(address, size) }
func (r *Rank) word(address uint64) uint64             { return r.memory.Number(address, 8) }
func (r *Rank) int(address uint64) int                 { return int(int32(r.memory.Number(address, 4))) }

func (ls *Layouts) of(r *Rank, library space.Library) (*layout, error) {
	known, has := ls.known.Load(library.File)
	if !has {
		found, err := r.findLayout()
		if err != nil && !r.started { // a later search may succeed
			return nil, err
		}
		known, _ = ls.known.LoadOrStore(library.File, found)
	}
	if known.(*layout) == nil {
		return nil, errNotStarted
	}
	return known.(*layout), nil
}
