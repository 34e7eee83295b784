package ompi

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/library/queues"
)

// Communicator returns the one that a C handle points to, or that has a Fortran handle.
func (r *Rank) Communicator(handle uint64, fortran bool) *queues.Communicator {
	if fortran {
		at := slices.IndexFunc(r.table, func(address uint64) bool {
			return r.int(address, "ompi_communicator_t.c_f_to_c_index") == int(int32(handle))
		})
		if at < 0 {
			return nil
		}
		handle = r.table[at]
	}
	return r.commAt(handle)
}

func (r *Rank) commAt(address uint64) *queues.Communicator {
	found, listed := r.comms[address]
	if listed && found == nil {
		found = r.readComm(address)
		r.comms[address] = found
	}
	return found
}

func (r *Rank) readTable(table uint64) {
	slots := r.get(table, "opal_pointer_array_t.addr")
	for i := 0; i < r.int(table, "opal_pointer_array_t.size") && r.step(); i++ {
		address := r.word(slots + uint64(i)*pointerSize)
		// MPI_COMM_SELF and MPI_COMM_NULL come after MPI_COMM_WORLD.
		if _, listed := r.comms[address]; address != 0 && !listed && r.classOf(address).name == "ompi_communicator_t" {
			r.table, r.comms[address], r.byIndex[i] = append(r.table, address), nil, address
		}
	}
}

func (r *Rank) groupSize(comm uint64, group string) int {
	return r.int(r.get(comm, group), "ompi_group_t.grp_proc_count")
}

func (r *Rank) readComm(address uint64) *queues.Communicator {
	const local, remote = "ompi_communicator_t.c_local_group", "ompi_communicator_t.c_remote_group"
	if address == r.table[0] {
		return queues.World(max(r.groupSize(address, local), 1))
	}
	var ownSide []int
	if r.get(address, local) != r.get(address, remote) {
		ownSide = r.worldRanks(r.get(address, local))
	}
	context := make([]byte, r.Members["ompi_communicator_t.c_contextid"].Size)
	r.memory.Read(r.at(address, "ompi_communicator_t.c_contextid"), context)
	return queues.NewCommunicator(r.commName(address), string(context), r.worldRanks(r.get(address, remote)), ownSide)
}

// commName is an array in Open MPI 4, and a pointer in 5.
func (r *Rank) commName(comm uint64) string {
	const name, longest = "ompi_communicator_t.c_name", 64
	if r.Members[name].Size == pointerSize {
		return r.memory.Text(r.get(comm, name), longest)
	}
	return r.memory.Text(r.at(comm, name), longest)
}

func (r *Rank) worldRanks(group uint64) []int {
	world := r.get(r.get(r.table[0], "ompi_communicator_t.c_local_group"), "ompi_group_t.grp_proc_pointers")
	ownJob, _ := r.procName(r.word(world))
	procs := r.get(group, "ompi_group_t.grp_proc_pointers") // a sparse group has none
	var ranks []int
	for i := 0; procs != 0 && i < r.int(group, "ompi_group_t.grp_proc_count") && r.step(); i++ {
		job, rank := r.procName(r.word(procs + uint64(i)*pointerSize))
		if job != ownJob || rank < 0 {
			rank = inspect.OutsideRank
		}
		ranks = append(ranks, rank)
	}
	return ranks
}

// procName also undoes ompi_proc_name_to_sentinel, which packs the name of a peer that has not been
// talked to into the pointer itself.
func (r *reader) procName(proc uint64) (job uint64, rank int) {
	if proc&1 != 0 {
		return proc&0xffff0000 | proc>>1&0x7fff, int(int32(proc >> 32))
	}
	return r.get(proc, "opal_proc_t.proc_name.jobid"), r.int(proc, "opal_proc_t.proc_name.vpid")
}
