// Package ompi reads the pending sends and receives of an Open MPI rank from its memory, without
// stopping it. It knows the PMLs ob1 and ucx.
package ompi

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/library/queues"
	"mpistuck/ranks/internal/library/ucx"
)

// Rank is one reading of a rank's library.
type Rank struct {
	reader
	queues.State

	listClass uint64
	table     []uint64 // the communicators, MPI_COMM_WORLD first
	byIndex   map[int]uint64
	comms     map[uint64]*queues.Communicator
	ucx       *ucx.Queues // nil under ob1
}

// Queues returns what was read.
func (r *Rank) Queues() *queues.State { return &r.State }

// isInternal reports whether a tag is one that the library uses to carry out a collective.
func isInternal(tag int) bool { return tag < inspect.AnyTag }

// Values of mpi.h.
const (
	AnySource = -1
	ProcNull  = -2
)

// Version returns the version of a library if it is Open MPI's, and otherwise "".
func Version(library space.Library) string { return library.Text("ompi_version_string") }

// phases are the values of ompi_mpi_state.
var phases = []inspect.Phase{inspect.NotStarted, inspect.Initializing, inspect.Initialized, inspect.Finalizing, inspect.Finalizing, inspect.Finalized}

var errOtherPML = errors.New("the job uses a PML other than ob1 and ucx, such as cm, which keeps its requests out of sight")

var seed = maphash.MakeSeed()

// Read reads a rank that has that Open MPI library loaded.
func (t *Types) Read(view space.View, library space.Library, workers *ucx.Finder) (*Rank, error) {
	types, err := t.of(library)
	if err != nil {
		return nil, err
	}
	variable, memory := library.Variable, view.Memory(nil)
	r := &Rank{reader: reader{layout: types, memory: memory, classes: map[uint64]class{}}, comms: map[uint64]*queues.Communicator{}, byIndex: map[int]uint64{}}
	if err := r.checkSizes(variable); err != nil {
		return nil, err
	}
	state := r.number(variable("ompi_mpi_state"), 4)
	if variable("ompi_mpi_state") == 0 || state >= uint64(len(phases)) {
		return nil, errors.New("this Open MPI does not keep its state as versions 4 and 5 do")
	}
	// A program that uses only sessions never calls MPI_Init.
	receives := variable("mca_pml_base_recv_requests")
	usesOb1 := r.class(r.get(receives, "opal_free_list_t.fl_frag_class")).name == receiveClass
	if r.Phase = phases[state]; r.Phase == inspect.NotStarted && r.get(variable("ompi_mpi_communicators"), "opal_pointer_array_t.size") != 0 {
		return nil, errors.New("the program uses MPI sessions, and has no MPI_COMM_WORLD")
	}
	if r.Phase != inspect.Initialized && r.Phase != inspect.Finalizing {
		return r, nil
	}
	if r.readTable(variable("ompi_mpi_communicators")); r.Phase == inspect.Initialized && len(r.table) > 0 {
		r.WorldSize = max(r.groupSize(r.table[0], "ompi_communicator_t.c_local_group"), 0)
	}
	if usesOb1 {
		r.readRequests(variable("mca_pml_base_send_requests"), receives)
	} else if found := workers.Read(view, memory); found != nil && usesUCX(library, memory) {
		r.readUCX(found)
	} else if r.NoQueues = errOtherPML; r.Phase == inspect.Finalizing {
		r.NoQueues = errors.New("the rank is in MPI_Finalize, and its queues are gone")
	}
	return r, nil
}

// usesUCX goes by the name of the chosen component, since others use UCX too.
func usesUCX(library space.Library, memory *space.Memory) bool {
	const toName = 84 // in mca_base_component_t
	return memory.Text(library.Variable("mca_pml_base_selected_component")+toName, 8) == "ucx"
}

