package tables

import (
	"testing"
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

// scribbled returns tables that repeat one pattern.
func scribbled(pattern []byte) *probe.Segment {
	tables := new(verbsTables)
	raw := unsafe.Slice((*byte)(unsafe.Pointer(tables)), unsafe.Sizeof(*tables))
	for done := copy(raw, pattern); done > 0 && done < len(raw); {
		done += copy(raw[done:], raw[:done])
	}
	return probe.InMemory(probe.Verbs, verbsVersion, tables)
}

func FuzzScribbledTables(f *testing.F) {
	for _, pattern := range []string{"", "\xff", "\x01\x00\x00\x00", "\x03\x00\x00\x00\x07\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00", "a stray string"} {
		f.Add([]byte(pattern), true)
	}
	f.Fuzz(func(t *testing.T, pattern []byte, full bool) {
		located := 0
		rank, err := Read(scribbled(pattern), func(uint64) []inspect.Frame { located++; return nil }, full)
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
