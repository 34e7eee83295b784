package unprobed

import (
	"strings"

	"mpistuck/inspect"
)

// kind says how an MPI call waits.
type kind uint8

const (
	local      kind = iota // it needs no other rank, or is not an MPI call
	exchange               // for the messages that its arguments name
	waitAll                // for requests that were started earlier
	waitAny                // for one of them
	poll                   // it returns at once, and a loop around it waits
	collective             // for the members of a communicator, window or file
	oneSided               // for a lock, an epoch or something else that cannot be seen
	lifecycle              // MPI_Init and MPI_Finalize
)

// signature says what a call is, and the positions of the arguments that tell whom it waits for.
// Position 0 means none, so the first argument is at 1.
type signature struct {
	kind
	comm, root int
	messages   []message
	requests   int // an array of them, which follows its length unless it is first
}

type message struct {
	op        inspect.Op
	peer, tag int
}

var signatures = map[string]signature{}

func init() {
	add := func(names string, s signature) {
		for name := range strings.FieldsSeq(names) {
			signatures["MPI_"+name] = s
		}
	}
	add("Send Ssend Rsend Bsend", signature{exchange, 6, 0, []message{{inspect.Send, 4, 5}}, 0})
	add("Recv", signature{exchange, 6, 0, []message{{inspect.Recv, 4, 5}}, 0})
	add("Sendrecv", signature{exchange, 11, 0, []message{{inspect.Recv, 9, 10}, {inspect.Send, 4, 5}}, 0})
	add("Sendrecv_replace", signature{exchange, 8, 0, []message{{inspect.Recv, 6, 7}, {inspect.Send, 4, 5}}, 0})
	add("Probe Mprobe", signature{exchange, 3, 0, []message{{inspect.Probe, 1, 2}}, 0})
	add("Iprobe Improbe", signature{poll, 3, 0, []message{{inspect.Probe, 1, 2}}, 0})
	add("Test Request_get_status", signature{kind: poll, requests: 1})
	add("Testall Testany Testsome", signature{kind: poll, requests: 2})
	add("Win_test Parrived", signature{kind: poll})
	add("Wait", signature{kind: waitAll, requests: 1})
	add("Waitall", signature{kind: waitAll, requests: 2})
	add("Mrecv Buffer_detach", signature{kind: waitAll})
	add("Waitany Waitsome", signature{kind: waitAny, requests: 2})
	add("Init Init_thread Finalize", signature{kind: lifecycle})
	add(`Win_lock Win_lock_all Win_unlock Win_unlock_all Win_flush Win_flush_all Win_flush_local Win_flush_local_all
		Win_start Win_complete Win_wait Comm_accept Comm_connect Comm_join Comm_create_group`, signature{kind: oneSided})
	for names, at := range map[string][2]int{
		`Barrier Comm_dup Comm_dup_with_info Comm_split Comm_split_type Comm_create Cart_create Cart_sub Graph_create
			Dist_graph_create Dist_graph_create_adjacent Intercomm_create Intercomm_merge File_open`: {1, 0},
		"Win_allocate Win_allocate_shared": {4, 0}, "Win_create": {5, 0}, "Win_create_dynamic": {2, 0},
		"Bcast": {5, 4}, "Reduce": {7, 6}, "Gather Scatter": {8, 7}, "Gatherv Scatterv": {9, 8},
		"Allreduce Reduce_scatter Reduce_scatter_block Scan Exscan": {6, 0},
		"Allgather Alltoall Neighbor_allgather Neighbor_alltoall":   {7, 0},
		"Allgatherv Neighbor_allgatherv":                            {8, 0},
		"Alltoallv Alltoallw Neighbor_alltoallv Neighbor_alltoallw": {9, 0},
		`Win_fence Win_free Comm_disconnect Comm_spawn Comm_spawn_multiple File_close File_sync File_set_view File_set_size
			File_set_info File_set_atomicity File_preallocate File_seek_shared File_read_all File_write_all File_read_at_all
			File_write_at_all File_read_ordered File_write_ordered`: {},
	} {
		add(names, signature{kind: collective, comm: at[0], root: at[1]})
	}
}

// signatureOf takes the large-count form of a call for the plain one.
func signatureOf(call string) signature { return signatures[strings.TrimSuffix(call, "_c")] }

func (k kind) blocks() bool { return k != local && k != poll }

func (k kind) mode() inspect.WaitMode {
	switch k {
	case waitAny:
		return inspect.WaitsForAny
	case poll:
		return inspect.Polls
	case oneSided:
		return inspect.Unmodelled
	}
	return inspect.WaitsForAll
}