// checkSizes holds the types against the sizes that the running library gives its own classes.
func (r *Rank) checkSizes(variable func(name string) uint64) error {
	for _, name := range []string{"ompi_communicator_t", "ompi_group_t", "mca_pml_base_send_request_t", "mca_pml_base_recv_request_t"} {
		if found := r.class(variable(name + "_class")); found != (class{name, r.Members[name].Size}) {
			return fmt.Errorf("the types that were found are of another build of Open MPI: %s has %d bytes in them, and %d in the rank", name, r.Members[name].Size, found.size)
		}
	}
	return nil
}

func (r *Rank) readRequests(sends, receives uint64) {
	r.listClass = r.get(r.at(receives, "opal_free_list_t.fl_allocations"), "opal_object_t.obj_class")
	var q walk
	q.traffic.SetSeed(seed)
	for _, comm := range r.table {
		r.readQueues(comm, &q)
	}
	posted := map[uint64]bool{}
	for _, address := range q.posted {
		if posted[address] = true; r.isPending(address) {
			r.addReceive(address, false)
		}
	}
	for address := range r.elements(receives) {
		if !posted[address] && r.isPending(address) {
			r.addReceive(address, !q.misread)
		}
	}
	slices.SortStableFunc(r.Requests, func(a, b queues.Request) int {
		return cmp.Or(cmp.Compare(a.Comm, b.Comm), cmp.Compare(a.Sequence, b.Sequence))
	})
	for address := range r.elements(sends) {
		if r.isPending(address) {
			r.addSend(address)
		}
	}
	if r.Traffic = q.traffic.Sum64(); q.misread || r.steps > mostSteps {
		r.Partial = queues.Torn
	}
}

// completed is REQUEST_COMPLETED. Before that, req_complete is 0 or points to a waiter.
const completed = 1

func (r *Rank) isPending(request uint64) bool {
	return r.is(request, "ompi_request_t.req_state", "OMPI_REQUEST_ACTIVE") && r.get(request, "ompi_request_t.req_complete") != completed &&
		r.commAt(r.get(request, "mca_pml_base_request_t.req_comm")) != nil
}

func (r *Rank) request(address uint64, op inspect.Op, call string) queues.Request {
	comm := r.commAt(r.get(address, "mca_pml_base_request_t.req_comm"))
	q := queues.Request{
		Request: inspect.Request{Op: op, Call: call, Comm: comm.ID, Peer: inspect.AnyRank, Tag: r.int(address, "mca_pml_base_request_t.req_tag")},
		On:      comm, Address: address, Sequence: r.get(address, "mca_pml_base_request_t.req_sequence"), Sync: r.get(address, "ompi_request_t.req_complete"),
	}
	q.Internal = isInternal(q.Tag)
	if peer := r.int(address, "mca_pml_base_request_t.req_peer"); peer != AnySource {
		q.Peer = comm.WorldRank(peer)
	}
	return q
}

func (r *Rank) addReceive(address uint64, matched bool) {
	q := r.request(address, inspect.Probe, "a probe")
	if r.is(address, "mca_pml_base_request_t.req_type", "MCA_PML_REQUEST_RECV") {
		size := r.get(r.get(address, "mca_pml_base_request_t.req_datatype"), "opal_datatype_t.size")
		q.Op, q.Call, q.Bytes = inspect.Recv, "a receive", int64(size*r.get(address, "mca_pml_base_request_t.req_count"))
	}
	if q.Matched = matched; matched && q.Peer == inspect.AnyRank {
		q.Peer = q.On.WorldRank(r.int(address, "ompi_request_t.req_status.MPI_SOURCE"))
	}
	r.Requests = append(r.Requests, q)
}

func (r *Rank) addSend(address uint64) {
	const mode = "mca_pml_base_send_request_t.req_send_mode"
	q := r.request(address, inspect.Send, "a send")
	q.Bytes = int64(r.get(address, "mca_pml_base_send_request_t.req_bytes_packed"))
	q.Synchronous, q.Buffered = r.is(address, mode, "MCA_PML_BASE_SEND_SYNCHRONOUS"), r.is(address, mode, "MCA_PML_BASE_SEND_BUFFERED")
	r.Requests = append(r.Requests, q)
}
