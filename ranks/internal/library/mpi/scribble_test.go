package mpi

import (
	"testing"
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/internal/probe"
)

// scribbled returns tables that repeat a pattern, under a summary that lets the reader at them.
func scribbled(pattern []byte, used uint32) *mpiTables {
	tables := new(mpiTables)
	raw := unsafe.Slice((*byte)(unsafe.Pointer(tables)), unsafe.Sizeof(*tables))
	for done := copy(raw, pattern); done > 0 && done < len(raw); {
		done += copy(raw[done:], raw[:done])
	}
	n := &tables.summary
	n.worldRank, n.worldSize, n.phase, n.unknownAbi = 0, 4, phaseInitialized, 0
	n.names, n.threads, n.ops, n.comms, n.groups, n.runs, n.channels, n.scriptSites = used, used, used, used, used, used, used, used
	n.frames, n.callers = used, used
	return tables
}

func FuzzScribbledTables(f *testing.F) {
	for _, pattern := range []string{"", "\xff", "\x01", "\x01\x00", "\x01\x00\x00\x00\x02\x00\x00", "a stray string"} {
		f.Add([]byte(pattern), uint32(300))
	}
	f.Add([]byte("\x01\x00\x02"), ^uint32(0))
	f.Fuzz(func(t *testing.T, pattern []byte, used uint32) {
		state, err := Read(probe.InMemory(probe.MPI, mpiSectionVersion, scribbled(pattern, used)), func(uint64) []inspect.Frame { return nil })
		if err != nil {
			t.Fatal(err)
		}
		rank := inspect.Rank{MPI: &state.MPI, State: inspect.Running, Trend: inspect.Trend{Known: true}}
		for _, tid := range state.Threads() {
			thread := inspect.Thread{TID: tid, Trend: inspect.ThreadTrend{Unchanged: true}}
			state.Describe(&thread)
			rank.Threads = append(rank.Threads, thread)
		}
		for _, request := range state.Requests {
			if request.Peer >= state.Size {
				t.Fatalf("a request names rank %d of %d", request.Peer, state.Size)
			}
		}
		diagnose.Diagnose(&inspect.Snapshot{Job: inspect.Job{Size: state.Size}, Ranks: []inspect.Rank{rank}, Comms: state.Known})
	})
}

// The worst that garbage can be: every table is full, every site differs, and every rank lies at
// the end of the longest list of runs.
func TestGarbageCostsBoundedWork(t *testing.T) {
	tables := scribbled(nil, ^uint32(0))
	tables.groups[0].runs = maxRuns
	for i := range tables.comms {
		tables.comms[i].kind, tables.comms[i].remote = commIntra, 1
	}
	for i := range tables.ops {
		tables.ops[i] = op{site: uint64(1<<20 + i), envelope: envelope{kind: opRecv, comm: 1}}
	}
	located := 0
	state, err := Read(probe.InMemory(probe.MPI, mpiSectionVersion, tables), func(uint64) []inspect.Frame { located++; return nil })
	if err != nil || len(state.Requests) != maxOps || located > maxOps/4 {
		t.Fatalf("%d addresses were located: %v", located, err)
	}
}
