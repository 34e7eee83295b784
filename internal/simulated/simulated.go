// Package simulated makes up Snapshots for tests and benchmarks: jobs too large to start, and text
// that no real job would be so unkind as to hold everywhere at once.
package simulated

import (
	"fmt"
	"reflect"
	"time"

	"mpistuck/inspect"
)

const (
	world        = inspect.CommID(1)
	ranksPerHost = 64
)

var began = time.Date(2026, 3, 1, 12, 0, 0, 0, time.Local)

func site(function string, line int) inspect.Frame {
	return inspect.Frame{Function: function, File: "/src/solve.c", Line: line, Library: "/bin/solver"}
}

// Mismatch is a job in which the odd rank is in MPI_Barrier, and all others are in MPI_Allreduce.
func Mismatch(size, odd int) *inspect.Snapshot {
	return job(size, func(rank int) inspect.Request {
		if rank == odd {
			return inspect.Request{Op: inspect.Collective, Call: "MPI_Barrier", Site: site("checkpoint", 88), Peer: inspect.NoRank, Ordinal: 1, Bytes: -1}
		}
		return inspect.Request{Op: inspect.Collective, Call: "MPI_Allreduce", Site: site("residual", 212), Peer: inspect.NoRank, Ordinal: 1, Bytes: 8}
	})
}

// Ring is a job in which every rank receives from the next.
func Ring(size int) *inspect.Snapshot {
	return job(size, func(rank int) inspect.Request {
		return inspect.Request{Op: inspect.Recv, Call: "MPI_Recv", Site: site("halo", 40), Peer: (rank + 1) % size, Tag: 7, Bytes: 4096}
	})
}

// Halo is a periodic cube with that many ranks on a side. Each waits for a face from its six neighbours, and has sent none.
func Halo(side int) *inspect.Snapshot {
	s := job(side*side*side, func(int) inspect.Request {
		return inspect.Request{Op: inspect.Recv, Call: "MPI_Waitall", Site: site("halo", 52), Bytes: 4096}
	})
	for rank := range s.Ranks {
		m := s.Ranks[rank].MPI
		face := m.Requests[0]
		face.Call, face.Site, m.Requests = "MPI_Irecv", site("halo", 47), make([]inspect.Request, 6)
		for face.Tag = range m.Requests {
			stride := []int{1, side, side * side}[face.Tag/2]
			at := rank / stride % side
			face.Peer = rank + ((at+side+face.Tag%2*2-1)%side-at)*stride
			m.Requests[face.Tag] = face
		}
	}
	return s
}

func job(size int, request func(rank int) inspect.Request) *inspect.Snapshot {
	s := &inspect.Snapshot{
		Job:  inspect.Job{ID: "48213", Program: "solver", User: "user", Launcher: "srun", Size: size},
		Time: began, Watched: time.Second, Ranks: make([]inspect.Rank, size), Stacks: map[inspect.StackID]inspect.Stack{},
		Comms: map[inspect.CommID]inspect.Comm{world: {Kind: inspect.Intracomm, Name: "MPI_COMM_WORLD", Members: inspect.RankSet{{Last: size - 1}}}},
	}
	stacks, host := map[string]inspect.StackID{}, ""
	for rank := range size {
		q := request(rank)
		q.Comm, q.Since, q.Waiter = world, 1000, 1000+rank
		if stacks[q.Call] == 0 {
			stack := inspect.Stack{Frames: []inspect.Frame{
				{Function: "opal_progress", Library: "/lib/libopen-pal.so.40"}, {Function: "ompi_request_wait", Library: "/lib/libmpi.so.40"},
				{Function: "ompi_coll_step", Library: "/lib/libmpi.so.40"}, {Function: q.Call, Library: "/lib/libmpi.so.40"}, q.Site, site("main", 300),
			}}
			stacks[q.Call], s.Stacks[stack.ID()] = stack.ID(), stack
		}
		if rank%ranksPerHost == 0 {
			host = fmt.Sprintf("n%04d", rank/ranksPerHost)
		}
		s.Ranks[rank] = waiter(rank, host, q, stacks[q.Call])
	}
	return s
}

func waiter(rank int, host string, q inspect.Request, stack inspect.StackID) inspect.Rank {
	comm := inspect.CommState{ID: world}
	if q.Op == inspect.Collective {
		comm.Entered, comm.Recent = 1, []inspect.CollectiveCall{{Call: q.Call, Root: q.Peer, Bytes: q.Bytes, Site: q.Site}}
	}
	return inspect.Rank{
		Rank: rank, Host: host, PID: q.Waiter, Started: 1, Program: "solver", State: inspect.Running, Now: 253_000, Probed: true,
		Trend: inspect.Trend{Known: true, Quiet: time.Second},
		MPI:   &inspect.MPI{Library: "Open MPI", Phase: inspect.Initialized, Calls: 3, Requests: []inspect.Request{q}, Comms: []inspect.CommState{comm}},
		Threads: []inspect.Thread{{
			TID: q.Waiter, Name: "solver", State: inspect.Running, Stack: stack, Sequence: 7,
			Call:   &inspect.Call{Name: q.Call, Site: q.Site, Since: q.Since, Waits: inspect.WaitsForAll},
			Engine: &inspect.Engine{Name: "opal_progress", Turns: 18231},
			Trend:  inspect.ThreadTrend{Unchanged: true, Ran: true, CPU: float64(rank%20) / 20, TurnRate: 2500, Engine: inspect.EngineSpinning},
		}},
		Verbs: &inspect.Verbs{
			QPs:    []inspect.QP{{ID: 1, Device: "mlx5_0", QPN: 17, Type: "RC", State: "RTS", Recvs: inspect.WorkQueue{Capacity: 128, Outstanding: 64}}},
			CQs:    []inspect.CQ{{ID: 1, Device: "mlx5_0", Size: 256}},
			Memory: inspect.Memory{Count: 1, Bytes: 8192 * uint64(1+rank%7), MRs: []inspect.MR{{ID: 1, Device: "mlx5_0", Address: 0x7f0000, Length: 8192}}},
		},
	}
}

// Later returns the same job as it is seen some seconds later.
func Later(s *inspect.Snapshot, seconds int) *inspect.Snapshot {
	later, by := *s, time.Duration(seconds)*time.Second
	later.Time, later.Watched = s.Time.Add(by), s.Watched+by
	return &later
}

// Hostile is text that clears the screen, sets the title, turns the direction of writing, breaks a
// line, ends a quoted string, is no UTF-8, and takes two cells or none.
const Hostile = "\x1b[2J\x1b]0;owned\a\u009b\u202e\r\n\"\\;\xff漢字e\u0301🙂"

// Poison puts Hostile after every free text of a Snapshot, and returns it.
func Poison(s *inspect.Snapshot) *inspect.Snapshot {
	poison(reflect.ValueOf(s))
	return s
}

func poison(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if v.Type() == reflect.TypeFor[string]() && v.Len() > 0 {
			v.SetString(v.String() + Hostile)
		}
	case reflect.Pointer:
		poison(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			poison(v.Index(i))
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			value := reflect.New(v.Type().Elem()).Elem()
			value.Set(v.MapIndex(key))
			poison(value)
			v.SetMapIndex(key, value)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				poison(v.Field(i))
			}
		}
	}
}
