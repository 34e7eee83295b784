package tables

import (
	"encoding/binary"
	"testing"
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

// scribbled is a segment with a sound header, whose verbs section repeats one pattern.
type scribbled struct{ pattern []byte }

// From the core's layout: its magic and version, where its list of sections begins, and their spacing.
const (
	coreMagic, coreVersion = 1262703699, 1
	coreSections           = 20
	sectionSpan            = 1 << 24
)

func (s scribbled) ReadAt(into []byte, offset int64) (int, error) {
	clear(into)
	if offset < sectionSpan {
		entry := coreSections + 8*int(probe.Verbs)
		for at, word := range map[int]uint32{0: coreMagic, 4: coreVersion, entry: verbsVersion, entry + 4: uint32(unsafe.Sizeof(*layout))} {
			binary.NativeEndian.PutUint32(into[at:], word)
		}
		return len(into), nil
	}
	for done := 0; done < len(into) && len(s.pattern) > 0; {
		done += copy(into[done:], s.pattern[(int(offset)+done)%len(s.pattern):])
	}
	return len(into), nil
}

func (scribbled) WriteAt(from []byte, _ int64) (int, error) { return len(from), nil }
func (scribbled) Close() error                              { return nil }

func FuzzScribbledTables(f *testing.F) {
	for _, pattern := range []string{"", "\xff", "\x01\x00\x00\x00", "\x03\x00\x00\x00\x07\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00", "a stray string"} {
		f.Add([]byte(pattern), true)
	}
	f.Fuzz(func(t *testing.T, pattern []byte, full bool) {
		located := 0
		rank, err := Read(probe.NewSegment(scribbled{pattern}), func(uint64) []inspect.Frame { located++; return nil }, full)
		if err != nil {
			t.Fatal(err)
		}
		requests := 0
		for _, qp := range rank.QPs {
			requests += len(qp.Sends.Requests) + len(qp.Recvs.Requests)
		}
		if len(rank.QPs) != len(rank.QPFacts) || len(rank.CQs) != len(rank.CQFacts) || requests > maxRequests || located > mostSites {
			t.Errorf("%d QPs with %d facts, %d CQs with %d facts, %d requests, %d addresses located",
				len(rank.QPs), len(rank.QPFacts), len(rank.CQs), len(rank.CQFacts), requests, located)
		}
	})
}
